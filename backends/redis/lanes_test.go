package redis

import (
	"context"
	"errors"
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
