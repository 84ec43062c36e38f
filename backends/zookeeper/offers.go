package zookeeper

import (
	"context"
	"slices"
	"time"

	"github.com/go-zookeeper/zk"
)

// offer is a draw that was made for an exclusive waiter once it held, in a
// transaction that checked its place. It saves the next Acquire a write.
type offer struct {
	draw *zk.Stat
	at   time.Time
}

// offerLife is how long an offer stands in for a fresh look at the store.
const offerLife = 50 * time.Millisecond

// takeOffer returns the token of the entry's offer, once, or else 0.
func (s *session) takeOffer(e *entry, floor int64) int64 {
	s.mu.Lock()
	defer s.mu.Unlock()
	offered := e.offer
	e.offer = offer{}
	if offered.draw == nil || time.Since(offered.at) > offerLife {
		return 0
	}
	return s.token(offered.draw, floor)
}

// handOff is removeNodes. If that admits an heir, the same transaction draws
// its token, which saves a round trip. It then also fails with ErrNoNode if the
// heir or the counter is gone, so it is not for repeating.
func (s *session) handOff(q *queue, nodes []*node) error {
	s.mu.Lock()
	heir := q.heir(nodes)
	if heir == nil {
		s.mu.Unlock()
		return s.removeNodes(q, nodes)
	}
	place := heir.place
	s.mu.Unlock()
	ops := slices.Concat(q.deletes(nodes), q.checks(place), []any{s.drawOp()})
	return s.await(s.submit(&write{ops: ops, applied: func(results []zk.MultiResponse) {
		s.mu.Lock()
		defer s.mu.Unlock()
		q.remove(nodes)
		if heir.waiting && slices.Equal(heir.place, place) {
			now := time.Now()
			heir.holds, heir.offer = true, offer{draw: results[len(results)-1].Stat, at: now}
			s.handedOff.Store(&now)
		}
	}}))
}

// heir is the exclusive entry of this session that waits behind these nodes and no others.
func (q *queue) heir(nodes []*node) *entry {
	for _, n := range q.nodes {
		if has(nodes, n) {
			continue
		}
		if e := q.entryOf(n); e != nil && e.waiting && n.limit == 1 && q.asOf >= e.since {
			return e
		}
		break
	}
	return nil
}

// listAndDraw is list for an exclusive waiter that may now hold. It draws beside
// the listing, and keeps the draw as an offer if the entry turns out to have held
// by then. The turn keeps an Acquire from drawing a later token meanwhile.
func (s *session) listAndDraw(ctx context.Context, e *entry, since time.Time) error {
	if err := e.takeTurn(ctx); err != nil {
		return err
	}
	defer e.endTurn()
	s.mu.Lock()
	q, place, removals := e.queue, e.place, e.queue.removals
	s.mu.Unlock()
	sent, w := time.Now(), s.submit(&write{ops: append(q.checks(place), s.drawOp())})
	err := s.list(q, since)
	if s.await(w) != nil {
		return err // Acquire will find what the write missed
	}
	draw := w.results[len(w.results)-1].Stat
	s.mu.Lock()
	defer s.mu.Unlock()
	if st, _ := e.standing(); st.holds && q.precedes(draw, removals) {
		e.offer = offer{draw: draw, at: sent}
	}
	return err
}
