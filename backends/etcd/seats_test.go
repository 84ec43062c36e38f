package etcd

import (
	"context"
	"encoding/json"
	"errors"
	"strings"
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
	for _, kv := range s.stored(ordersDir, 3) {
		if kv.Lease == old.Lease && string(kv.Key) != string(old.Key) {
			t.Errorf("%s keeps the revived entry's lease alive", kv.Key)
		}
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

// The first version takes any other key for an outsider's. It would then miss
// the key's offset, and grant its own waiter a lower token.
func TestTheIDInASeatsValueIsTheEndOfItsKey(t *testing.T) {
	t.Parallel()
	s := newScene(t, start(t, servers.EtcdOptions{}), Options{SharedLease: true})
	ada := exclusive("orders")
	s.holds(s.open(), ada)

	kv := s.stored(ordersDir, 1)[0]
	var stored backends.Entry
	s.must(json.Unmarshal(kv.Value, &stored))
	if string(kv.Key) != ordersDir+stored.ID {
		t.Errorf("the key %s holds %s", kv.Key, kv.Value)
	}
	if ahead := s.waits(s.open(), exclusive("orders")).Ahead; ahead[0] != ada {
		t.Errorf("the next waits behind %+v, want %+v", ahead, ada)
	}
}

func TestAWaitEndsWithItsEntryThoughAnotherTakesTheSeat(t *testing.T) {
	t.Parallel()
	s := newScene(t, start(t, servers.EtcdOptions{}), Options{SharedLease: true})
	d, ada := s.open().(*driver), exclusive("orders")
	s.holds(s.open(), exclusive("orders"))
	s.waits(d, ada)
	awaited := d.ledger.lastWrite(ordersDir + ada.ID)
	s.must(d.Release(s.ctx, ada))
	s.waits(d, exclusive("orders"))

	ctx, cancel := context.WithTimeout(s.ctx, 30*time.Second)
	defer cancel()
	s.must(d.mirrors.wait(ctx, ordersDir, awaited))
}

func TestAnEntryIsLostIfAnEarlierOneIsRevivedInItsSeat(t *testing.T) {
	t.Parallel()
	s := newScene(t, start(t, servers.EtcdOptions{}), Options{SharedLease: true})
	d, ada := s.open(), exclusive("orders")
	s.holds(d, ada)
	kv := s.stored(ordersDir, 1)[0]
	earlier := strings.Replace(string(kv.Value), ada.ID, exclusive("orders").ID, 1)
	s.must(servers.ErrorOf(s.server.Client().Put(s.ctx, string(kv.Key), earlier, clientv3.WithIgnoreLease())))

	if err := s.renew(d, ada); !errors.Is(err, backends.ErrLost) {
		t.Errorf("Renew: %v, want ErrLost", err)
	}
}

func TestAMirrorThatShowsASeatsEarlierEntryGrantsNothing(t *testing.T) {
	first := slot{value: value{Entry: exclusive("orders")}, path: ordersDir + "W-1-0", written: 5}
	ms := mirrors{byDir: map[string]*mirror{ordersDir: {queue: queue{first}, revision: 5}}}
	for revision, want := range map[int64]bool{5: true, 9: false} {
		if got := ms.grant(ordersDir, write{path: first.path, revision: revision}, 0) != 0; got != want {
			t.Errorf("a grant for the write at revision %d: %v", revision, got)
		}
	}
}

func TestARepeatedAcquireAsksEtcdThoughTheMirrorHasGranted(t *testing.T) {
	t.Parallel()
	s := newScene(t, start(t, servers.EtcdOptions{}), Options{SharedLease: true})
	d := s.open()
	for range 3 { // the first wait only starts the mirror
		ada, bo := exclusive("orders"), exclusive("orders")
		s.holds(d, ada)
		s.waits(d, bo)
		s.must(d.Release(s.ctx, ada))
		s.must(d.Wait(s.ctx, bo))
		s.rises(s.holds(d, bo).Token, s.holds(d, bo).Token)
		s.must(d.Release(s.ctx, bo))
	}
}
