package etcd

import (
	"errors"
	"testing"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/dlock-io/dlock/backends"
	"github.com/dlock-io/dlock/backends/drivertest"
	"github.com/dlock-io/dlock/test/servers"
)

const ordersDir = "dlock/shop/orders/"

func TestEntriesOfASharedLeaseLeaveFewNamesInEtcdsIndex(t *testing.T) {
	t.Parallel()
	s := newScene(t, start(t, servers.EtcdOptions{}), Options{SharedLease: true})
	d, names := s.open(), map[string]bool{}
	for range 30 {
		ada, bo := exclusive("orders"), exclusive("orders")
		s.holds(d, ada)
		s.waits(d, bo)
		for _, kv := range s.stored(ordersDir, 2) {
			names[string(kv.Key)] = true
		}
		s.must(d.Release(s.ctx, ada))
		s.must(d.Release(s.ctx, bo))
	}
	if len(names) > 6 { // a stall can cost a connection, and so a lease
		t.Errorf("60 entries had %d names", len(names))
	}
}

func TestAnEntryThatWasReleasedHasNoHoldOnItsSeat(t *testing.T) {
	t.Parallel()
	s := newScene(t, start(t, servers.EtcdOptions{}), Options{SharedLease: true})
	d, ada, bo := s.open(), exclusive("orders"), exclusive("orders")
	s.holds(d, ada)
	s.must(d.Release(s.ctx, ada))
	s.holds(d, bo)

	if err := s.renew(d, ada); !errors.Is(err, backends.ErrLost) {
		t.Errorf("renewing the entry that left: %v, want ErrLost", err)
	}
	s.must(d.Release(s.ctx, ada))
	s.waits(d, ada)
	s.must(s.renew(d, bo))
}

func TestAnEntryDoesNotTakeThePlaceOfOneRevivedInItsSeat(t *testing.T) {
	t.Parallel()
	s := newScene(t, start(t, servers.EtcdOptions{}), Options{SharedLease: true})
	d, reader := s.open(), drivertest.NewEntry("orders", "ada", backends.Unlimited)
	s.holds(d, reader)
	old := s.stored(ordersDir, 1)[0]
	s.must(d.Release(s.ctx, reader))
	s.must(servers.ErrorOf(s.server.Client().Put(s.ctx, string(old.Key), string(old.Value), clientv3.WithLease(clientv3.LeaseID(old.Lease)))))
	s.holds(s.open(), drivertest.NewEntry("orders", "bo", backends.Unlimited))

	if ahead := s.waits(d, exclusive("orders")).Ahead; len(ahead) != 2 {
		t.Errorf("the writer waits behind %+v, want both readers", ahead)
	}
}

func TestAnEntryThatWasGivenUpIsStillReleased(t *testing.T) {
	t.Parallel()
	s := newScene(t, start(t, servers.EtcdOptions{}), Options{SharedLease: true})
	d, ada := s.open(), exclusive("orders")
	s.holds(d, ada)
	ledger := d.(*driver).ledger
	ledger.mu.Lock()
	ledger.sweep(time.Now().Add(2 * longLease))
	ledger.mu.Unlock()

	s.must(d.Release(s.ctx, ada))
	s.holds(s.open(), exclusive("orders"))
}
