package zookeeper

import (
	"context"
	"crypto/rand"
	"errors"
	"flag"
	"fmt"
	"log"
	"strings"
	"testing"
	"time"

	"github.com/go-zookeeper/zk"

	"github.com/dlock-io/dlock/backends"
	"github.com/dlock-io/dlock/backends/drivertest"
	"github.com/dlock-io/dlock/test/servers"
)

const (
	patience   = 90 * time.Second
	shortLease = 3 * time.Second
)

// shared serves every test that needs no other. Tests that harm it are not parallel.
var shared *servers.ZooKeeper

func TestMain(m *testing.M) {
	// The tests mostly wait, so more of them can run than there are cores.
	if err := errors.Join(flag.Set("test.parallel", "12"), flag.Set("rapid.seed", "1")); err != nil {
		log.Fatal(err)
	}
	flag.Parse()
	if flag.Lookup("test.fuzzworker").Value.String() == "true" {
		m.Run()
		return
	}
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	var err error
	shared, err = servers.StartZooKeeper(ctx, servers.ZooKeeperOptions{})
	cancel()
	if err != nil {
		log.Fatal(err)
	}
	defer shared.Stop()
	m.Run()
}

// scene is one test's corner of a store.
type scene struct {
	*testing.T
	ctx    context.Context
	store  *servers.ZooKeeper
	config backends.Config
	unique string
}

func newScene(t *testing.T, store *servers.ZooKeeper) *scene {
	ctx, cancel := context.WithTimeout(t.Context(), patience)
	t.Cleanup(cancel)
	s := &scene{T: t, ctx: ctx, store: store, config: store.Config(), unique: "t" + strings.ToLower(rand.Text()[:12])}
	s.config.Prefix, s.config.Lease = backends.Prefix(s.unique), 2*time.Minute
	return s
}

func parallelScene(t *testing.T) *scene {
	t.Parallel()
	return newScene(t, shared)
}

func start(t *testing.T, o servers.ZooKeeperOptions) *servers.ZooKeeper {
	ctx, cancel := context.WithTimeout(t.Context(), patience)
	defer cancel()
	store, err := servers.StartZooKeeper(ctx, o)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(store.Stop)
	return store
}

func (s *scene) must(err error) {
	s.Helper()
	if err != nil {
		s.Fatal(err)
	}
}

// open returns a driver that has not connected yet.
func (s *scene) open(changes ...func(*backends.Config)) *driver {
	s.Helper()
	config := s.config
	for _, change := range changes {
		change(&config)
	}
	d, err := Open(config)
	s.must(err)
	s.Cleanup(func() { s.must(d.Close()) })
	return d.(*driver)
}

// connected returns a driver for calls that are not retried.
func (s *scene) connected() *driver {
	s.Helper()
	d := s.open()
	s.check(d, nil, "")
	return d
}

func at(addresses ...string) func(*backends.Config) {
	return func(c *backends.Config) { c.Addresses = addresses }
}

func leased(lease time.Duration) func(*backends.Config) {
	return func(c *backends.Config) { c.Lease = lease }
}

func (s *scene) proxy() *servers.Proxy {
	p, err := servers.NewProxy(s.store.Addresses()[0])
	s.must(err)
	s.Cleanup(p.Close)
	return p
}

func (s *scene) client() *zk.Conn {
	conn, err := s.store.Connect(s.ctx)
	s.must(err)
	s.Cleanup(conn.Close)
	return conn
}

func (s *scene) eventually(what string, try func(context.Context) error) {
	s.Helper()
	err := servers.Poll(s.ctx, func() error {
		ctx, cancel := context.WithTimeout(s.ctx, 10*time.Second)
		defer cancel()
		return try(ctx)
	})
	if err != nil {
		s.Fatalf("waiting for %s: %v", what, err)
	}
}

func exclusive(label string) backends.Entry { return drivertest.NewEntry("orders", label, 1) }

// acquire tries until the store answers.
func (s *scene) acquire(d *driver, e backends.Entry) (result backends.Result) {
	s.Helper()
	s.eventually("an answer for "+e.Label, func(ctx context.Context) (err error) {
		result, err = d.Acquire(ctx, e, 0)
		return err
	})
	return result
}

func (s *scene) holds(d *driver, e backends.Entry) backends.Result {
	s.Helper()
	result := s.acquire(d, e)
	if !result.Granted() {
		s.Fatalf("%s waits behind %+v, want a grant", e.Label, result.Ahead)
	}
	return result
}

func (s *scene) waits(d *driver, e backends.Entry) backends.Result {
	s.Helper()
	result := s.acquire(d, e)
	if result.Granted() {
		s.Fatalf("%s holds, want it to wait", e.Label)
	}
	return result
}

// wakes requires that a waiter is woken and granted.
func (s *scene) wakes(d *driver, e backends.Entry) backends.Result {
	s.Helper()
	for {
		s.must(d.Wait(s.ctx, e))
		if result := s.acquire(d, e); result.Granted() {
			return result
		}
	}
}

func (s *scene) release(d *driver, e backends.Entry) {
	s.Helper()
	s.eventually("the release of "+e.Label, func(ctx context.Context) error { return d.Release(ctx, e) })
}

// renewal waits until a renewal gives want, which is nil or ErrLost.
func (s *scene) renewal(d *driver, e backends.Entry, want error) (renewal backends.Renewal) {
	s.Helper()
	s.eventually("a renewal of "+e.Label, func(ctx context.Context) error {
		renewal = d.Renew(ctx, []backends.Entry{e})[0]
		return except(renewal.Err, backends.ErrLost)
	})
	if !errors.Is(renewal.Err, want) {
		s.Fatalf("renewing %s: %v, want %v", e.Label, renewal.Err, want)
	}
	return renewal
}

// check waits until Check gives want, which may be nil, and says so in words.
func (s *scene) check(d *driver, want error, words string) (health backends.Health) {
	s.Helper()
	s.eventually(fmt.Sprintf("Check to give %v, with %q", want, words), func(ctx context.Context) (err error) {
		health, err = d.Check(ctx)
		if err != nil && strings.Contains(err.Error(), password) {
			s.Fatal("an error has the password")
		}
		if !errors.Is(err, want) || !strings.Contains(fmt.Sprint(err), words) {
			return errors.Join(errors.New("it did not"), err)
		}
		return nil
	})
	return health
}

func (s *scene) rises(earlier, later backends.Result) {
	s.Helper()
	if later.Token <= earlier.Token {
		s.Fatalf("token %d came after %d", later.Token, earlier.Token)
	}
}

func (s *scene) dir(d *driver, e backends.Entry) string {
	dir, err := d.dir(e.Key)
	s.must(err)
	return dir
}
