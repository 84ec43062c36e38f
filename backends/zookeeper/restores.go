package zookeeper

import "github.com/go-zookeeper/zk"

// A session that is in a backup can outlive the restore. All that it notices is a
// new connection, so it takes each for a restore. See also session.lowest.

// doubtCopies keeps the copies from advancing by their counts, since a restore
// gives out the same sequence numbers again.
func (s *session) doubtCopies() {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, q := range s.queues {
		q.born = 0
	}
}

// keepHouse looks for revived nodes before it tidies away the markers that lead to them.
func (s *session) keepHouse() {
	if s.reconnected.Swap(false) && s.removeRevived() != nil {
		s.reconnected.Store(true)
	}
	s.tidy()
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
