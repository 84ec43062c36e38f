package zookeeper

import (
	"maps"
	"slices"
	"time"

	"github.com/go-zookeeper/zk"
)

// A session that is in a backup can outlive the restore. All that it notices is a
// new connection, so it takes each for a restore. See also session.lowest.

// doubtCopies keeps the copies from advancing by their counts, since a restore
// gives out the same sequence numbers again. It also takes a directory's zxid
// back, perhaps to before the since of a node that is still there.
func (s *session) doubtCopies() {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, q := range s.queues {
		q.born = 0
		for _, e := range q.entries {
			if e.since <= q.asOf { // then every later copy covers it too
				e.since = 0
			}
		}
	}
}

// keepHouse looks for revived nodes before it tidies away the markers that lead to them.
func (s *session) keepHouse() {
	if s.reconnected.Swap(false) && s.catchUp() != nil {
		s.reconnected.Store(true)
		return
	}
	s.tidy()
}

// catchUp removes first, so that no holder yields to a node that is about to go.
func (s *session) catchUp() error {
	if err := except(s.removeRevived(), zk.ErrNoAuth); err != nil {
		return err
	}
	s.mu.Lock()
	queues := slices.Collect(maps.Values(s.queues))
	s.mu.Unlock()
	_, err := collect(s.life, queues, func(q *queue) ([]struct{}, error) {
		return nil, except(s.yieldToRevived(q), zk.ErrNoAuth)
	})
	return err
}

// removeRevived deletes this session's nodes of entries that it has released.
// They would hold their keys for as long as it lives.
func (s *session) removeRevived() error {
	nodes, err := s.allNodes(s.life)
	if err != nil {
		return err
	}
	name := s.name()
	_, err = collect(s.life, nodes, func(n located) ([]struct{}, error) {
		if n.session != name {
			return nil, nil
		}
		return nil, except(s.removeIfReleased(n), zk.ErrNoNode)
	})
	return err
}

func (s *session) removeIfReleased(n located) error {
	data, _, err := s.conn.Get(n.path())
	if err != nil {
		return err
	}
	e := s.enter(n.dir, n.entry(n.key, data))
	defer s.leave(e)
	if err := e.takeTurn(s.life); err != nil {
		return err
	}
	defer e.endTurn()
	s.mu.Lock()
	released := e.id == n.id && e.weight == 0
	s.mu.Unlock()
	if !released {
		return nil
	}
	return s.removeNodes(e.queue, []*node{n.node})
}

// yieldToRevived has Renew report the loss of each holder that is a waiter again,
// since whoever adopts a revived node ahead of it is granted the lock.
func (s *session) yieldToRevived(q *queue) error {
	held := map[string]*entry{} // before the listing, which may predate a later grant
	s.mu.Lock()
	for _, e := range q.entries {
		if e.holds && e.place != nil {
			held[e.place[0].name] = e
		}
	}
	s.mu.Unlock()
	if err := s.list(q, time.Now()); err != nil {
		return err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	// A stray node comes first whenever it was made, so it shows no restore.
	nodes := slices.DeleteFunc(slices.Clone(q.nodes), func(n *node) bool { return n.sequence == unsequenced })
	for _, n := range slices.Backward(nodes) {
		if e := held[n.name]; e != nil {
			if stand(nodes, n).holds {
				break // and so do all ahead of it
			}
			e.unplace()
		}
	}
	return nil
}
