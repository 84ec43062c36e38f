package redis

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"time"

	"github.com/dlock-io/dlock/backends"
)

// about makes a request for one of the scripts that share queue.lua.
func (d *driver) about(e backends.Entry, s *script, args ...any) (request, error) {
	lock, err := d.config.Prefix.Name(e.Key)
	if err != nil {
		return request{}, err
	}
	return s.on(e.ID, d.names.keys(lock)...).with(fieldPrefix+e.ID, d.session, d.names.channel(lock)).with(args...), nil
}

// joining makes a request for acquire.lua. A ticket is for Redlock.
func (d *driver) joining(e backends.Entry, floor int64, ticket ...any) (request, error) {
	body, err := json.Marshal(e)
	if err != nil {
		return request{}, err
	}
	r, err := d.about(e, acquireScript, d.config.Lease.Milliseconds(), e.Limit, body, floor)
	return r.with(ticket...), err
}

func (d *driver) deadline(sent time.Time) time.Time {
	return backends.Deadline(sent, d.config.Lease.Truncate(time.Millisecond))
}

func (d *driver) Acquire(ctx context.Context, e backends.Entry, floor int64) (backends.Result, error) {
	switch {
	case e.Limit < 0:
		return backends.Result{}, fmt.Errorf("%w: its limit is negative", backends.ErrUnsupported)
	case d.Topology == Redlock && e.Limit != 1:
		// Three claims under a limit of two can each win two servers of three.
		return backends.Result{}, fmt.Errorf("%w: Redlock takes exclusive locks only, since a majority cannot bound several holders", backends.ErrUnsupported)
	}
	place := d.places.take(e.ID)
	if token, sent := place.begin(d.config.Lease); token > max(floor, 0) {
		place.granted.Store(true)
		return backends.Result{Token: token, Deadline: d.deadline(sent), Adopted: true}, nil
	}

	sent := time.Now()
	vote := d.join
	if d.Topology == Redlock {
		vote = d.elect
	}
	s, err := vote(ctx, e, floor)
	if err != nil {
		return backends.Result{}, err
	}
	place.granted.Store(s.token != 0)
	if s.token == 0 {
		place.waiting.Store(&waiting{standing: s, sent: sent})
	}
	result := backends.Result{Token: s.token, Deadline: d.deadline(sent), Adopted: s.adopted}
	for i := range s.ahead {
		result.Ahead = append(result.Ahead, parseEntry(e.Key, at[string](s.ahead, i)))
	}
	return result, nil
}

// join is Acquire where one voter decides.
func (d *driver) join(ctx context.Context, e backends.Entry, floor int64) (standing, error) {
	r, err := d.joining(e, floor)
	if err != nil {
		return standing{}, err
	}
	answers := d.ask(ctx, r)[0]
	return newPoll(answers)[0], d.quorum(answers)
}

func (d *driver) Renew(ctx context.Context, entries []backends.Entry) []backends.Renewal {
	renewals, granted := make([]backends.Renewal, len(entries)), make([]bool, len(entries))
	var (
		requests []request
		asked    []int
		gaps     []gap
	)
	for i, e := range entries {
		d.places.with(e.ID, func(p *place) { granted[i] = p.granted.Load() }) // before the request, which a grant may overtake
		r, err := d.about(e, renewScript, d.config.Lease.Milliseconds())
		if renewals[i].Err = err; err == nil {
			requests, asked = append(requests, r), append(asked, i)
		}
	}
	sent := time.Now()
	for i, answers := range d.ask(ctx, requests...) {
		e, renewal, p := entries[asked[i]], &renewals[asked[i]], newPoll(answers)
		kept, lost := standing.present, standing.absent
		// A holder is among the waiters on a server that is behind, and that keeps nobody out.
		if granted[asked[i]] || slices.ContainsFunc(p, standing.confirmed) {
			kept, lost = standing.holding, func(s standing) bool { return s.absent() || s.waiting() }
		}
		switch {
		case p.most(kept):
			renewal.Deadline, gaps = d.deadline(sent), append(gaps, p.gaps(e)...)
		case p.most(lost):
			renewal.Err = backends.ErrLost
			d.places.leave(e.ID)
		default:
			renewal.Err = d.failure(answers)
		}
	}
	if len(gaps) > 0 {
		d.spawn(func() { d.fill(gaps) })
	}
	return renewals
}

func (d *driver) Release(ctx context.Context, e backends.Entry) error {
	d.places.leave(e.ID)
	r, err := d.about(e, releaseScript)
	if err != nil {
		return nil // a key that has no name has no entries
	}
	return d.quorum(d.ask(ctx, r)[0])
}
