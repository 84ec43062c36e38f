package zookeeper

import (
	"context"
	"errors"
	"time"

	"github.com/go-zookeeper/zk"

	"github.com/dlock-io/dlock/backends"
)

func (s *session) release(ctx context.Context, dir string, given backends.Entry) error {
	e := s.enter(dir, given)
	defer s.leave(e)
	if err := e.takeTurn(ctx); err != nil {
		return err
	}
	defer e.endTurn()
	err := zk.ErrNoNode
	if place := s.placeOf(e); place != nil {
		err = s.handOff(e.queue, place)
	}
	for errors.Is(err, zk.ErrNoNode) {
		err = s.findAndRemove(e)
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	e.offer = offer{}
	if err == nil {
		s.forget(e)
	}
	return err
}

// findAndRemove removes an entry that another session has, or whose reply was lost.
func (s *session) findAndRemove(e *entry) error {
	if err := s.barrier(); err != nil {
		return err
	}
	if err := s.list(e.queue, time.Now()); err != nil {
		return err
	}
	s.mu.Lock()
	nodes := e.queue.nodesOf(e.id)
	s.mu.Unlock()
	if len(nodes) == 0 {
		return nil
	}
	return s.removeNodes(e.queue, nodes)
}

func (s *session) removeNodes(q *queue, nodes []*node) error {
	return s.await(s.submit(&write{ops: q.deletes(nodes), applied: func([]zk.MultiResponse) {
		s.mu.Lock()
		defer s.mu.Unlock()
		q.remove(nodes)
	}}))
}
