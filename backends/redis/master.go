package redis

import (
	"context"
	"errors"
	"fmt"
	"hash/maphash"
	"slices"
	"sync/atomic"

	goredis "github.com/redis/go-redis/v9"
	"golang.org/x/sync/semaphore"
)

// master sends batches of calls to one server.
type master struct {
	voter    *voter
	client   *goredis.Client
	replicas atomic.Pointer[replicas]
	doubted  atomic.Bool // the next write must count them again
	seed     maphash.Seed
	lanes    [lanes]lane
	queued   atomic.Int64 // calls that the lanes have yet to finish
	inPerson *semaphore.Weighted
}

func newMaster(v *voter, client *goredis.Client) *master {
	m := &master{voter: v, client: client, seed: maphash.MakeSeed(), inPerson: semaphore.NewWeighted(maxInPerson)}
	m.replicas.Store(&replicas{})
	for i := range m.lanes {
		m.lanes[i].ready = make(chan struct{}, 1)
	}
	return m
}

func (m *master) fail(batch []*call, err error) {
	for _, c := range batch {
		m.voter.finish(c, nil, err)
	}
}

// send finishes every call of the batch. It returns an error if the server did
// not answer.
func (m *master) send(ctx context.Context, batch []*call, spell bool) error {
	var (
		needed    int
		shortfall error
	)
	if slices.ContainsFunc(batch, func(c *call) bool { return c.script.reach == durable }) {
		if needed, shortfall = m.needed(ctx); shortfall != nil && !errors.Is(shortfall, errReplicas) {
			m.fail(batch, shortfall)
			return shortfall
		}
	}
	batch = slices.DeleteFunc(batch, func(c *call) bool { return c.ctx.Err() != nil })

	pipe := m.client.Pipeline()
	commands := make([]*goredis.Cmd, len(batch))
	for i, c := range batch {
		command := c.command
		if spell {
			command = c.spelled()
		}
		commands[i], c.replicated = pipe.Do(ctx, command...), needed > 0
	}
	var wait *goredis.Cmd
	if needed > 0 {
		wait = pipe.Do(ctx, "wait", needed, m.voter.driver.timeout().Milliseconds()/2)
	}
	_, err := pipe.Exec(ctx)
	if wait != nil {
		if shortfall = acknowledged(wait, needed); shortfall != nil {
			m.doubted.Store(true)
		}
	}

	var again []*call
	for i, c := range batch {
		reply, failure := commands[i].Result()
		switch {
		case hasCode(failure, "NOSCRIPT") && !spell || slices.ContainsFunc(again, func(o *call) bool { return o.subject == c.subject }):
			again = append(again, c)
		case failure == nil && reply == nil: // it was never sent
			m.voter.finish(c, nil, err)
		case failure == nil && c.script.reach == durable:
			m.voter.finish(c, reply, shortfall)
		default:
			m.voter.finish(c, reply, failure)
		}
	}
	if len(again) > 0 {
		return m.send(ctx, again, true)
	}
	if unanswered(err) {
		m.doubted.Store(true)
		return err
	}
	return nil
}

func unanswered(err error) bool {
	if err == nil {
		return false
	}
	var refusal goredis.Error
	return !errors.As(err, &refusal)
}

func acknowledged(wait *goredis.Cmd, needed int) error {
	n, err := wait.Int()
	if err == nil && n < needed {
		return fmt.Errorf("%w: %d of %d have the write; repair the others, or lower waitForReplicas", errReplicas, n, needed)
	}
	return err
}
