package redis

import (
	"context"
	"fmt"
	"time"

	"github.com/dlock-io/dlock/backends"
)

// member is a Redlock server's answer to member.lua.
type member struct {
	run     string
	blank   bool
	out     time.Duration // how long until it may vote
	horizon time.Duration // how long the votes that it knows of may last
}

func parseMember(reply any) member {
	items, _ := reply.([]any)
	return member{
		run: at[string](reply, 0), blank: len(items) < 3,
		out:     time.Duration(at[int64](reply, 1)) * time.Millisecond,
		horizon: time.Duration(at[int64](reply, 2)) * time.Millisecond,
	}
}

// admit keeps each server that has lost its data out of the vote, until the
// votes that it may have given have run out. A set in which every server is
// blank is new, and starts at once. It returns an answer for each server, which
// is an error unless the server may vote.
func (d *driver) admit(ctx context.Context) ([]answer, error) {
	select {
	case d.admitting <- struct{}{}:
		defer func() { <-d.admitting }()
	case <-ctx.Done():
		return nil, d.explain(ctx.Err())
	}
	mark := func(args ...any) ([]answer, error) {
		answers := d.ask(ctx, memberScript.on("", d.names.member()).with(args...))[0]
		return answers, d.independent(answers) // in every round, since one of the two may be late in another
	}
	answers, err := mark()
	if err != nil {
		return nil, err
	}

	var horizon time.Duration
	founding, anyBlank := true, false
	for _, a := range answers {
		if a.err != nil {
			founding = false
			continue
		}
		m := parseMember(a.reply)
		horizon, anyBlank = max(horizon, m.horizon), anyBlank || m.blank
		founding = founding && (m.blank || m.out > 0) && m.horizon <= 0
	}

	switch {
	case founding:
		answers, err = mark(0, 0, true)
	case anyBlank:
		answers, err = mark(max(horizon, d.config.Lease).Milliseconds(), horizon.Milliseconds(), false)
	}
	if err != nil {
		return nil, err
	}
	for i, a := range answers {
		if m := parseMember(a.reply); a.err == nil && (m.blank || m.out > 0) {
			answers[i].err = errOut
		}
	}
	return answers, d.quorum(answers)
}

// independent refuses two addresses at which one server has answered.
func (d *driver) independent(answers []answer) error {
	names := map[string]string{}
	for i, a := range answers {
		run := parseMember(a.reply).run
		if twin, found := names[run]; found && run != "" {
			return fmt.Errorf("%w: Redlock needs independent servers, but %s and %s are the same one", backends.ErrConfig, twin, d.voters[i].name)
		}
		names[run] = d.voters[i].name
	}
	return nil
}
