package zookeeper

import (
	"context"
	"errors"
	"time"

	"github.com/go-zookeeper/zk"

	"github.com/dlock-io/dlock/backends"
)

const (
	// watchDelay is how long a waiter behind an entry of its own session does
	// without watches on the server. On a busy key it must not come to need them:
	// an event overtakes the release's reply, and so costs the waiter its offer.
	watchDelay = 500 * time.Millisecond
	// pollInterval is for a node that we have no right to watch.
	pollInterval = 250 * time.Millisecond
	// anyChild is the name under which the directory itself is watched.
	anyChild = ""
)

// watch is the next change to a node. All who wait for it share it, since the
// client cannot take a watch back.
type watch struct {
	fired chan struct{}
	armed bool      // on the server
	seen  time.Time // when the server told of the change; zero if the copy has it
}

func (q *queue) watch(name string) *watch {
	if q.watches[name] == nil {
		if q.watches == nil {
			q.watches = map[string]*watch{}
		}
		q.watches[name] = &watch{fired: make(chan struct{})}
	}
	return q.watches[name]
}

func (q *queue) fire(name string, w *watch) {
	if w != nil && q.watches[name] == w {
		delete(q.watches, name)
		close(w.fired)
	}
}

// wait lasts through outages, for as long as the session does.
func (s *session) wait(ctx context.Context, dir string, given backends.Entry) error {
	e := s.enter(dir, given)
	defer s.leave(e)
	for {
		changed, blocked := s.awaitChange(ctx, e)
		if !blocked || ctx.Err() != nil {
			return ctx.Err()
		}
		for !changed.IsZero() {
			if s.awaitConnection(ctx) != nil {
				return ctx.Err() // or the entry went with its session
			}
			if err := s.lookAgain(ctx, e, changed); err == nil {
				break
			} else if !errors.Is(explain("", err), backends.ErrUnreachable) {
				return err
			}
		}
	}
}

// lookAgain makes the copy no older than since. Only an exclusive entry may draw
// early: beside any other, a later token could be granted first.
func (s *session) lookAgain(ctx context.Context, e *entry, since time.Time) error {
	if e.given.Limit == 1 {
		return s.listAndDraw(ctx, e, since)
	}
	return s.list(e.queue, since)
}

// awaitChange waits, if the copy shows the entry blocked, for something that
// may change that. If the copy must then be read again, it says since when.
func (s *session) awaitChange(ctx context.Context, e *entry) (changed time.Time, blocked bool) {
	q, connection := e.queue, s.state.Load()
	s.mu.Lock()
	st, known := e.standing()
	if !known || e.holds {
		s.mu.Unlock()
		return time.Time{}, false
	}
	name, obstacle, delay := e.place[0].name, anyChild, time.Duration(0)
	if st.obstacle != nil {
		if obstacle = st.obstacle.name; q.entryOf(st.obstacle) != nil {
			delay = watchDelay
		}
	}
	own, ahead, asOf := q.watch(name), q.watch(obstacle), q.asOf
	e.waiting = true
	s.mu.Unlock()

	defer time.AfterFunc(delay, func() { s.arm(q, obstacle, ahead, asOf) }).Stop()
	defer time.AfterFunc(watchDelay, func() { s.arm(q, name, own, asOf) }).Stop()
	select {
	case <-own.fired:
		changed = own.seen
	case <-ahead.fired:
		changed = ahead.seen
	case <-connection.changed: // a watch that was being set may be lost
		changed = time.Now()
	case <-s.life.Done():
		changed = time.Now()
	case <-ctx.Done():
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	e.waiting = false
	return changed, true
}

// arm sets w on the server, and fires it at the first change after the zxid asOf.
func (s *session) arm(q *queue, name string, w *watch, asOf int64) {
	s.mu.Lock()
	needed := !w.armed && q.watches[name] == w
	w.armed = true
	s.mu.Unlock()
	if !needed {
		return
	}
	var event <-chan zk.Event
	var err error
	if name != anyChild {
		_, _, event, err = s.conn.GetW(q.dir + "/" + name)
	} else if _, dir, changes, err := s.conn.ChildrenW(q.dir); err == nil && dir.Pzxid == asOf {
		event = changes
	}
	if errors.Is(err, zk.ErrNoAuth) {
		s.sleep(pollInterval)
	} else if event != nil {
		select {
		case <-event:
		case <-w.fired:
		case <-s.life.Done():
		}
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if q.watches[name] == w {
		w.seen = time.Now()
		q.fire(name, w)
	}
}
