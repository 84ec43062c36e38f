package client

import (
	"context"
	"time"

	"github.com/dlock-io/dlock/backends"
)

// source is where locks come from.
type source interface {
	// acquire waits for one key. If it fails, it leaves nothing behind.
	acquire(ctx context.Context, r request) (hold, error)
	close() error
}

// request asks a source for one key.
type request struct {
	terms
	key      string
	parent   hold  // the hold to re-enter, if any
	lock     *Lock // to stop when the hold is in danger
	reported string
}

func (r *request) report(why string) {
	if r.onWait != nil && why != r.reported {
		r.reported = why
		r.onWait(r.key, why)
	}
}

// hold is a granted key, which its source renews.
type hold interface {
	token() int64
	// deadline is a time before which nobody else is granted the key. The error
	// is ErrLost if the holder must stop.
	deadline() (time.Time, error)
	// release ends the hold, and with retry clears its once record. The source
	// repeats a release that fails.
	release(retry bool) error
}

// stopTime is when a holder is told to stop, given a lease that ends at
// deadline. Renewal is due with two thirds left, so half a lease of failures
// passes unnoticed.
func stopTime(deadline time.Time, lease time.Duration) time.Time {
	return deadline.Add(-lease / 6)
}

// byEitherClock brings a deadline forward by the time that the machine has since
// spent suspended, which only its wall clock counts.
func byEitherClock(deadline, now time.Time) time.Time {
	return earlier(deadline, now.Add(deadline.Round(0).Sub(now)))
}

// lingering returns a context that ends with base, or backends.Linger after ctx.
func lingering(base, ctx context.Context) (context.Context, func()) {
	call, cancel := context.WithCancel(base)
	stop := context.AfterFunc(ctx, func() { time.AfterFunc(backends.Linger, cancel) })
	return call, func() { stop(); cancel() }
}

// nudge wakes the reader of a channel with room for one, without waiting for it.
func nudge(wake chan<- struct{}) {
	select {
	case wake <- struct{}{}:
	default:
	}
}
