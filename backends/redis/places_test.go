package redis

import (
	"context"
	"fmt"
	"math"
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
	s.waits(to, bo)
	last := s.holds(from, ada).Token
	s.release(from, ada)
	offered, err := s.Client(0).Get(s.ctx, s.prefix.Meta("token")).Int64()
	s.must(err)
	s.must(to.Wait(s.ctx, bo))
	result, err := to.Acquire(s.ctx, bo, floor)
	if err != nil || result.Token <= max(last, floor) || !result.Adopted {
		s.Fatalf("after token %d, with floor %d: %+v, %v", last, floor, result, err)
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
		w := &waiting{standing: standing{ticket: ticket + rapid.Int64Range(0, 1).Draw(t, "rejoined")}, sent: time.Now().Add(time.Hour)}
		stale := rapid.Bool().Draw(t, "stale")
		if stale {
			w.sent = time.Now().Add(-2 * offerLife)
		}
		var all places
		p := all.take("ada")
		p.waiting.Store(w)
		all.deliver(fmt.Sprintf("%sada %d %d", fieldPrefix, ticket, token))
		if stale || w.ticket != ticket {
			token = 0
		}
		for _, want := range []int64{token, 0} {
			if got, _ := p.begin(math.MaxInt64); got != want {
				t.Fatalf("got token %d, want %d", got, want)
			}
		}
	})
}
