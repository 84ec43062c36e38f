package zookeeper

import (
	"errors"
	"testing"
	"time"

	"github.com/dlock-io/dlock/backends"
)

func TestTheDeadlineRestsOnWhatTheLeaderHasHeard(t *testing.T) {
	const timeout = 40 * time.Second
	start := time.Now()
	second := func(n int) time.Time { return start.Add(time.Duration(n) * time.Second) }
	var l lease
	expect := func(why string, now, heard int) {
		t.Helper()
		if got, err := l.deadline(second(now)); err != nil || !got.Equal(backends.Deadline(second(heard), timeout)) {
			t.Errorf("%s: the deadline is at %v (%v), want a lease from second %d", why, got.Sub(start), err, heard)
		}
	}
	l.start(second(0), timeout)
	for n := 2; n <= 20; n += 2 {
		l.beat(beat{sent: second(n), answered: second(n + 1)})
	}
	expect("reads alone prove nothing", 21, 0)
	l.committed(second(21))
	expect("a write vouches for beats a quarter of a timeout old", 21, 10)

	l.beat(beat{sent: second(55), answered: second(55)})
	l.committed(second(55))
	if _, err := l.deadline(second(55)); !errors.Is(err, errLeaseUnsure) {
		t.Errorf("just after a freeze: %v, want no deadline", err)
	}
	l.start(second(56), timeout)
	expect("a handshake reaches the leader", 56, 56)
}
