package redis

import (
	"context"
	"hash/maphash"
	"slices"
	"sync"
	"time"

	"github.com/dlock-io/dlock/backends"
)

const (
	// With two lanes, the server works on one batch while we prepare the next.
	lanes    = 2
	maxBatch = 256
	// idleAfter ends an unused lane, since nothing says that a server has stopped being a master.
	idleAfter = 5 * time.Second
	// maxInPerson callers may send their own calls at once. More gain by sharing round trips.
	maxInPerson = 8
)

// lane sends calls in order: whatever gathers during one round trip makes the
// next. go-redis can do that too, but not with a WAIT on the connection that
// made the writes.
type lane struct {
	ready chan struct{}

	mu      sync.Mutex
	calls   []*call
	running bool // it has a goroutine
}

// submit blocks only for a call that is made in person. That saves waking a lane
// and being woken by it, and overtakes nothing while the lanes are empty. go-redis
// cannot cancel such a call, so it gets a short time, and then goes to a lane.
// That time is too short for a WAIT.
func (m *master) submit(c *call) {
	d := m.voter.driver
	if c.inPerson && m.queued.Load() == 0 && !m.awaitsReplicas() && m.inPerson.TryAcquire(1) {
		defer m.inPerson.Release(1)
		ctx, cancel := context.WithTimeout(d.ctx, backends.Linger)
		defer cancel()
		_ = m.send(ctx, []*call{c}, false) // the call has the error too
		return
	}
	c.inPerson = false
	m.queued.Add(1)
	l := &m.lanes[maphash.String(m.seed, c.subject)%lanes]
	l.mu.Lock()
	l.calls = append(l.calls, c)
	running := l.running
	l.running = true
	l.mu.Unlock()
	if !running {
		d.spawn(func() { m.run(d.ctx, l) })
	}
	signal(l.ready)
}

// retire reports whether the lane has no calls. The next one then starts it again.
func (l *lane) retire() bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.running = len(l.calls) > 0
	return !l.running
}

func signal(c chan<- struct{}) {
	select {
	case c <- struct{}{}:
	default:
	}
}

func (m *master) run(ctx context.Context, l *lane) {
	tick := time.NewTicker(idleAfter)
	defer tick.Stop()
	for used := false; ; {
		select {
		case <-ctx.Done():
			return
		case <-tick.C:
			if !used && l.retire() {
				return
			}
			used = false
		case <-l.ready:
			used = true
			m.drain(ctx, l)
		}
	}
}

func (m *master) drain(ctx context.Context, l *lane) {
	l.mu.Lock()
	calls := l.calls
	l.calls = nil
	l.mu.Unlock()
	defer m.queued.Add(-int64(len(calls)))

	var broken error
	for batch := range slices.Chunk(calls, maxBatch) {
		if broken != nil { // a backlog must not wait out one timeout per batch
			m.fail(batch, broken)
		} else {
			broken = m.send(ctx, batch, false)
		}
	}
}
