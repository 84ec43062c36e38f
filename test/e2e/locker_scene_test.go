package e2e

import (
	"context"
	"errors"
	"strings"
	"sync"
	"testing"
	"time"

	"k8s.io/client-go/rest"

	"github.com/dlock-io/dlock/backends"
	"github.com/dlock-io/dlock/backends/etcd"
	"github.com/dlock-io/dlock/backends/redis"
	"github.com/dlock-io/dlock/backends/zookeeper"
	dlock "github.com/dlock-io/dlock/client"
	"github.com/dlock-io/dlock/test/rig"
	"github.com/dlock-io/dlock/test/servers"
)

// shortTTL is for tests that wait for a lease to end; a holder rides out a stall
// of a third of it. All others take one that no stall outlasts.
const shortTTL, longTTL = 9 * time.Second, 40 * time.Second

// Clients give up on a silent server and on leases that they cannot renew, so
// too many of their tests at once would fail each other on a small machine.
var clientTurns = make(chan struct{}, 6)

// clientScene waits for the test's turn on the shared cluster.
func clientScene(t *testing.T) *rig.Scene {
	clientTurns <- struct{}{}
	t.Cleanup(func() { <-clientTurns })
	return cluster.Scene(t)
}

// lockerScene opens lockers of one kind on one key space.
type lockerScene struct {
	*rig.Scene
	kind    string
	direct  bool
	backend string
}

// onEachLocker runs test on both constructors and every backend.
func onEachLocker(t *testing.T, test func(*testing.T, lockerScene)) {
	t.Parallel()
	t.Run("claims", func(t *testing.T) {
		t.Parallel()
		onEach(t, allKinds(), func(t *testing.T, kind string) {
			s := clientScene(t)
			test(t, lockerScene{Scene: s, kind: kind, backend: s.Backend(sharedSpec(kind))})
		})
	})
	t.Run("store", func(t *testing.T) {
		t.Parallel()
		onEach(t, storeKinds(), func(t *testing.T, kind string) {
			test(t, lockerScene{Scene: clientScene(t), kind: kind, direct: true})
		})
	})
}

// address is what this kind of locker talks to.
func (s lockerScene) address() string {
	if s.direct {
		return sharedStore(s.kind).Addresses()[0]
	}
	return strings.TrimPrefix(s.Config.Host, "https://")
}

func (s lockerScene) open() dlock.Locker { return s.openAt(s.address(), longTTL) }

func (s lockerScene) openAt(address string, ttl time.Duration) (locker dlock.Locker) {
	s.T.Helper()
	var err error
	if s.direct {
		locker, err = dlock.OnStore(s.Context(), s.driver(address, ttl), s.Namespace)
	} else {
		config := rest.CopyConfig(s.Config)
		config.Host = "https://" + address
		locker, err = dlock.ThroughClaims(s.Context(), config, dlock.Claims{Namespace: s.Namespace, Backend: s.backend, TTL: ttl})
	}
	s.Must(err)
	s.T.Cleanup(func() { s.Must(locker.Close()) })
	return locker
}

func (s lockerScene) driver(address string, ttl time.Duration) (driver backends.Driver) {
	config := backends.Config{Addresses: []string{address}, Prefix: "dlock", Lease: ttl}
	var err error
	switch s.kind {
	case kindEtcd:
		driver, err = etcd.Open(config, etcd.Options{SharedLease: true})
	case kindRedis:
		driver, err = redis.Open(config, redis.Options{})
	default:
		driver, err = zookeeper.Open(config)
	}
	s.Must(err)
	return driver
}

func (s lockerScene) proxy() *servers.Proxy {
	proxy, err := servers.NewProxy(s.address())
	s.Must(err)
	s.T.Cleanup(proxy.Close)
	return proxy
}

func (s lockerScene) lock(locker dlock.Locker, key string, options ...dlock.Option) *dlock.Lock {
	s.T.Helper()
	lock, err := locker.Lock(s.Context(), key, options...)
	s.Must(err)
	return lock
}

func (s lockerScene) is(err, want error) {
	s.T.Helper()
	if !errors.Is(err, want) {
		s.T.Fatalf("got the error %v, want %v", err, want)
	}
}

func (s lockerScene) busy(locker dlock.Locker, key string, options ...dlock.Option) {
	s.T.Helper()
	_, err := locker.TryLock(s.Context(), key, options...)
	s.is(err, dlock.ErrBusy)
}

// queue returns once a call of Lock has its place in the queue. The function waits for its result.
func (s lockerScene) queue(ctx context.Context, locker dlock.Locker, key string, options ...dlock.Option) func() (*dlock.Lock, error) {
	s.T.Helper()
	var lock *dlock.Lock
	var err error
	queued, ended := make(chan struct{}), make(chan struct{})
	markQueued := sync.OnceFunc(func() { close(queued) })
	go func() {
		defer close(ended)
		lock, err = locker.Lock(ctx, key, append(options, dlock.OnWait(func(_, why string) {
			if strings.Contains(why, "behind") {
				markQueued()
			}
		}))...)
	}()
	select {
	case <-queued:
	case <-ended:
		s.T.Fatalf("the call did not wait for %s: %v", key, err)
	}
	return func() (*dlock.Lock, error) { <-ended; return lock, err }
}

func (s lockerScene) granted(result func() (*dlock.Lock, error)) *dlock.Lock {
	s.T.Helper()
	lock, err := result()
	s.Must(err)
	return lock
}
