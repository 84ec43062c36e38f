package zookeeper

import (
	"context"
	"errors"

	"github.com/dlock-io/dlock/backends"
)

// entry is what a session knows of one backends.Entry. The session's mutex guards
// the fields that change.
type entry struct {
	given backends.Entry
	id    string // as in names
	queue *queue
	// turn is held from a call's first request to its last reply, even if the
	// caller has left. So no write overtakes an earlier one for the same entry.
	turn   chan struct{}
	calls  int // that have entered and not left
	weight int // not 0 while the entry may be in the store

	place   []*node // its nodes in this session, once it is known to have no others
	since   int64   // the zxid that made them; see also doubtCopies
	holds   bool    // which stays so for as long as they exist, but for a restore
	waiting bool    // a Wait is under way
	offer   offer
}

// enter returns what the session knows of an entry, which it keeps at least until leave.
func (s *session) enter(dir string, given backends.Entry) *entry {
	id := nodeID(given)
	s.mu.Lock()
	defer s.mu.Unlock()
	q := s.queues[dir]
	if q == nil {
		q = &queue{key: given.Key, dir: dir, entries: map[string]*entry{}}
		s.queues[dir] = q
	}
	e := q.entries[id]
	if e == nil {
		e = &entry{given: given, id: id, queue: q, turn: make(chan struct{}, 1)}
		q.entries[id] = e
	}
	e.calls++
	q.idle = false
	return e
}

func (s *session) leave(e *entry) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if e.calls--; e.calls == 0 && e.weight == 0 {
		delete(e.queue.entries, e.id)
	}
}

// takeTurn comes before a call writes. It must be followed by endTurn, unless it fails.
func (e *entry) takeTurn(ctx context.Context) error {
	select {
	case e.turn <- struct{}{}:
		if ctx.Err() == nil { // else a later call may have had its turn
			return nil
		}
		e.endTurn()
	case <-ctx.Done():
	}
	return ctx.Err()
}

func (e *entry) endTurn() { <-e.turn }

func (s *session) placeOf(e *entry) []*node {
	s.mu.Lock()
	defer s.mu.Unlock()
	return e.place
}

// unplace forgets where an entry stood.
func (e *entry) unplace() { e.place, e.holds, e.offer = nil, false, offer{} }

// forget notes that the entry has no nodes in this session.
func (s *session) forget(e *entry) {
	e.unplace()
	s.weight, e.weight = s.weight-e.weight, 0
}

// A session ends in one transaction that names all its nodes. Servers cannot
// read back one above twice jute.maxbuffer, and would go down for good.
const maxWeight = 2_000_000

var errSessionFull = errors.New("one ZooKeeper session can keep no more entries, whose paths may total 2 MB; use shorter keys or a second backend")

// reserve makes room in the session for an entry's nodes.
func (s *session) reserve(e *entry, stems []string) error {
	const perPath = len("/") + sequenceDigits + 4
	weight := 0
	for _, stem := range stems {
		weight += len(e.queue.dir) + len(stem) + perPath
	}
	if s.prefix.Verbatim() {
		weight += len(s.markers()) + markerLength + perPath
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.weight-e.weight+weight > maxWeight {
		return errSessionFull
	}
	s.weight, e.weight = s.weight-e.weight+weight, weight
	return nil
}
