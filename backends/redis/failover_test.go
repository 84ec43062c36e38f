package redis

import (
	"context"
	"errors"
	"fmt"
	"net"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	goredis "github.com/redis/go-redis/v9"
	"golang.org/x/sync/errgroup"

	"github.com/dlock-io/dlock/backends"
	"github.com/dlock-io/dlock/backends/drivertest"
	"github.com/dlock-io/dlock/test/servers"
)

const failAfter = 2 * time.Second

// churn has workers take turns on a key through whatever befalls the store. The
// function that it returns requires that each is served once more.
func (s *scene) churn(key string) (finish func()) {
	var (
		finishing atomic.Bool
		guard     = drivertest.Guard{Limit: 1}
	)
	workers, ctx := errgroup.WithContext(s.ctx)
	for range 3 {
		d := s.open(longLease)
		workers.Go(func() error {
			for last := false; !last; {
				last = finishing.Load()
				e, token := exclusive(key, "worker"), int64(0)
				err := servers.Poll(ctx, func() error {
					result, err := drivertest.Await(ctx, d, e, 0)
					token = result.Token
					return err
				})
				if err != nil {
					return err
				}
				if err := errors.Join(guard.Use(token, 5*time.Millisecond), servers.Poll(ctx, func() error { return d.Release(ctx, e) })); err != nil {
					return err
				}
			}
			return nil
		})
	}
	s.eventually("the first turn", func(context.Context) error { return errorIf(guard.Highest() == 0, "none yet") })
	return func() {
		s.Helper()
		finishing.Store(true)
		s.must(workers.Wait())
	}
}

// queue is a holder and two waiters, each with a driver of its own.
type queue struct {
	*scene
	drivers []backends.Driver
	entries []backends.Entry
	token   int64
}

func (s *scene) queue(key string) *queue {
	q := &queue{scene: s}
	for i, label := range []string{"ada", "bo", "cy"} {
		q.drivers, q.entries = append(q.drivers, s.open(longLease)), append(q.entries, exclusive(key, label))
		if i == 0 {
			q.token = s.holds(q.drivers[i], q.entries[i]).Token
		} else {
			s.waits(q.drivers[i], q.entries[i])
		}
	}
	return q
}

// drains requires that every entry is still there, and is served in its turn.
func (q *queue) drains() {
	q.Helper()
	for i, e := range q.entries {
		q.renews(q.drivers[i], e)
	}
	for i := range q.entries {
		for later := i + 1; later < len(q.entries); later++ {
			q.waits(q.drivers[later], q.entries[later])
		}
		q.token = q.served(q.drivers[i], q.entries[i], q.token)
		q.release(q.drivers[i], q.entries[i])
	}
}

func (s *scene) renews(d backends.Driver, e backends.Entry) {
	s.Helper()
	s.eventually("a renewal for "+e.Label, func(ctx context.Context) error {
		err := renew(ctx, d, e)
		if errors.Is(err, backends.ErrLost) {
			s.Fatalf("%s has lost %s", e.Label, e.Key.Name)
		}
		return err
	})
}

// underFailover runs a test on each topology that replaces its masters. The
// master old has a queue and a churn, which must both outlast the test.
func underFailover(t *testing.T, test func(s *scene, q *queue, old int)) {
	t.Helper()
	for _, topology := range []string{"Sentinel", "Cluster"} {
		t.Run(topology, func(t *testing.T) {
			t.Parallel()
			s := start(t, servers.RedisOptions{Topology: topology, FailAfter: failAfter})
			q, finish := s.queue("{pay}:queue"), s.churn("{pay}:churn")
			old, err := s.MasterOf(s.ctx, "{pay}")
			s.must(err)
			test(s, q, old)
			q.drains()
			finish()
		})
	}
}

func TestAKilledMasterChangesNoHolderOrOrder(t *testing.T) {
	t.Parallel()
	underFailover(t, func(s *scene, q *queue, old int) {
		// One acquire is applied but never answered, and another never applied.
		proxy, err := servers.NewProxy(s.Client(old).Options().Addr)
		s.must(err)
		defer proxy.Close()
		d := s.closing(open(s.config(longLease), s.options, func(address string) string {
			return strings.Replace(address, s.Client(old).Options().Addr, proxy.Address(), 1)
		}))
		applied, unsent := exclusive("{pay}:applied", "di"), exclusive("{pay}:unsent", "ed")
		var calls errgroup.Group
		s.eventually("an acquire without a reply", func(ctx context.Context) error {
			proxy.Heal()
			s.holds(d, exclusive("{pay}:"+unique(), "warm"))
			proxy.DropReplies()
			ctx, cancel := context.WithTimeout(ctx, 100*time.Millisecond)
			defer cancel()
			if _, err := d.Acquire(ctx, applied, 0); err == nil {
				s.Fatal("a grant came without a reply")
			}
			return s.Client(old).HGet(s.ctx, "dlock/shop/"+applied.Key.Name, fieldPrefix+applied.ID).Err()
		})
		s.must(s.Process(old).Pause())
		calls.Go(func() error { return servers.ErrorOf(q.drivers[0].Acquire(s.ctx, unsent, 0)) })
		s.Kill(old)
		proxy.Cut()
		_ = calls.Wait() // it fails, or finds the new master

		s.holds(d, applied)
		s.waits(q.drivers[1], exclusive(applied.Key.Name, "rival"))
		s.holds(q.drivers[0], unsent)
		s.eventually("a good check", func(ctx context.Context) error { return servers.ErrorOf(d.Check(ctx)) })
		if listed, err := d.Entries(s.ctx, "east"); err != nil || len(listed) < 3 {
			s.Errorf("after the failover, Entries gave %d: %v", len(listed), err)
		}
	})
}

// The old master wakes with calls waiting for it, and no replicas.
func TestAFrozenMasterThatWakesGrantsNothing(t *testing.T) {
	t.Parallel()
	underFailover(t, func(s *scene, q *queue, old int) {
		late := exclusive("{pay}:late", "di")
		var calls errgroup.Group
		s.must(s.Process(old).Pause())
		calls.Go(func() error {
			return servers.Poll(s.ctx, func() error { return servers.ErrorOf(q.drivers[0].Acquire(s.ctx, late, 0)) })
		})
		s.eventually("a new master", func(ctx context.Context) error {
			master, err := s.MasterOf(ctx, "{pay}")
			return errors.Join(err, errorIf(master == old, "not yet"))
		})
		s.must(s.Process(old).Resume())
		s.must(calls.Wait())
		s.eventually("the old master to follow", func(ctx context.Context) error {
			info, err := readInfo(ctx, s.Client(old), "replication")
			return errors.Join(err, errorIf(info["role"] == "master", "not yet"))
		})
		s.renews(q.drivers[0], late)
	})
}

// The old master lives on for a moment, and what it takes then is lost.
func TestAPlannedSentinelFailoverLosesNoGrant(t *testing.T) {
	t.Parallel()
	s := start(t, servers.RedisOptions{Topology: "Sentinel"})
	d, q := s.open(longLease), s.queue("orders")
	old, err := s.Leader(s.ctx)
	s.must(err)
	sentinel := goredis.NewSentinelClient(&goredis.Options{Addr: s.Addresses()[0]})
	defer sentinel.Close()

	granted := []backends.Entry{exclusive(unique(), "before")}
	s.holds(d, granted[0])
	s.eventually("the order to fail over", func(ctx context.Context) error { return sentinel.Failover(ctx, servers.RedisMasterName).Err() })
	s.eventually("a grant from the new master", func(ctx context.Context) error {
		e := exclusive(unique(), "during")
		if _, err := d.Acquire(ctx, e, 0); err != nil {
			return err
		}
		granted = append(granted, e)
		leader, err := s.Leader(ctx)
		return errors.Join(err, errorIf(leader == old, "not yet"))
	})
	leader, err := s.Leader(s.ctx)
	s.must(err)
	for _, e := range granted {
		if err := s.Client(leader).HGet(s.ctx, "dlock/shop/"+e.Key.Name, fieldPrefix+e.ID).Err(); err != nil {
			t.Fatalf("the new master lacks a grant from %s the failover: %v", e.Label, err)
		}
	}
	q.drains()
}

func TestALockMovesWithItsSlot(t *testing.T) {
	t.Parallel()
	s := start(t, servers.RedisOptions{Topology: "Cluster"})
	q, finish := s.queue("{pay}:queue"), s.churn("{pay}:churn")
	from, err := s.MasterOf(s.ctx, "{pay}")
	s.must(err)
	source, target, moving := s.Client(from), s.Client((from+1)%3), slot("{pay}")
	sourceID, targetID := source.ClusterMyID(s.ctx).Val(), target.ClusterMyID(s.ctx).Val()
	host, port, _ := net.SplitHostPort(target.Options().Addr)

	s.must(target.Do(s.ctx, "cluster", "setslot", moving, "importing", sourceID).Err())
	s.must(source.Do(s.ctx, "cluster", "setslot", moving, "migrating", targetID).Err())
	s.eventually("an empty slot", func(ctx context.Context) error {
		names, err := source.ClusterGetKeysInSlot(ctx, moving, 1).Result()
		if err != nil || len(names) == 0 {
			return err
		}
		return fmt.Errorf("moved %s: %s", names[0], source.Migrate(ctx, host, port, names[0], 0, patience))
	})
	for _, node := range []*goredis.Client{target, source} {
		s.must(node.Do(s.ctx, "cluster", "setslot", moving, "node", targetID).Err())
	}
	q.drains()
	finish()
}

func TestTokensRiseAfterARestartFromAnOldSnapshot(t *testing.T) {
	t.Parallel()
	s := start(t, servers.RedisOptions{})
	d, ada, bo := s.open(longLease), exclusive("orders", "ada"), exclusive("orders", "bo")
	s.holds(d, exclusive("other", "early"))
	s.must(s.Client(0).Save(s.ctx).Err())
	token := s.holds(d, ada).Token
	s.must(s.Restart(s.ctx, 0))
	s.loses(d, ada)
	s.served(d, bo, token)
}

func (s *scene) loses(d backends.Driver, e backends.Entry) {
	s.Helper()
	s.eventually("the loss to show", func(ctx context.Context) error {
		err := renew(ctx, d, e)
		return errorIf(!errors.Is(err, backends.ErrLost), fmt.Sprint("renewal gave ", err))
	})
}

func TestTheSameNamesLeadToNewAddresses(t *testing.T) {
	t.Parallel()
	for _, topology := range topologies {
		t.Run(topology, func(t *testing.T) {
			t.Parallel()
			s, moved := start(t, servers.RedisOptions{Topology: topology}), start(t, servers.RedisOptions{Topology: topology})
			var current atomic.Pointer[scene]
			current.Store(s)
			c := s.config(longLease)
			for i := range c.Addresses {
				c.Addresses[i] = fmt.Sprintf("redis-%d.test", i)
			}
			d := s.closing(open(c, s.options, func(address string) string {
				var i int
				if _, err := fmt.Sscanf(address, "redis-%d.test:6379", &i); err == nil {
					return current.Load().Addresses()[i]
				}
				_, port, _ := net.SplitHostPort(address) // one that the store has announced
				return net.JoinHostPort("127.0.0.1", port)
			}))
			ada, bo := exclusive("orders", "ada"), exclusive("orders", "bo")
			token := s.holds(d, ada).Token

			s.Stop()
			current.Store(moved)
			s.loses(d, ada)
			other := moved.open(longLease)
			token = moved.served(other, bo, token)
			s.waits(d, ada)
			s.release(other, bo)
			s.served(d, ada, token)
		})
	}
}

// A replica or a snapshot from before the grant has the holder among the
// waiters, where it keeps no outside program out.
func TestAHolderThatIsBackAmongTheWaitersIsLost(t *testing.T) {
	t.Parallel()
	s := start(t, servers.RedisOptions{})
	d, ada, bo := s.open(longLease), exclusive("orders", "ada"), exclusive("orders", "bo")
	s.holds(d, ada)
	s.waits(d, bo)
	s.must(renew(s.ctx, d, bo))
	lock, err := s.prefix.Name(bo.Key)
	s.must(err)
	snapshot := map[string]string{}
	for _, key := range newNames(s.prefix, Standalone).keys(lock) {
		snapshot[key], err = s.Client(0).Dump(s.ctx, key).Result()
		s.must(err)
	}

	s.release(d, ada)
	s.holds(d, bo)
	for key, value := range snapshot {
		s.must(s.Client(0).RestoreReplace(s.ctx, key, longLease, value).Err())
	}
	if err := renew(s.ctx, d, bo); !errors.Is(err, backends.ErrLost) {
		t.Errorf("renewing: %v, want ErrLost", err)
	}
}
