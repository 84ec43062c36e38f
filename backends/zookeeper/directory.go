package zookeeper

import (
	"errors"
	"slices"
	"time"

	"github.com/go-zookeeper/zk"
)

// prepare makes a key's directory, or reads it, once in each connection, since a
// restore may have taken its marker. With again set, it does so even if it has before.
func (s *session) prepare(q *queue, again bool) error {
	q.requests.Lock()
	defer q.requests.Unlock()
	dialed := s.dialed.Load()
	if q.prepared == dialed && !again {
		return nil
	}
	if err := s.mark(q); err != nil {
		return err
	}
	made, err := s.makeDir(q.dir, zk.FlagContainer)
	if err == nil && (!made || again) {
		err = s.listNow(q)
	}
	q.prepared, q.made = 0, q.made || made
	if err == nil {
		q.prepared = dialed
	}
	return err
}

// list makes the copy no older than since.
func (s *session) list(q *queue, since time.Time) error {
	q.requests.Lock()
	defer q.requests.Unlock()
	if q.listedAt.After(since) {
		return nil
	}
	return s.listNow(q)
}

// listNow needs q.requests.
func (s *session) listNow(q *queue) error {
	asked := time.Now()
	names, dir, err := s.conn.Children(q.dir)
	if errors.Is(err, zk.ErrNoNode) {
		dir = &zk.Stat{}
	} else if err != nil {
		return err
	}
	nodes, err := s.withoutDirectories(q, parseNodes(names))
	if err != nil {
		return err
	}
	q.listedAt = asked
	s.mu.Lock()
	defer s.mu.Unlock()
	q.replace(nodes, dir)
	return nil
}

// withoutDirectories drops the children that hold other verbatim keys, as
// orders/eu does under orders: lasting nodes, not named like a lock.
func (s *session) withoutDirectories(q *queue, nodes []*node) ([]*node, error) {
	var failure error
	nodes = slices.DeleteFunc(nodes, func(n *node) bool {
		if n.sequence != unsequenced || !s.prefix.Verbatim() || failure != nil {
			return false
		}
		_, stat, err := s.conn.Exists(q.path(n))
		failure = except(err, zk.ErrNoAuth)
		return err == nil && stat.EphemeralOwner == 0
	})
	return nodes, failure
}

// idleTime is how long a key without entries is remembered, at least.
const idleTime = time.Second

// tidy forgets idle keys and deletes their directories. The server would too,
// but only 10,000 a minute, and never one that had no child.
func (s *session) tidy() {
	s.acls.Clear()
	var litter []string
	s.mu.Lock()
	for dir, q := range s.queues {
		if len(q.entries) > 0 || !q.idle {
			q.idle = len(q.entries) == 0
			continue
		}
		delete(s.queues, dir)
		if q.marker != "" {
			litter = append(litter, q.marker)
		}
		if len(q.nodes) == 0 && (q.made || q.born != 0 && !s.prefix.Verbatim()) {
			litter = append(litter, dir)
		}
	}
	s.mu.Unlock()
	for _, path := range litter {
		s.submit(&write{ops: []any{deleteOp(path)}}) // it fails if the key is in use again
	}
}
