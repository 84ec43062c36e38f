package zookeeper

import (
	"context"
	"errors"
	"net"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/dlock-io/dlock/backends"
	"github.com/dlock-io/dlock/backends/drivertest"
)

// meter counts a driver's requests, but for the short ones that keep its session alive.
type meter struct {
	net.Conn
	requests *atomic.Int64
}

func (m meter) Write(p []byte) (int, error) {
	if len(p) > 20 {
		m.requests.Add(1)
	}
	return m.Conn.Write(p)
}

// metered returns a driver, and a function that fails the test if work makes too many requests.
func (s *scene) metered(changes ...func(*backends.Config)) (*driver, func(what string, most int64, work func())) {
	d := s.open(changes...)
	var requests atomic.Int64
	d.dial = func(ctx context.Context, network, address string) (net.Conn, error) {
		conn, err := new(net.Dialer).DialContext(ctx, network, address)
		return meter{conn, &requests}, err
	}
	return d, func(what string, most int64, work func()) {
		s.Helper()
		before := requests.Load()
		work()
		if made := requests.Load() - before; made > most {
			s.Errorf("%s took %d requests, want at most %d", what, made, most)
		}
	}
}

func TestRequestsGrowNoFasterThanTheWork(t *testing.T) {
	s := parallelScene(t)
	d, counted := s.metered()
	keep := drivertest.NewEntry("orders", "keeps the key known", backends.Unlimited)
	s.holds(d, keep)

	readers := make([]backends.Entry, 500)
	n := int64(len(readers))
	counted("readers on one key", n, func() {
		for i := range readers {
			readers[i] = drivertest.NewEntry("orders", "reader", backends.Unlimited)
			s.holds(d, readers[i])
		}
	})
	counted("renewing", n/2, func() {
		for _, renewal := range d.Renew(s.ctx, readers) {
			s.must(renewal.Err)
		}
	})
	d, counted = s.metered()
	counted("adopting", n+10, func() {
		for _, e := range readers {
			s.holds(d, e)
		}
	})
	counted("releasing", n, func() {
		for _, e := range readers {
			s.release(d, e)
		}
	})
	counted("a new key", 3, func() { s.holds(d, drivertest.NewEntry("new", "ada", 1)) })
}

func TestAKeyDrainsBeforeItsSequenceNumbersOverflow(t *testing.T) {
	s := parallelScene(t)
	d, ada, late := s.open(), exclusive("ada"), exclusive("late")
	d.maxSequence = 2
	first := s.holds(d, ada)
	for range 2 {
		e := exclusive("waiter")
		s.waits(d, e)
		s.release(d, e)
	}
	if _, err := d.Acquire(s.ctx, late, 0); !errors.Is(err, errDraining) {
		t.Fatalf("past the last sequence number: %v, want %v", err, errDraining)
	}
	s.renewal(d, ada, nil)
	s.release(d, ada)
	s.rises(first, s.holds(d, late))
	s.waits(d, exclusive("next"))
}

func TestAFullSessionRefusesMoreAndTheServerSurvivesItsEnd(t *testing.T) {
	s := newScene(t, shared)
	d, name := s.connected(), strings.Repeat("🔒", 253)
	var held []backends.Entry
	for {
		e := drivertest.NewEntry(name, "reader", backends.Unlimited)
		if _, err := d.Acquire(s.ctx, e, 0); errors.Is(err, errSessionFull) {
			s.release(d, held[0])
			s.holds(d, e)
			break
		} else if s.must(err); len(held) > maxWeight/len(name) {
			t.Fatalf("the session took %d entries", len(held))
		}
		held = append(held, e)
	}
	session, err := d.session()
	s.must(err)
	session.conn.Close() // the same transaction as an expiry
	s.must(d.Close())
	writer := drivertest.NewEntry(name, "writer", 1)
	d = s.open()
	s.acquire(d, writer)
	s.wakes(d, writer)

	// It must read that transaction back, and a restart loses no session.
	s.must(s.store.Restart(s.ctx, 0))
	s.renewal(d, writer, nil)
}

func TestAnEntryPastTheSizeLimitIsRefused(t *testing.T) {
	s := parallelScene(t)
	if _, err := s.connected().Acquire(s.ctx, exclusive(strings.Repeat("x", maxData)), 0); !errors.Is(err, backends.ErrUnsupported) {
		t.Errorf("got %v, want ErrUnsupported", err)
	}
}
