package redis

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	goredis "github.com/redis/go-redis/v9"
)

const (
	// recountAfter is how long a count of the replicas, or a finder's word that
	// their master still is one, is believed.
	recountAfter = time.Second
	// handover is how long a replica that has left is still waited for. It may
	// be the new master, which the old one takes a moment to learn, and it would
	// lack whatever that one granted meanwhile.
	handover = 5 * time.Second
)

// replicas is what is known of one master's replicas. They go by address, so
// that a new one cannot stand in for one that has taken over.
type replicas struct {
	history  string // changes when the server restarts or takes over
	online   []string
	expected []string  // differs from online during a handover
	left     time.Time // when the handover began

	counted, confirmed time.Time
}

// needed returns how many replicas must acknowledge a write. It fails with
// errReplicas if they are not there.
func (m *master) needed(ctx context.Context) (int, error) {
	if n := m.voter.driver.WaitForReplicas; n != nil {
		return *n, nil
	}
	known, heirs := m.replicas.Load(), m.voter.finder.heirs()
	// An heir that is away can be back at any moment, and must have every write from then on.
	if m.doubted.Swap(false) || len(known.online) < heirs || time.Since(known.counted) > recountAfter {
		var err error
		if known, err = m.recount(ctx, *known, heirs); err != nil {
			return 0, err
		}
		m.replicas.Store(known)
	}
	if lacks(known.online, known.expected) {
		return 0, fmt.Errorf("%w: one has just left the master, and may be taking over", errReplicas)
	}
	return len(known.online), nil
}

// awaitsReplicas reports whether a write needs any, as far as is known without asking.
func (m *master) awaitsReplicas() bool {
	if n := m.voter.driver.WaitForReplicas; n != nil {
		return *n > 0
	}
	return len(m.replicas.Load().expected) > 0
}

// recount fails if the master may have been replaced. While all its heirs follow
// it, none has taken over. Nothing else that a master says shows that it still is one.
func (m *master) recount(ctx context.Context, known replicas, heirs int) (*replicas, error) {
	info, err := readInfo(ctx, m.client, "replication")
	if err != nil {
		return nil, err
	}
	now := time.Now()
	next := known.after(info["master_replid"], info.replicas(), min(handover, m.voter.driver.config.Lease/4), now)
	changed := next.history != known.history || lacks(next.expected, known.expected)
	if changed || len(next.expected) < heirs && now.Sub(known.confirmed) > recountAfter {
		if err := m.voter.finder.confirm(ctx, m.client); err != nil {
			return nil, err
		}
		next.confirmed = now
	}
	return &next, nil
}

// after is what is known after a new count.
func (r replicas) after(history string, online []string, linger time.Duration, now time.Time) replicas {
	if !lacks(r.online, r.expected) {
		r.left = now
	}
	r.online, r.counted = online, now
	if history != r.history || !lacks(online, r.expected) || now.Sub(r.left) >= linger {
		r.history, r.expected = history, online
	}
	return r
}

// lacks reports whether any of wanted is not among addresses. Replicas behind
// one proxy can share an address, and then only their number tells.
func lacks(addresses, wanted []string) bool {
	return len(addresses) < len(wanted) || slices.ContainsFunc(wanted, func(address string) bool { return !slices.Contains(addresses, address) })
}

// info is the fields of an answer to INFO.
type info map[string]string

func readInfo(ctx context.Context, client *goredis.Client, sections ...string) (info, error) {
	text, err := client.Info(ctx, sections...).Result()
	fields := info{}
	for line := range strings.Lines(text) {
		if name, value, found := strings.Cut(strings.TrimSpace(line), ":"); found {
			fields[name] = value
		}
	}
	return fields, err
}

// replicas returns the addresses of those that have finished their first copy.
// WAIT counts no others.
func (i info) replicas() (online []string) {
	for name, value := range i {
		if address, _, found := strings.Cut(value, ",state=online"); found && strings.HasPrefix(name, "slave") {
			online = append(online, address)
		}
	}
	return online
}
