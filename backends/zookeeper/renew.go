package zookeeper

import (
	"errors"
	"slices"
	"time"

	"github.com/go-zookeeper/zk"

	"github.com/dlock-io/dlock/backends"
)

func (s *session) renew(asked []backends.Entry) []backends.Renewal {
	entries, places, writes := make([]*entry, len(asked)), make([][]*node, len(asked)), make([]*write, len(asked))
	for i, given := range asked {
		if dir, err := s.dir(given.Key); err == nil {
			e := s.enter(dir, given)
			defer s.leave(e)
			entries[i], places[i] = e, s.placeOf(e)
		}
	}
	for i, place := range places {
		if place != nil {
			writes[i] = s.submit(&write{ops: entries[i].queue.checks(place)})
		}
	}
	renewals := make([]backends.Renewal, len(asked))
	for i, w := range writes {
		err := zk.ErrNoNode
		if w != nil {
			err = s.await(w)
		}
		if errors.Is(err, zk.ErrNoNode) {
			s.lose(entries[i], places[i])
			renewals[i].Err = backends.ErrLost
			continue
		}
		if err == nil {
			renewals[i].Deadline, err = s.lease.deadline(time.Now())
		}
		renewals[i].Err = explain("renewing", err)
	}
	return renewals
}

// lose notes that a renewal found place gone, unless a call is changing the entry.
func (s *session) lose(e *entry, place []*node) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if place != nil && slices.Equal(e.place, place) && len(e.turn) == 0 {
		s.forget(e)
	}
}
