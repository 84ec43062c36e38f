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
	session, err := d.session()
	s.must(err)
	waiter := session.enter(s.dir(d, e), e)
	defer session.leave(waiter)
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
	d, other := s.open(), s.open()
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
