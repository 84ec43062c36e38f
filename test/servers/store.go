// Package servers runs real store servers on loopback, for tests, benchmarks
// and the demo, and has the means to make them fail.
package servers

import (
	"context"
	"fmt"
	"time"
)

// Store is the running servers of one store. Members count from 0.
type Store interface {
	// Addresses lists the host:port that clients are given.
	Addresses() []string
	// Members is the number of servers that keep data.
	Members() int
	// Kill ends member i without warning.
	Kill(i int)
	// Restart starts member i again, at its old address and with whatever it
	// had saved. It returns once the member accepts connections, which may be
	// before the store has a quorum.
	Restart(ctx context.Context, i int) error
	// Leader waits until a member takes the writes, and returns it.
	Leader(ctx context.Context) (int, error)
	// Wipe makes the store lose all its data, counters included. It returns
	// when the store serves again, with the same addresses and credentials.
	Wipe(ctx context.Context) error
	// Stop ends every server and removes its files.
	Stop()
}

// Poll calls try until it succeeds or ctx ends, and then returns its last error.
func Poll(ctx context.Context, try func() error) error {
	for {
		err := try()
		if err == nil {
			return nil
		}
		select {
		case <-ctx.Done():
			return fmt.Errorf("%w: %w", ctx.Err(), err)
		case <-time.After(20 * time.Millisecond):
		}
	}
}

// ErrorOf drops the result of a call, and keeps its error.
func ErrorOf[T any](_ T, err error) error { return err }
