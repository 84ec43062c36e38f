package zookeeper

import (
	"slices"

	"github.com/go-zookeeper/zk"
	"golang.org/x/sync/errgroup"

	"github.com/dlock-io/dlock/backends"
)

// standing is where an entry stands in a queue.
type standing struct {
	holds bool
	// ahead is the holders, and then the first waiter.
	ahead []*node
	// obstacle must leave before the entry can hold. If it is nil, any departure may do.
	obstacle *node
}

// stand applies the rule to the entry whose first node is own.
func stand(nodes []*node, own *node) standing {
	var st standing
	var room backends.Room
	full := false
	for i, n := range nodes {
		if n.name == own.name {
			break
		}
		if n.limit == 1 || own.limit == 1 {
			st.obstacle = n
		}
		if i > 0 && n.id != "" && n.id == nodes[i-1].id {
			continue // a twin
		}
		if !full && len(st.ahead) < backends.MaxAhead {
			st.ahead = append(st.ahead, n)
		}
		full = !room.Admit(n.limit)
	}
	st.holds = room.Admit(own.limit)
	return st
}

// standing reads where the entry stands from the copy, if that has its place.
func (e *entry) standing() (st standing, known bool) {
	q := e.queue
	if e.place == nil || q.asOf < e.since || !has(q.nodes, e.place[0]) {
		return standing{}, false
	}
	st = stand(q.nodes, e.place[0])
	e.holds = e.holds || st.holds
	return st, true
}

// describe says whose these nodes are, and leaves out those that are gone.
func (s *session) describe(q *queue, nodes []*node) ([]backends.Entry, error) {
	entries := make([]backends.Entry, len(nodes))
	var reads errgroup.Group
	s.mu.Lock()
	for i, n := range nodes {
		if e := q.entryOf(n); e != nil {
			entries[i] = e.given
		} else if label, ok := q.labels[n.name]; ok {
			entries[i] = label
		} else {
			reads.Go(func() (err error) {
				entries[i], err = s.label(q, n)
				return except(err, zk.ErrNoNode)
			})
		}
	}
	s.mu.Unlock()
	if err := reads.Wait(); err != nil {
		return nil, err
	}
	return slices.DeleteFunc(entries, func(e backends.Entry) bool { return e == backends.Entry{} }), nil
}

func (s *session) label(q *queue, n *node) (backends.Entry, error) {
	data, _, err := s.conn.Get(q.path(n))
	if except(err, zk.ErrNoAuth) != nil {
		return backends.Entry{}, err
	}
	e := n.entry(q.key, data)
	s.mu.Lock()
	defer s.mu.Unlock()
	if has(q.nodes, n) {
		if q.labels == nil {
			q.labels = map[string]backends.Entry{}
		}
		q.labels[n.name] = e
	}
	return e, nil
}
