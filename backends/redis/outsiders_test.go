package redis

import (
	"context"
	"crypto/sha1"
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/go-redsync/redsync/v4"
	redsyncredis "github.com/go-redsync/redsync/v4/redis"
	redsyncpool "github.com/go-redsync/redsync/v4/redis/goredis/v9"
	"github.com/google/uuid"
	goredis "github.com/redis/go-redis/v9"
	"golang.org/x/sync/errgroup"

	"github.com/dlock-io/dlock/backends"
	"github.com/dlock-io/dlock/backends/drivertest"
	"github.com/dlock-io/dlock/test/servers"
)

// Every lease here is longer than a test's patience, so that only a wake-up
// can serve a waiter.
const forever = time.Hour

// outsider is another library's lock on one key.
type outsider struct {
	try    func(context.Context) (bool, error)
	wait   func(context.Context) error // until it holds
	unlock func(context.Context) error
	name   func() string // what Result.Ahead must say of it
}

func digest(value string) string { return fmt.Sprintf("%.4x", sha1.Sum([]byte(value))) }

func polling(o outsider) outsider {
	o.wait = func(ctx context.Context) error {
		return servers.Poll(ctx, func() error {
			won, err := o.try(ctx)
			return errors.Join(err, errorIf(!won, "taken"))
		})
	}
	return o
}

func setNX(client goredis.UniversalClient, key string) outsider {
	value := unique()
	return polling(outsider{
		try:    func(ctx context.Context) (bool, error) { return client.SetNX(ctx, key, value, forever).Result() },
		unlock: func(ctx context.Context) error { return client.Del(ctx, key).Err() },
		name:   func() string { return digest(value) },
	})
}

func redsyncOn(key string, clients ...goredis.UniversalClient) outsider {
	var pools []redsyncredis.Pool
	for _, client := range clients {
		pools = append(pools, redsyncpool.NewPool(client))
	}
	m := redsync.New(pools...).NewMutex(key, redsync.WithExpiry(forever))
	return polling(outsider{
		try:    func(ctx context.Context) (bool, error) { return m.TryLockContext(ctx) == nil, ctx.Err() },
		unlock: func(ctx context.Context) error { ok, err := m.UnlockContext(ctx); return errorIf(!ok, fmt.Sprint(err)) },
		name:   func() string { return digest(m.Value()) },
	})
}

// rLock behaves as Redisson's RLock does: a hash with a count per client and
// thread, and waiters that sleep for the key's time to live or until "0" is
// published. It is an imitation, and has not been run against Redisson.
func rLock(client goredis.UniversalClient, key string, sharded bool) outsider {
	me, channel := uuid.NewString()+":57", "redisson_lock__channel:{"+key+"}"
	if strings.Contains(key, "{") {
		channel = "redisson_lock__channel:" + key
	}
	subscribe, publish := client.Subscribe, client.Publish
	if sharded {
		subscribe, publish = client.SSubscribe, client.SPublish
	}
	const enter = `
		local busy = redis.call('EXISTS', KEYS[1]) > 0 and redis.call('HEXISTS', KEYS[1], ARGV[1]) < 1
		if busy then return redis.call('PTTL', KEYS[1]) end
		redis.call('HINCRBY', KEYS[1], ARGV[1], 1)
		redis.call('PEXPIRE', KEYS[1], ARGV[2])
		return 0`
	try := func(ctx context.Context) (bool, error) {
		left, err := client.Eval(ctx, enter, []string{key}, me, forever.Milliseconds()).Int64()
		return left == 0, errors.Join(err, errorIf(left < 0, "the key never expires"))
	}
	return outsider{
		try: try,
		wait: func(ctx context.Context) error {
			subscription := subscribe(ctx, channel)
			defer subscription.Close()
			for {
				event, err := subscription.Receive(ctx)
				if err != nil {
					return err
				}
				if m, ok := event.(*goredis.Message); ok && m.Payload != "0" {
					continue
				}
				if won, err := try(ctx); won || err != nil {
					return err
				}
			}
		},
		unlock: func(ctx context.Context) error {
			return errors.Join(client.Del(ctx, key).Err(), publish(ctx, channel, "0").Err())
		},
		name: func() string { return me },
	}
}

func TestOutsideLocksAndOursExcludeEachOther(t *testing.T) {
	t.Parallel()
	for _, topology := range []string{"Standalone", "Cluster", "Redlock"} {
		t.Run(topology, func(t *testing.T) {
			t.Parallel()
			s := start(t, servers.RedisOptions{Topology: topology})
			s.prefix = ""
			client := s.NewClient()
			t.Cleanup(func() { s.must(client.Close()) })
			libraries := map[string]func(key string) outsider{
				"SetNX":        func(key string) outsider { return setNX(client, key) },
				"Redsync":      func(key string) outsider { return redsyncOn(key, client) },
				"RLock":        func(key string) outsider { return rLock(client, key, false) },
				"RLockSharded": func(key string) outsider { return rLock(client, key, true) },
			}
			if topology == "Redlock" {
				libraries = map[string]func(string) outsider{
					"Redsync": func(key string) outsider { return redsyncOn(key, s.Client(0), s.Client(1), s.Client(2)) },
				}
			}
			for name, library := range libraries {
				for _, key := range []string{name + "-orders", name + "_lock:{1042}"} {
					t.Run(key, func(t *testing.T) { s.in(t).takesTurnsWith(library(key), key) })
				}
			}
		})
	}
}

func (s *scene) takesTurnsWith(o outsider, key string) {
	d, ada, bo := s.open(forever), exclusive(key, "ada"), exclusive(key, "bo")
	ada.Key.Space, bo.Key.Space = "", ""

	// They hold, and we wait, in order.
	s.must(o.wait(s.ctx))
	ahead := s.waits(d, ada).Ahead
	if len(ahead) != 1 || ahead[0].ID != "" || !strings.Contains(ahead[0].Label, o.name()) {
		s.Fatalf("ahead is %+v, want the outsider %s", ahead, o.name())
	}
	s.waits(d, bo)
	s.must(renew(s.ctx, d, ada))
	s.release(d, exclusive(key, "never there"))
	var unlocking errgroup.Group
	unlocking.Go(func() error {
		time.Sleep(100 * time.Millisecond)
		return o.unlock(s.ctx)
	})
	token := s.served(d, ada, 0)
	s.must(unlocking.Wait())
	s.release(d, ada)
	s.served(d, bo, token)

	// We hold, and they wait.
	if won, err := o.try(s.ctx); won || err != nil {
		s.Fatalf("the outsider's try at our lock: %v, %v, want a plain refusal", won, err)
	}
	var waiting errgroup.Group
	waiting.Go(func() error { return o.wait(s.ctx) })
	time.Sleep(100 * time.Millisecond)
	s.must(renew(s.ctx, d, bo))
	s.release(d, bo)
	s.must(waiting.Wait())
	s.must(o.unlock(s.ctx))

	// Both compete.
	guard := make(chan struct{}, 1)
	use := func() error {
		select {
		case guard <- struct{}{}:
			time.Sleep(time.Millisecond)
			<-guard
			return nil
		default:
			return errors.New("two holders")
		}
	}
	var rivals errgroup.Group
	rivals.Go(func() (err error) {
		for range 10 {
			err = errors.Join(err, o.wait(s.ctx), use(), o.unlock(s.ctx))
		}
		return err
	})
	for range 10 {
		e := exclusive(key, "cy")
		s.must(errors.Join(servers.ErrorOf(drivertest.Await(s.ctx, d, e, 0)), use(), d.Release(s.ctx, e)))
	}
	s.must(rivals.Wait())
}

func TestAnOutsidersExpiryWakesUs(t *testing.T) {
	t.Parallel()
	s := start(t, servers.RedisOptions{})
	d, ada := s.open(forever), exclusive("orders", "ada")
	s.must(s.Client(0).Set(s.ctx, "dlock/shop/orders", "a secret", forever).Err())
	if ahead := s.waits(d, ada).Ahead; strings.Contains(ahead[0].Label, "secret") {
		t.Errorf("%q shows the key's value", ahead[0].Label)
	}
	s.must(s.Client(0).PExpire(s.ctx, "dlock/shop/orders", 200*time.Millisecond).Err())
	s.served(d, ada, 0)
}

func TestWhatWeCannotReadHoldsAndStays(t *testing.T) {
	t.Parallel()
	s := start(t, servers.RedisOptions{})
	d, client := s.open(forever), s.Client(0)
	reader := func(key string) backends.Entry { return drivertest.NewEntry(key, "reader", backends.Unlimited) }
	first := reader("field")
	s.holds(d, first)
	for key, write := range map[string][]any{
		"field": {"hset", "dlock/shop/field", "dlock:future", "v2 {}"},
		"hash":  {"hset", "dlock/shop/hash", "mode", "read", "a", "b"},
		"list":  {"rpush", "dlock/shop/list", "a", "b", "c"},
	} {
		s.must(client.Do(s.ctx, write...).Err())
		e := reader(key)
		if ahead := s.waits(d, e).Ahead; !slices.Contains(ahead, parseEntry(e.Key, "")) {
			t.Errorf("behind a strange %s, ahead is %+v", key, ahead)
		}
		s.release(d, e)
	}
	s.release(d, first)
	s.must(client.HGet(s.ctx, "dlock/shop/field", "dlock:future").Err())
	if left, err := s.residue(s.ctx, s.prefix); err != nil || len(left) != 3 {
		t.Errorf("the store has %q (%v), want the three strange keys", left, err)
	}
	if listed, err := d.Entries(s.ctx, "east"); err != nil || len(listed) > 0 {
		t.Errorf("Entries gave %+v, %v", listed, err)
	}
}
