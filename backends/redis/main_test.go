package redis

import (
	"context"
	"crypto/rand"
	"errors"
	"flag"
	"fmt"
	"os"
	"strings"
	"sync"
	"testing"
	"time"

	goredis "github.com/redis/go-redis/v9"

	"github.com/dlock-io/dlock/backends"
	"github.com/dlock-io/dlock/backends/drivertest"
	"github.com/dlock-io/dlock/test/servers"
)

const (
	patience  = 90 * time.Second
	longLease = 2 * time.Minute
)

// clientLog is all that go-redis has logged.
var clientLog memoryLog

type memoryLog struct {
	mu   sync.Mutex
	text strings.Builder
}

func (l *memoryLog) Printf(_ context.Context, format string, args ...any) {
	l.mu.Lock()
	defer l.mu.Unlock()
	fmt.Fprintf(&l.text, format+"\n", args...)
}

func (l *memoryLog) String() string {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.text.String()
}

func TestMain(m *testing.M) {
	goredis.SetLogger(&clientLog)
	// The tests mostly wait, so more may run at once than there are cores.
	if err := errors.Join(flag.Set("test.parallel", "12"), flag.Set("rapid.seed", "1"), flag.Set("rapid.checks", "20")); err != nil {
		panic(err)
	}
	os.Exit(m.Run())
}

// scene is one test's servers.
type scene struct {
	testing.TB
	*servers.Redis
	ctx     context.Context
	options Options
	prefix  backends.Prefix
}

func start(t testing.TB, o servers.RedisOptions) *scene {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), patience)
	t.Cleanup(cancel)
	store, err := servers.StartRedis(ctx, o)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(store.Stop)
	s := &scene{TB: t, Redis: store, ctx: ctx, options: Options{Topology: Topology(o.Topology)}, prefix: "dlock"}
	if s.options.Topology == Sentinel {
		s.options.MasterName = servers.RedisMasterName
	}
	return s
}

// in is the scene for a subtest.
func (s scene) in(t testing.TB) *scene {
	s.TB = t
	return &s
}

func (s *scene) must(err error) {
	s.Helper()
	if err != nil {
		s.Fatal(err)
	}
}

func (s *scene) config(lease time.Duration) backends.Config {
	c := s.Config()
	c.Prefix, c.Lease = s.prefix, lease
	return c
}

func (s *scene) open(lease time.Duration) backends.Driver {
	s.Helper()
	return s.closing(Open(s.config(lease), s.options))
}

func (s *scene) closing(d backends.Driver, err error) backends.Driver {
	s.Helper()
	s.must(err)
	s.Cleanup(func() { s.must(d.Close()) })
	return d
}

func (s *scene) eventually(what string, try func(context.Context) error) {
	s.Helper()
	err := servers.Poll(s.ctx, func() error {
		ctx, cancel := context.WithTimeout(s.ctx, 5*time.Second)
		defer cancel()
		return try(ctx)
	})
	if err != nil {
		s.Fatalf("waiting for %s: %v", what, err)
	}
}

// acquire repeats until the store answers.
func (s *scene) acquire(d backends.Driver, e backends.Entry) (result backends.Result) {
	s.Helper()
	s.eventually("an answer for "+e.Label, func(ctx context.Context) (err error) {
		result, err = d.Acquire(ctx, e, 0)
		return err
	})
	return result
}

func (s *scene) holds(d backends.Driver, e backends.Entry) backends.Result {
	s.Helper()
	result := s.acquire(d, e)
	if !result.Granted() {
		s.Fatalf("%s waits behind %+v, want a grant", e.Label, result.Ahead)
	}
	return result
}

func (s *scene) waits(d backends.Driver, e backends.Entry) backends.Result {
	s.Helper()
	result := s.acquire(d, e)
	if result.Granted() {
		s.Fatalf("%s holds, want it to wait", e.Label)
	}
	return result
}

// served waits through faults for the entry's turn, and requires a higher token.
func (s *scene) served(d backends.Driver, e backends.Entry, earlier int64) (token int64) {
	s.Helper()
	s.eventually("the turn of "+e.Label, func(ctx context.Context) error {
		result, err := drivertest.Await(ctx, d, e, 0)
		token = result.Token
		return err
	})
	if token <= earlier {
		s.Fatalf("token %d came after %d", token, earlier)
	}
	return token
}

func (s *scene) release(d backends.Driver, e backends.Entry) {
	s.Helper()
	s.eventually("the release of "+e.Label, func(ctx context.Context) error { return d.Release(ctx, e) })
}

func renew(ctx context.Context, d backends.Driver, e backends.Entry) error {
	return d.Renew(ctx, []backends.Entry{e})[0].Err
}

func exclusive(key, label string) backends.Entry { return drivertest.NewEntry(key, label, 1) }

func unique() string { return strings.ToLower(rand.Text()[:12]) }

func errorIf(failed bool, text string) error {
	if failed {
		return errors.New(text)
	}
	return nil
}

func slow(err error) bool {
	return errors.Is(err, backends.ErrUnreachable) || strings.Contains(fmt.Sprint(err), errLate.Error())
}

// failsWith requires that both a check and an acquire name this cause, and returns their words.
func (s *scene) failsWith(want error, d backends.Driver) (text string) {
	s.Helper()
	for name, call := range map[string]func(context.Context) error{
		"Check": func(ctx context.Context) error { return servers.ErrorOf(d.Check(ctx)) },
		"Acquire": func(ctx context.Context) error {
			return servers.ErrorOf(d.Acquire(ctx, exclusive(unique(), "refused"), 0))
		},
	} {
		err := call(s.ctx)
		for !errors.Is(err, want) && slow(err) && s.ctx.Err() == nil {
			err = call(s.ctx) // on a busy machine, a handshake can time out before it is refused
		}
		if !errors.Is(err, want) {
			s.Fatalf("%s: %v, want %v", name, err, want)
		}
		s.Logf("%s: %v", name, err)
		text += err.Error() + "\n"
	}
	return text
}
