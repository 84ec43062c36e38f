package redis

import (
	"context"
	"errors"
	"fmt"
	"testing"
	"time"

	"github.com/dlock-io/dlock/backends"
	"github.com/dlock-io/dlock/test/servers"
)

func TestCancellingEndsACallToASilentServer(t *testing.T) {
	t.Parallel()
	s := start(t, servers.RedisOptions{})
	d := s.open(forever)
	s.must(s.Process(0).Pause())
	ctx, cancel := context.WithCancel(s.ctx)
	time.AfterFunc(50*time.Millisecond, cancel)
	if _, err := d.Acquire(ctx, exclusive("orders", "ada"), 0); !errors.Is(err, context.Canceled) {
		t.Errorf("Acquire: %v, want the context's error", err)
	}
}

func TestACallMadeInPersonOutlastsAStall(t *testing.T) {
	t.Parallel()
	s := start(t, servers.RedisOptions{})
	d, ada := s.open(forever), exclusive("orders", "ada")
	s.must(servers.ErrorOf(d.Check(s.ctx)))
	s.must(s.Client(0).ClientPause(s.ctx, backends.Linger+time.Second/2).Err())

	if result, err := d.Acquire(s.ctx, ada, 0); err != nil || !result.Granted() {
		t.Fatalf("Acquire: %+v, %v, want a grant", result, err)
	}
	s.must(d.Release(s.ctx, ada))
	s.holds(d, exclusive("orders", "bo"))
}

func TestALoneCallNamesAMissingReplicaWithinItsTimeout(t *testing.T) {
	t.Parallel()
	s := start(t, servers.RedisOptions{})
	s.options.WaitForReplicas = new(1)
	s.eventually("the cause", func(context.Context) error {
		ctx, cancel := context.WithTimeout(s.ctx, backends.CallTimeout(longLease))
		defer cancel()
		_, err := s.open(longLease).Acquire(ctx, exclusive(unique(), "bo"), 0)
		return errorIf(!errors.Is(err, backends.ErrNoQuorum), fmt.Sprint(err))
	})
}

func TestACallDoesNotOvertakeThoseInTheLanes(t *testing.T) {
	t.Parallel()
	s := start(t, servers.RedisOptions{})
	d, ada := s.open(forever).(*driver), exclusive("orders", "ada")
	v := d.voters[0]
	m := v.master(v.finder.(server).Client)
	for i := range m.lanes {
		m.lanes[i].running = true // so that none starts
	}
	abandoned, err := d.joining(ada, 0)
	s.must(err)
	v.tell(abandoned)

	ctx, cancel := context.WithCancel(s.ctx)
	defer time.AfterFunc(time.Second, cancel).Stop()
	if err := d.Release(ctx, ada); !errors.Is(err, context.Canceled) {
		t.Errorf("Release: %v, want it to wait for the acquire", err)
	}
}

// A call made in person would outlast it.
func TestACallWithANearDeadlineGoesToALane(t *testing.T) {
	t.Parallel()
	s := start(t, servers.RedisOptions{})
	d := s.open(forever).(*driver)
	v := d.voters[0]
	m := v.master(v.finder.(server).Client)
	s.must(s.Process(0).Pause())

	s.eventually("a call in a lane", func(context.Context) error {
		ctx, cancel := context.WithTimeout(s.ctx, 100*time.Millisecond)
		defer cancel()
		_ = d.Release(ctx, exclusive("orders", "ada")) // the server is silent
		return errorIf(m.queued.Load() == 0, "the lanes are empty")
	})
}
