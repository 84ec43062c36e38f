package etcd

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"go.etcd.io/etcd/api/v3/mvccpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"
	"golang.org/x/sync/errgroup"

	"github.com/dlock-io/dlock/backends"
	"github.com/dlock-io/dlock/backends/drivertest"
	"github.com/dlock-io/dlock/test/servers"
)

func TestLosingTheLeaderAndThenTheQuorumChangesNoHolderOrOrder(t *testing.T) {
	t.Parallel()
	s := newScene(t, start(t, servers.EtcdOptions{Members: 3}), Options{})
	leader, err := s.server.Leader(s.ctx)
	s.must(err)
	// One driver starts on the leader, and one on a follower.
	addresses := append(s.server.Addresses(), s.server.Addresses()...)
	drivers := []backends.Driver{s.open(withAddresses(addresses[leader : leader+3]...))}
	s.options.SharedLease = true
	drivers = append(drivers, s.open(withAddresses(addresses[leader+1:leader+4]...)))

	line := []backends.Entry{exclusive("orders"), exclusive("orders"), exclusive("orders"), exclusive("orders")}
	token := s.holds(drivers[0], line[0]).Token
	for i := 1; i < len(line); i++ {
		s.waits(drivers[i%2], line[i])
	}

	busy := s.contend(drivers)
	busy.advances()
	s.server.Kill(leader)
	busy.advances()
	busy.stop()

	s.server.Kill((leader + 1) % 3)
	s.failsWith(drivers[0], backends.ErrNoQuorum, "no quorum")
	s.must(s.server.Restart(s.ctx, leader))

	s.eventually("the holder's renewal", func() error { return s.renew(drivers[0], line[0]) })
	for i := 1; i < len(line); i++ {
		s.eventually("a waiter's renewal", func() error { return s.renew(drivers[i%2], line[i]) })
		s.waits(drivers[i%2], line[i])
		s.must(drivers[(i-1)%2].Release(s.ctx, line[i-1]))
		next := s.await(drivers[i%2], line[i]).Token
		s.rises(token, next)
		token = next
	}
}

// contention is workers that take turns on one key.
type contention struct {
	*scene
	workers  errgroup.Group
	turns    []atomic.Int64 // of each worker
	stopping atomic.Bool
}

func (s *scene) contend(drivers []backends.Driver) *contention {
	c, guard := &contention{scene: s, turns: make([]atomic.Int64, 6)}, &drivertest.Guard{Limit: 1}
	for i := range c.turns {
		d := drivers[i%len(drivers)]
		c.workers.Go(func() error {
			for !c.stopping.Load() {
				e := exclusive("busy")
				result, err := await(s.ctx, d, e)
				if err != nil {
					return err
				}
				if err := guard.Use(result.Token, 5*time.Millisecond); err != nil {
					s.Error(err)
				}
				if err := servers.Poll(s.ctx, func() error { return d.Release(s.ctx, e) }); err != nil {
					return err
				}
				c.turns[i].Add(1)
			}
			return nil
		})
	}
	return c
}

// advances waits until every worker has had more turns.
func (c *contention) advances() {
	for i := range c.turns {
		want := c.turns[i].Load() + 2
		c.eventually("a worker's turn", func() error {
			if c.turns[i].Load() < want {
				return errors.New("it has had none")
			}
			return nil
		})
	}
}

func (c *contention) stop() {
	c.stopping.Store(true)
	c.must(c.workers.Wait())
}

func TestASilentMemberIsLeftForAnother(t *testing.T) {
	t.Parallel()
	s := newScene(t, start(t, servers.EtcdOptions{}), Options{})
	first, other, ada, bo := s.proxy(), s.open(), exclusive("orders"), exclusive("orders")
	d := s.open(withLease(12*time.Second), withAddresses(first.Address(), s.server.Addresses()[0]))
	s.holds(other, ada)
	s.waits(s.keep(d, 12*time.Second), bo)
	var waiting errgroup.Group
	waiting.Go(func() error { return d.Wait(s.ctx, bo) })

	first.BlackHole()
	s.must(other.Release(s.ctx, ada))
	s.eventually("a renewal by a caller that never waits long", func() error {
		ctx, cancel := context.WithTimeout(s.ctx, 500*time.Millisecond)
		defer cancel()
		return d.Renew(ctx, []backends.Entry{bo})[0].Err
	})
	s.must(waiting.Wait())
	if !s.holds(d, bo).Adopted {
		t.Error("the waiter lost its place")
	}
}

func TestARestoreLowersNoTokenAndRevivesNoLockForLong(t *testing.T) {
	inBothModes(t, func(t *testing.T, o Options) {
		// A password, since etcd hangs on a login that is newer than its data.
		s := newScene(t, start(t, servers.EtcdOptions{Password: password}), o)
		d, other := s.open(withLease(shortLease)), s.open()
		keeper, revived := s.keep(d, shortLease), exclusive("orders")
		s.holds(keeper, revived)
		snapshot, err := s.server.Snapshot(s.ctx)
		s.must(err)
		s.must(keeper.Release(s.ctx, revived))

		// This takes over the released entry's lease, and keeps it alive.
		lost, waiter := exclusive("cache"), exclusive("cache")
		s.holds(keeper, lost)
		s.waits(other, waiter)
		var waiting errgroup.Group
		waiting.Go(func() error { return servers.ErrorOf(await(s.ctx, other, waiter)) })
		var highest int64
		for range 20 {
			e := exclusive("counted")
			highest = s.holds(other, e).Token
			s.must(other.Release(s.ctx, e))
		}

		s.must(s.server.Restore(s.ctx, snapshot))

		s.rises(highest, s.await(s.open(), exclusive("counted")).Token) // with no floor
		s.must(waiting.Wait())
		if err := s.renew(d, lost); !errors.Is(err, backends.ErrLost) {
			t.Errorf("renewing an entry newer than the snapshot: %v, want ErrLost", err)
		}
		s.waits(keeper, lost)
		s.rises(highest, s.await(other, exclusive("orders")).Token)

		ahead := time.Now().Add(time.Hour).UnixMicro()
		result, err := d.Acquire(s.ctx, exclusive("floored"), ahead)
		s.must(err)
		s.rises(ahead, result.Token)
	})
}

// Whoever adopts the revived entry is granted the lock.
func TestAHolderThatARestorePutsBackAmongTheWaitersIsLost(t *testing.T) {
	inBothModes(t, func(t *testing.T, o Options) {
		s := newScene(t, start(t, servers.EtcdOptions{}), o)
		d, other := s.open(), s.open()
		revived, demoted, waiter := exclusive("orders"), exclusive("orders"), exclusive("orders")
		gone, rightful := exclusive("cache"), exclusive("cache")
		s.holds(other, gone)
		s.waits(d, rightful)
		s.must(other.Release(s.ctx, gone))
		s.await(d, rightful)
		s.holds(other, revived)
		s.waits(d, demoted)
		s.waits(d, waiter)
		snapshot, err := s.server.Snapshot(s.ctx)
		s.must(err)
		s.must(other.Release(s.ctx, revived))
		s.must(d.Wait(s.ctx, demoted))
		s.holds(d, demoted)
		s.must(errors.Join(s.renew(d, rightful), s.renew(d, demoted)))

		s.must(s.server.Restore(s.ctx, snapshot))

		s.eventually("the others' renewals", func() error { return errors.Join(s.renew(d, rightful), s.renew(d, waiter)) })
		if err := s.renew(d, demoted); !errors.Is(err, backends.ErrLost) {
			t.Errorf("renewing behind a revived entry: %v, want ErrLost", err)
		}
	})
}

func TestRevokingEveryLeaseIsReportedAndGivesNoKeyTwoHolders(t *testing.T) {
	inBothModes(t, func(t *testing.T, o Options) {
		s := newScene(t, start(t, servers.EtcdOptions{}), o)
		d, rival := s.open(), s.open()
		held := s.holdMany(d, 120)
		spare := exclusive("spare") // leaves a vacant lease
		before := s.holds(d, spare).Token
		s.must(d.Release(s.ctx, spare))

		leases, err := s.server.Client().Leases(s.ctx)
		s.must(err)
		for _, lease := range leases.Leases {
			s.must(servers.ErrorOf(s.server.Client().Revoke(s.ctx, lease.ID)))
		}

		for _, renewal := range d.Renew(s.ctx, held) {
			if !errors.Is(renewal.Err, backends.ErrLost) {
				t.Fatalf("renewing: %v, want ErrLost", renewal.Err)
			}
		}
		s.holds(rival, exclusive(held[0].Key.Name))
		s.waits(d, held[0])
		for _, result := range s.acquireAll(d, held[1:]) {
			if result.Token <= before || result.Adopted {
				t.Fatalf("taking a key again after token %d: %+v, want a new grant", before, result)
			}
		}
		s.renewAll(d, held)
		s.waits(rival, exclusive(held[1].Key.Name))
	})
}

func TestKeysThatNobodyWantsDoNotLiveOnASharedLease(t *testing.T) {
	t.Parallel()
	server := start(t, servers.EtcdOptions{})
	for name, strand := range map[string]func(*scene, backends.Driver, *servers.Proxy){
		"never renewed": func(s *scene, d backends.Driver, _ *servers.Proxy) { s.holds(d, exclusive("orders")) },
		"written after its release": func(s *scene, d backends.Driver, proxy *servers.Proxy) {
			e, dir := exclusive("orders"), string(s.config.Prefix)+"/shop/orders/"
			var kv *mvccpb.KeyValue
			s.eventually("a put that is left in doubt", func() error {
				s.holds(d, e)
				before := s.stored(dir, 1)[0]
				proxy.Delay(50 * time.Millisecond)
				ctx, cancel := context.WithTimeout(s.ctx, 20*time.Millisecond)
				defer cancel()
				_, err := d.Acquire(ctx, e, 0)
				proxy.Heal()
				s.must(d.Release(s.ctx, exclusive("none"))) // goes after the put
				if kv = s.stored(dir, 1)[0]; err == nil || kv.ModRevision == before.ModRevision {
					return errors.New("it was answered, or never sent")
				}
				return nil
			})
			s.must(d.Release(s.ctx, e))
			// The request in doubt arrives.
			s.must(servers.ErrorOf(server.Client().Put(s.ctx, string(kv.Key), string(kv.Value), clientv3.WithLease(clientv3.LeaseID(kv.Lease)))))
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := newScene(t, server, Options{SharedLease: true})
			s.config.Prefix = backends.Prefix(strings.Fields(name)[0])
			proxy, bystander := s.proxy(), exclusive("other")
			d := s.open(withLease(shortLease), withAddresses(proxy.Address()))
			s.holds(s.keep(d, shortLease), bystander)

			strand(s, d, proxy)

			s.await(s.open(), exclusive("orders"))
			s.must(s.renew(d, bystander))
		})
	}
}

func TestAFullStoreSaysSoAndStillRenewsAndReleases(t *testing.T) {
	t.Parallel()
	s := newScene(t, start(t, servers.EtcdOptions{Args: []string{"--quota-backend-bytes=1000000"}}), Options{SharedLease: true})
	d, ada := s.open(), exclusive("orders")
	s.holds(d, ada)
	if _, err := s.server.Client().Put(s.ctx, "ballast", strings.Repeat("x", 1<<20)); !errors.Is(err, rpctypes.ErrNoSpace) {
		t.Fatalf("filling the store: %v", err)
	}

	s.failsWith(d, rpctypes.ErrNoSpace, "--auto-compaction-retention")
	if _, err := d.Acquire(s.ctx, exclusive("cache"), 0); !errors.Is(err, rpctypes.ErrNoSpace) {
		t.Errorf("Acquire: %v, want no space", err)
	}
	s.must(s.renew(d, ada))
	s.must(d.Release(s.ctx, ada))
	s.stored("dlock/shop/", 0)
}

func TestTokensOutliveTheOffsetsKey(t *testing.T) {
	t.Parallel()
	s := newScene(t, start(t, servers.EtcdOptions{}), Options{})
	d, path := s.open(), s.config.Prefix.Meta("offset")
	before := s.holds(d, exclusive("a")).Token

	s.must(servers.ErrorOf(s.server.Client().Put(s.ctx, path, "12")))
	if _, err := d.Acquire(s.ctx, exclusive("b"), 0); !strings.Contains(fmt.Sprint(err), path) {
		t.Errorf("Acquire with a damaged offset: %v, want an error that names its key", err)
	}
	s.must(servers.ErrorOf(s.server.Client().Delete(s.ctx, path)))
	s.rises(before, s.holds(d, exclusive("c")).Token)
}
