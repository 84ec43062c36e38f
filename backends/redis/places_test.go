package redis

import (
	"context"
	"fmt"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/dlock-io/dlock/backends"
	"github.com/dlock-io/dlock/backends/drivertest"
	"github.com/dlock-io/dlock/test/servers"
)

// handOff passes a key from one driver to another. It reports whether the heir
// took the token that it was offered, and so drew none of its own.
func (s *scene) handOff(from, to backends.Driver, limit int, floor int64) (tookOffer bool) {
	s.Helper()
	ada := exclusive(unique(), "ada")
	bo := drivertest.NewEntry(ada.Key.Name, "bo", limit)
	s.holds(from, ada)
	waited := s.waits(to, bo)
	last := s.holds(from, ada).Token
	s.release(from, ada)
	offered, err := s.Client(0).Get(s.ctx, s.prefix.Meta("token")).Int64()
	s.must(err)
	s.must(to.Wait(s.ctx, bo))
	result, err := to.Acquire(s.ctx, bo, floor)
	if err != nil || result.Token <= max(last, floor) || !result.Adopted {
		s.Fatalf("after token %d, with floor %d: %+v, %v", last, floor, result, err)
	}
	if result.Token == offered && result.Deadline.After(waited.Deadline) {
		s.Fatal("an offer extended the lease")
	}
	if !to.(*driver).places.take(bo.ID).granted.Load() {
		s.Fatal("a renewal would accept a place among the waiters")
	}
	s.must(renew(s.ctx, to, bo))
	return result.Token == offered
}

func TestOnlyAnExclusiveHeirWithNoReplicaToAwaitTakesAnOffer(t *testing.T) {
	t.Parallel()
	s := start(t, servers.RedisOptions{})
	a, b := s.open(forever), s.open(forever)
	s.eventually("a hand-off that is quick enough", func(context.Context) error {
		return errorIf(!s.handOff(a, b, 1, 0), "the heir asked again")
	})
	if s.handOff(a, b, 2, 0) {
		t.Error("a shared heir took an offer")
	}
	s.handOff(a, b, 1, time.Now().Add(time.Hour).UnixMicro())

	s.newReplica()
	replicated := s.closing(Open(s.config(forever), Options{WaitForReplicas: new(1)}))
	for range 5 {
		if s.handOff(a, replicated, 1, 0) {
			t.Fatal("an heir took an offer that the replica may lack")
		}
	}
}

func TestAnOfferCountsOnceAndOnlyForTheStayThatItWasMadeTo(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		ticket, token := rapid.Int64Range(1, 1<<53-2).Draw(t, "ticket"), rapid.Int64Range(1, 1<<53-1).Draw(t, "token")
		const expiry = 1798912904001
		w := &waiting{sent: time.Now().Add(time.Hour), standing: standing{
			ticket: ticket + rapid.Int64Range(0, 1).Draw(t, "rejoined"), expiry: expiry + rapid.Int64Range(0, 1).Draw(t, "rewritten"),
		}}
		stale := rapid.Bool().Draw(t, "stale")
		lease := rapid.SampledFrom([]time.Duration{100 * time.Millisecond, forever}).Draw(t, "lease")
		if stale {
			w.sent = time.Now().Add(-2 * min(offerLife, lease/32))
		}
		var all places
		p := all.take("ada")
		p.waiting.Store(w)
		all.deliver(fmt.Sprintf("%sada %d %d %d", fieldPrefix, token, ticket, expiry))
		if stale || w.ticket != ticket || w.expiry != expiry {
			token = 0
		}
		for _, want := range []int64{token, 0} {
			if got, _ := p.begin(lease); got != want {
				t.Fatalf("got token %d, want %d", got, want)
			}
		}
	})
}

func TestAnOfferFromAMasterThatWasReplacedIsNotTaken(t *testing.T) {
	t.Parallel()
	s := start(t, servers.RedisOptions{})
	heir, ada, bo := s.newReplica(), exclusive("orders", "ada"), exclusive("orders", "bo")
	s.options.WaitForReplicas = new(0)
	var master atomic.Pointer[scene]
	master.Store(s)
	d := s.closing(open(s.config(forever), s.options, func(string) string { return master.Load().Addresses()[0] }))
	s.holds(s.open(forever), ada)
	s.waits(d, bo)
	s.must(d.Wait(s.ctx, bo)) // woken by its subscription
	s.eventually("the copy", func(ctx context.Context) error {
		return heir.Client(0).HGet(ctx, s.prefix.Meta("waiters")+"/dlock/shop/orders", fieldPrefix+bo.ID).Err()
	})

	// Calls move to the new master, while the subscription stays with the old one.
	s.must(heir.Client(0).ReplicaOf(s.ctx, "no", "one").Err())
	master.Store(heir)
	s.must(s.Client(0).ClientKillByFilter(s.ctx, "type", "normal").Err())
	time.Sleep(2 * time.Millisecond) // the scripts' clock counts milliseconds
	s.waits(d, bo)
	s.release(s.open(forever), ada) // there alone, as if it had expired
	s.must(d.Wait(s.ctx, bo))
	s.waits(d, bo)
}

// The first version's sessions are such, and understand no other message.
func TestASessionThatAsksForNoOffersIsSentOnlyTheField(t *testing.T) {
	t.Parallel()
	s := start(t, servers.RedisOptions{})
	d, plain, ada, bo := s.open(forever), s.open(forever), exclusive("orders", "ada"), exclusive("orders", "bo")
	plain.(*driver).session = "PLAIN"
	subscription := s.Client(0).Subscribe(s.ctx, channelPrefix+"PLAIN")
	defer subscription.Close()
	s.must(servers.ErrorOf(subscription.Receive(s.ctx)))
	s.holds(d, ada)
	s.waits(plain, bo)
	s.release(d, ada)

	if message, err := subscription.ReceiveMessage(s.ctx); err != nil || message.Payload != fieldPrefix+bo.ID {
		t.Errorf("got %v, %v", message, err)
	}
}

func TestAWaitThatBeginsDuringAnAcquireIsWoken(t *testing.T) {
	t.Parallel()
	s := start(t, servers.RedisOptions{})
	d, bo := s.open(forever).(*driver), exclusive("orders", "bo")
	s.holds(d, exclusive("orders", "ada"))
	s.waits(d, bo)
	d.places.take(bo.ID).begin(forever)

	ctx, cancel := context.WithTimeout(s.ctx, 30*time.Second)
	defer cancel()
	s.must(d.Wait(ctx, bo)) // by its subscription, since no look would end it
}

func TestAWaiterThatAnotherProcessReleasesGetsNoOffer(t *testing.T) {
	t.Parallel()
	s := start(t, servers.RedisOptions{})
	d, other, bo := s.open(forever), s.open(forever), exclusive("orders", "bo")
	s.holds(other, exclusive("orders", "ada"))
	s.waits(d, bo)
	s.must(d.Wait(s.ctx, bo)) // woken by its subscription
	s.waits(d, bo)
	s.release(other, bo)
	s.must(d.Wait(s.ctx, bo))
	s.waits(d, bo)
}

func TestRedlockAsksForNoOffers(t *testing.T) {
	d, err := Open(backends.Config{Addresses: []string{"127.0.0.1:1", "127.0.0.1:2", "127.0.0.1:3"}, Lease: forever}, Options{Topology: Redlock})
	if err != nil {
		t.Fatal(err)
	}
	defer d.Close()
	if session := d.(*driver).session; strings.HasSuffix(session, wantsOffers) {
		t.Errorf("its session is %s", session)
	}
}
