package zookeeper

import (
	"errors"
	"sync"
	"time"

	"github.com/go-zookeeper/zk"

	"github.com/dlock-io/dlock/backends"
)

const beatsPerLease = 20

// lease knows until when the session surely lasts.
//
// The leader expires sessions, and a write through a follower does not restart
// its timer: it learns who is alive when it polls the follower, each half tick.
// A tick is at most half a timeout, unless minSessionTimeout was lowered. So a
// committed write proves that the leader heard of the requests that were
// answered a quarter of a timeout before it, and of none since.
type lease struct {
	mu      sync.Mutex
	granted time.Duration
	heard   time.Time // the leader's timer began no earlier
	beats   []beat    // since then, oldest first
}

type beat struct{ sent, answered time.Time }

// start notes a handshake, which goes to the leader at once.
func (l *lease) start(sent time.Time, granted time.Duration) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.granted, l.heard, l.beats = granted, sent, nil
}

func (l *lease) beat(b beat) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.beats = append(l.beats[max(len(l.beats)-beatsPerLease, 0):], b)
}

func (l *lease) committed(sent time.Time) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for ; len(l.beats) > 0 && sent.Sub(l.beats[0].answered) >= l.granted/4; l.beats = l.beats[1:] {
		if l.beats[0].sent.After(l.heard) {
			l.heard = l.beats[0].sent
		}
	}
}

// timeout is the one that the server granted, or 0.
func (l *lease) timeout() time.Duration {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.granted
}

var errLeaseUnsure = errors.New("the session may be about to expire")

// deadline fails when too little of the lease is sure to leave time for a
// renewal, as after this process was frozen.
func (l *lease) deadline(now time.Time) (time.Time, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	deadline := backends.Deadline(l.heard, l.granted)
	if deadline.Sub(now) < l.granted/4 {
		return time.Time{}, errLeaseUnsure
	}
	return deadline, nil
}

// beat stands in for the client's pings, which are rare and hidden.
func (s *session) beat() {
	sent := time.Now()
	if _, _, err := s.conn.Exists("/"); except(err, zk.ErrNoAuth) == nil {
		s.lease.beat(beat{sent: sent, answered: time.Now()})
	}
}
