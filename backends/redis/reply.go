package redis

import (
	"encoding/json"
	"strings"
	"time"

	"github.com/dlock-io/dlock/backends"
)

// state is where an entry is on one server. The scripts use the same numbers.
type state int64

const (
	gone  state = iota
	taken       // another session has adopted it
	waits
	holds
	unknown // the server did not answer
)

// standing is one voter's word on an entry.
type standing struct {
	state   state
	ticket  int64         // its place among the waiters
	expiry  int64         // on the server's clock
	pause   time.Duration // how long a waiter may go without looking
	adopted bool
	token   int64
	ahead   []any

	replicated bool // replicas had to confirm the answer
}

// at returns item i of a script's reply, or zero if it has none.
func at[T int64 | string | []any](reply any, i int) (item T) {
	if items, _ := reply.([]any); i < len(items) {
		item, _ = items[i].(T)
	}
	return item
}

// poll is the voters' words on one entry, in the voters' order.
type poll []standing

func newPoll(answers []answer) poll {
	p := make(poll, len(answers))
	for i, a := range answers {
		p[i] = standing{
			state: state(at[int64](a.reply, 0)), ticket: at[int64](a.reply, 1), expiry: at[int64](a.reply, 2),
			pause:   time.Duration(at[int64](a.reply, 4)) * time.Millisecond,
			adopted: at[int64](a.reply, 5) == 1, token: at[int64](a.reply, 6), ahead: at[[]any](a.reply, 7),
			replicated: a.replicated,
		}
		if token, alone := a.reply.(int64); alone {
			p[i].state, p[i].token = holds, token
		}
		if a.err != nil {
			p[i].state = unknown
		}
	}
	return p
}

func (s standing) present() bool { return s.state == waits || s.state == holds }
func (s standing) absent() bool  { return s.state == gone || s.state == taken }
func (s standing) holding() bool { return s.state == holds }
func (s standing) waiting() bool { return s.state == waits }

// most reports whether a majority of all voters is so.
func (p poll) most(is func(standing) bool) bool {
	n := 0
	for _, s := range p {
		if is(s) {
			n++
		}
	}
	return n > len(p)/2
}

// parseEntry reads "EXPIRY TICKET LIMIT SESSION JSON", or a script's account of
// an outsider. What it cannot read is an outsider too.
func parseEntry(key backends.Key, value string) backends.Entry {
	parts := strings.SplitN(value, " ", 5)
	switch {
	case len(parts) == 5:
		var e backends.Entry
		if json.Unmarshal([]byte(parts[4]), &e) == nil && e.ID != "" {
			e.Key = key
			return e
		}
	case len(parts) == 2 && parts[0] == "string":
		return backends.Outsider(key, "a SET NX or redsync lock whose value has SHA-1 "+parts[1])
	case len(parts) == 2 && parts[0] == "redisson":
		return backends.Outsider(key, "Redisson client "+parts[1])
	}
	return backends.Outsider(key, "a Redis key or field that dlock did not write")
}
