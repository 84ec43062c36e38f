package zookeeper

import (
	"context"
	"errors"
	"testing"
	"time"

	"github.com/dlock-io/dlock/backends"
	"github.com/dlock-io/dlock/backends/drivertest"
)

// waiting returns once e waits, with a channel for the end of that.
func (s *scene) waiting(d *driver, e backends.Entry) chan error {
	s.waits(d, e)
	woken := make(chan error, 1)
	go func() { woken <- d.Wait(s.ctx, e) }()
	session, waiter := s.known(d, e)
	s.eventually("the wait", func(context.Context) error {
		session.mu.Lock()
		defer session.mu.Unlock()
		if !waiter.waiting {
			return errors.New("it has not begun")
		}
		return nil
	})
	return woken
}

func TestAHandOffWithinADriverRaisesTheTokenAndChecksTheHeir(t *testing.T) {
	s := parallelScene(t)
	d, other := s.open(), s.connected()
	ada, bo, cy, di := exclusive("ada"), exclusive("bo"), exclusive("cy"), exclusive("di")
	s.holds(d, ada)
	woken := s.waiting(d, bo)
	raised, err := other.Acquire(s.ctx, drivertest.NewEntry("b", "raises the offset", 1), time.Now().Add(time.Hour).UnixMicro())
	s.must(err)
	s.release(d, ada)
	s.must(<-woken)
	s.rises(raised, s.holds(d, bo))

	woken = s.waiting(d, cy)
	s.waits(other, di)
	s.release(other, cy)
	s.release(d, bo)
	s.must(<-woken)
	s.waits(d, cy)
	s.holds(other, di)
}

func TestAHandOffNeedsNoCounter(t *testing.T) {
	s := parallelScene(t)
	d, ada, bo := s.open(), exclusive("ada"), exclusive("bo")
	first := s.holds(d, ada)
	woken := s.waiting(d, bo)
	s.deleteCounter(d)
	s.release(d, ada)
	s.must(<-woken)
	s.rises(first, s.holds(d, bo))
}

// known returns what a driver's session knows of an entry.
func (s *scene) known(d *driver, e backends.Entry) (*session, *entry) {
	session, err := d.session()
	s.must(err)
	known := session.enter(s.dir(d, e), e)
	s.Cleanup(func() { session.leave(known) })
	return session, known
}

func (s *scene) hasOffer(d *driver, e backends.Entry) bool {
	session, known := s.known(d, e)
	session.mu.Lock()
	defer session.mu.Unlock()
	return known.offer.draw != nil
}

func TestOnlyAnExclusiveWaiterDrawsAsItWakes(t *testing.T) {
	s := parallelScene(t)
	d, other := s.open(), s.open()
	for _, limit := range []int{1, 2, backends.Unlimited} {
		ada, bo := exclusive("ada"), drivertest.NewEntry("orders", "bo", limit)
		s.holds(other, ada)
		woken := s.waiting(d, bo)
		last := s.holds(other, ada)
		s.release(other, ada)
		s.must(<-woken)
		if got := s.hasOffer(d, bo); got != (limit == 1) {
			t.Errorf("with a limit of %d, an offer: %v", limit, got)
		}
		s.rises(last, s.holds(d, bo))
		s.release(d, bo)
	}
}

func TestADrawFromBeforeTheHolderLeftIsNoOffer(t *testing.T) {
	s := parallelScene(t)
	d, client := s.open(), s.client()
	draws := func() int32 {
		_, stat, err := client.Exists(d.counter())
		s.must(err)
		return stat.Version
	}
	for name, c := range map[string]struct {
		holder *driver
		since  time.Time
	}{
		"a listing shows another session's release": {s.open(), time.Now().Add(time.Hour)},
		"only the copy shows this session's":        {d, time.Time{}},
	} {
		ada, bo := exclusive("ada"), exclusive("bo")
		first := s.holds(c.holder, ada)
		s.waits(d, bo)
		session, waiter := s.known(d, bo)
		before, looked := draws(), make(chan error, 1)
		waiter.queue.requests.Lock() // holds the listing back
		go func() { looked <- session.listAndDraw(s.ctx, waiter, c.since) }()
		s.eventually("the draw", func(context.Context) error {
			if draws() == before {
				return errors.New("it has not been made")
			}
			return nil
		})
		s.release(c.holder, ada)
		waiter.queue.requests.Unlock()
		s.must(<-looked)
		if s.hasOffer(d, bo) {
			t.Errorf("%s: the early draw became an offer", name)
		}
		s.rises(first, s.holds(d, bo))
		s.release(d, bo)
	}
}

func TestAWaiterThatWakesStillBlockedOrGoneHasNoOffer(t *testing.T) {
	s := parallelScene(t)
	d, other, ada, bo := s.open(), s.open(), exclusive("ada"), exclusive("bo")
	s.holds(other, ada)
	s.waits(d, bo)
	session, waiter := s.known(d, bo)
	s.must(session.listAndDraw(s.ctx, waiter, time.Now()))
	s.waits(d, bo)

	// The copy alone would admit it: only the transaction shows that it is gone.
	s.release(other, ada)
	s.must(session.list(waiter.queue, time.Now()))
	s.release(other, bo)
	s.must(session.listAndDraw(s.ctx, waiter, time.Time{}))
	if s.hasOffer(d, bo) {
		t.Error("an entry that is gone has an offer")
	}
}

func TestAWaiterDoesNotDrawWhileAnotherCallHasTheEntrysTurn(t *testing.T) {
	s := parallelScene(t)
	d, other, ada, bo := s.open(), s.open(), exclusive("ada"), exclusive("bo")
	s.holds(other, ada)
	s.waits(d, bo)
	s.release(other, ada)
	session, waiter := s.known(d, bo)
	s.must(waiter.takeTurn(s.ctx))
	defer waiter.endTurn()

	ctx, cancel := context.WithTimeout(s.ctx, 200*time.Millisecond)
	defer cancel()
	if err := session.listAndDraw(ctx, waiter, time.Now()); !errors.Is(err, context.DeadlineExceeded) || s.hasOffer(d, bo) {
		t.Errorf("got %v, want it to wait for the turn and make no offer", err)
	}
}
