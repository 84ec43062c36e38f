package redis

import (
	"cmp"
	"context"
	"fmt"
	"time"

	"github.com/dlock-io/dlock/backends"
)

// stored is one voter's copy of a record.
type stored struct {
	claim     string
	succeeded bool
	left      int64 // milliseconds
}

func parseRecord(a answer) (stored, bool) {
	items, _ := a.reply.([]any)
	return stored{claim: at[string](items, 0), succeeded: at[int64](items, 1) == 1, left: at[int64](items, 2)}, a.err == nil && len(items) > 0
}

// leading returns the record that most voters have, and how many have it.
func leading(answers []answer) (best stored, copies int) {
	counts, succeeded := map[string]int{}, map[string]bool{}
	for _, a := range answers {
		if s, found := parseRecord(a); found {
			succeeded[s.claim] = succeeded[s.claim] || s.succeeded
			if counts[s.claim]++; counts[s.claim] > copies {
				best, copies = s, counts[s.claim]
			}
		}
	}
	best.succeeded = succeeded[best.claim]
	return best, copies
}

func (d *driver) Record(ctx context.Context, r backends.Record, remember time.Duration) (backends.Record, error) {
	name := d.names.record(r)
	answers := make([]answer, 1)
	if len(d.voters) > 1 {
		answers = d.ask(ctx, recordScript.on(name, name))[0]
		if err := d.quorum(answers); err != nil {
			return backends.Record{}, err
		}
	}
	winner, copies := leading(answers)
	if copies == 0 {
		winner = stored{claim: r.Claim, succeeded: r.Succeeded, left: (remember + time.Millisecond - 1).Milliseconds()}
	}
	if copies <= len(answers)/2 {
		d.propose(ctx, name, winner, answers)
		winner, copies = leading(answers)
	}
	if copies <= len(answers)/2 {
		return backends.Record{}, cmp.Or(d.quorum(answers), fmt.Errorf("%w: the Redlock servers that answer have different records", backends.ErrNoQuorum))
	}
	r.Claim, r.Succeeded = winner.claim, winner.succeeded
	return r, nil
}

// propose goes to one voter after another that has answered and has no record,
// and carries on with whichever record the last one then had. So rivals on
// Redlock meet at the first server, and do not split the vote.
func (d *driver) propose(ctx context.Context, name string, s stored, answers []answer) {
	for i, v := range d.voters {
		if _, has := parseRecord(answers[i]); has || answers[i].err != nil {
			continue
		}
		one, err := v.ask(ctx, recordScript.on(name, name).with(s.claim, s.succeeded, max(s.left, 1)))
		if err != nil {
			answers[i].err = err
			continue
		}
		answers[i] = one[0]
		if now, has := parseRecord(one[0]); has {
			s = now
		}
	}
}

func (d *driver) Settle(ctx context.Context, r backends.Record) error {
	name := d.names.record(r)
	return d.quorum(d.ask(ctx, settleScript.on(name, name).with(r.Claim, r.Succeeded))[0])
}
