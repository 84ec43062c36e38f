package zookeeper

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/dlock-io/dlock/backends"
	"github.com/dlock-io/dlock/backends/drivertest"
	"github.com/dlock-io/dlock/test/servers"
)

func TestEnsemble(t *testing.T) {
	store := start(t, servers.ZooKeeperOptions{Members: 3})
	t.Run("Conformance", func(t *testing.T) { drivertest.Run(t, harness(store)) })
	t.Run("AFrozenFollowersClientKeepsItsLockUntilTheDeadline", func(t *testing.T) { frozenFollower(newScene(t, store)) })
	t.Run("KillingTheLeaderChangesNoHolderOrOrder", func(t *testing.T) { killedLeader(newScene(t, store)) })
	t.Run("WithoutAQuorumNothingIsGrantedOrLost", func(t *testing.T) { lostQuorum(newScene(t, store)) })
}

func (s *scene) leader() int {
	leader, err := s.store.Leader(s.ctx)
	s.must(err)
	return leader
}

// The follower passes on a renewal, and then nothing, so the leader never hears
// that the session was alive at that moment.
func frozenFollower(s *scene) {
	leader := s.leader()
	follower := (leader + 1) % 3
	cutOff, other := s.open(at(s.store.Addresses()[follower]), leased(shortLease)), s.open(at(s.store.Addresses()[leader]))
	ada, bo := exclusive("ada"), exclusive("bo")
	held := s.holds(cutOff, ada)
	var deadline time.Time
	s.eventually("a later deadline", func(ctx context.Context) error {
		renewal := cutOff.Renew(ctx, []backends.Entry{ada})[0]
		if errors.Is(renewal.Err, backends.ErrLost) && time.Now().After(held.Deadline) {
			held = s.holds(cutOff, ada) // a stall has used up the lease
		}
		if deadline = renewal.Deadline; renewal.Err == nil && !deadline.After(held.Deadline) {
			return errors.New("it has not moved")
		}
		return renewal.Err
	})
	s.must(s.store.Process(follower).Pause())
	defer func() { s.must(s.store.Process(follower).Resume()) }()
	s.acquire(other, bo)
	s.rises(held, s.wakes(other, bo))
	if early := time.Until(deadline); early > 0 {
		s.Errorf("the lock moved on %v before its deadline", early)
	}
}

func killedLeader(s *scene) {
	var drivers []*driver
	var queue []backends.Entry
	for i := range 4 {
		drivers, queue = append(drivers, s.open()), append(queue, exclusive(fmt.Sprint("claim ", i)))
		s.acquire(drivers[i], queue[i])
	}
	last := s.holds(drivers[0], queue[0])
	woken := make(chan error, 1)
	go func() { woken <- drivers[1].Wait(s.ctx, queue[1]) }()

	// Meanwhile another key changes hands all the time.
	var turns, enough atomic.Int64
	enough.Store(1 << 60)
	guard := drivertest.Guard{Limit: 1}
	var workers errgroup.Group
	for i := range 8 {
		workers.Go(func() error {
			for d := drivers[i%len(drivers)]; turns.Add(1) < enough.Load(); {
				e := drivertest.NewEntry("busy", "worker", 1)
				var result backends.Result
				if err := servers.Poll(s.ctx, func() (err error) {
					result, err = drivertest.Await(s.ctx, d, e, 0)
					return err
				}); err != nil {
					return err
				}
				if err := errors.Join(guard.Use(result.Token, time.Millisecond), servers.Poll(s.ctx, func() error { return d.Release(s.ctx, e) })); err != nil {
					return err
				}
			}
			return nil
		})
	}
	s.must(servers.Poll(s.ctx, func() error {
		if turns.Load() < 30 {
			return errors.New("the workers have not begun")
		}
		return nil
	}))
	leader := s.leader()
	s.store.Kill(leader)
	enough.Store(turns.Load() + 50)
	s.must(workers.Wait())

	for i, e := range queue {
		s.renewal(drivers[i], e, nil)
	}
	s.holds(drivers[0], queue[0])
	s.release(drivers[0], queue[0])
	s.must(<-woken)
	for i := 1; i < len(queue); i++ {
		for later := i + 1; later < len(queue); later++ {
			s.waits(drivers[later], queue[later])
		}
		next := s.wakes(drivers[i], queue[i])
		s.rises(last, next)
		s.release(drivers[i], queue[i])
		last = next
	}
	s.must(s.store.Restart(s.ctx, leader))
}

func lostQuorum(s *scene) {
	d, ada, bo := s.open(), exclusive("ada"), drivertest.NewEntry("free", "bo", 1)
	s.holds(d, ada)
	// The leader stays: it has all the data, and steps down.
	leader := s.leader()
	first, second := (leader+1)%3, (leader+2)%3
	s.store.Kill(first)
	s.store.Kill(second)
	s.check(d, backends.ErrNoQuorum, "majority")
	s.check(s.open(), backends.ErrNoQuorum, "majority")
	if result, err := d.Acquire(s.ctx, bo, 0); err == nil {
		s.Errorf("acquiring without a quorum gave %+v", result)
	}
	if err := d.Renew(s.ctx, []backends.Entry{ada})[0].Err; err == nil || errors.Is(err, backends.ErrLost) {
		s.Errorf("renewing without a quorum: %v, want an unknown outcome", err)
	}
	s.must(s.store.Restart(s.ctx, first))
	s.renewal(d, ada, nil)
	s.holds(d, bo)
}
