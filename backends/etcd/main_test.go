package etcd

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"log"
	"sync"
	"testing"
	"time"

	"go.etcd.io/etcd/api/v3/mvccpb"
	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/dlock-io/dlock/backends"
	"github.com/dlock-io/dlock/backends/drivertest"
	"github.com/dlock-io/dlock/test/servers"
)

const (
	password  = "correct-horse-7"
	longLease = 2 * time.Minute
	// shortLease is for tests that wait for a lease to end while they renew another.
	shortLease = 4 * time.Second
)

func TestMain(m *testing.M) {
	// The tests mostly wait, so more of them can run than there are cores.
	if err := errors.Join(flag.Set("test.parallel", "10"), flag.Set("rapid.seed", "1")); err != nil {
		log.Fatal(err)
	}
	m.Run()
}

func inBothModes(t *testing.T, test func(*testing.T, Options)) {
	t.Parallel()
	for name, o := range map[string]Options{"OwnLeases": {}, "SharedLease": {SharedLease: true}} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			test(t, o)
		})
	}
}

func start(t testing.TB, o servers.EtcdOptions) *servers.Etcd {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), 2*time.Minute)
	defer cancel()
	server, err := servers.StartEtcd(ctx, o)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(server.Stop)
	return server
}

func newCerts(t *testing.T) *servers.Certs {
	t.Helper()
	certs, err := servers.NewCerts(t.TempDir())
	if err != nil {
		t.Fatal(err)
	}
	return certs
}

// scene is a test and its server. Drivers are opened with its config and options.
type scene struct {
	testing.TB
	ctx     context.Context
	server  *servers.Etcd
	config  backends.Config
	options Options
}

func newScene(t testing.TB, server *servers.Etcd, o Options) *scene {
	ctx, cancel := context.WithTimeout(t.Context(), 2*time.Minute)
	t.Cleanup(cancel)
	s := &scene{TB: t, ctx: ctx, server: server, config: server.Config(), options: o}
	s.config.Prefix, s.config.Lease = "dlock", longLease
	return s
}

func (s *scene) must(err error) {
	s.Helper()
	if err != nil {
		s.Fatal(err)
	}
}

func (s *scene) eventually(what string, try func() error) {
	s.Helper()
	if err := servers.Poll(s.ctx, try); err != nil {
		s.Fatalf("waiting for %s: %v", what, err)
	}
}

// open returns a new driver, with its config changed if need be.
func (s *scene) open(changes ...func(*backends.Config)) backends.Driver {
	s.Helper()
	config := s.config
	for _, change := range changes {
		change(&config)
	}
	d, err := Open(config, s.options)
	s.must(err)
	s.Cleanup(func() { s.must(d.Close()) })
	return d
}

func withLease(lease time.Duration) func(*backends.Config) {
	return func(c *backends.Config) { c.Lease = lease }
}

func withAddresses(addresses ...string) func(*backends.Config) {
	return func(c *backends.Config) { c.Addresses = addresses }
}

func (s *scene) proxy() *servers.Proxy {
	s.Helper()
	proxy, err := servers.NewProxy(s.server.Addresses()[0])
	s.must(err)
	s.Cleanup(proxy.Close)
	return proxy
}

func (s *scene) keep(d backends.Driver, lease time.Duration) *backends.Keeper {
	keeper := backends.NewKeeper(d, lease, backends.Hooks{})
	var running sync.WaitGroup
	running.Go(func() { keeper.Run(s.Context()) })
	s.Cleanup(running.Wait)
	return keeper
}

func exclusive(key string) backends.Entry { return drivertest.NewEntry(key, "ada", 1) }

// acquirer is a Driver or a Keeper.
type acquirer interface {
	Acquire(context.Context, backends.Entry, int64) (backends.Result, error)
}

func (s *scene) holds(d acquirer, e backends.Entry) backends.Result {
	s.Helper()
	result, err := d.Acquire(s.ctx, e, 0)
	if err != nil || !result.Granted() {
		s.Fatalf("acquiring %q: %+v, %v; want a grant", e.Key.Name, result, err)
	}
	return result
}

func (s *scene) waits(d acquirer, e backends.Entry) backends.Result {
	s.Helper()
	result, err := d.Acquire(s.ctx, e, 0)
	if err != nil || result.Granted() {
		s.Fatalf("acquiring %q: %+v, %v; want it to wait", e.Key.Name, result, err)
	}
	return result
}

// await is drivertest.Await, through any outage.
func await(ctx context.Context, d backends.Driver, e backends.Entry) (result backends.Result, err error) {
	err = servers.Poll(ctx, func() error {
		result, err = drivertest.Await(ctx, d, e, 0)
		return err
	})
	return result, err
}

func (s *scene) await(d backends.Driver, e backends.Entry) backends.Result {
	s.Helper()
	result, err := await(s.ctx, d, e)
	s.must(err)
	return result
}

func (s *scene) rises(earlier, later int64) {
	s.Helper()
	if later <= earlier {
		s.Fatalf("token %d came after %d", later, earlier)
	}
}

func (s *scene) renew(d backends.Driver, e backends.Entry) error {
	return d.Renew(s.ctx, []backends.Entry{e})[0].Err
}

// stored waits until there are n keys with a prefix, and returns them.
func (s *scene) stored(prefix string, n int) (kvs []*mvccpb.KeyValue) {
	s.Helper()
	s.eventually(fmt.Sprintf("%d keys under %s", n, prefix), func() error {
		reply, err := s.server.Client().Get(s.ctx, prefix, clientv3.WithPrefix())
		if err != nil {
			return err
		}
		if kvs = reply.Kvs; len(kvs) != n {
			return fmt.Errorf("there are %d", len(kvs))
		}
		return nil
	})
	return kvs
}
