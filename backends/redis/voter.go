package redis

import (
	"context"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	goredis "github.com/redis/go-redis/v9"
)

// redirects bounds how often a call follows a slot that is moving.
const redirects = 6

// voter has one master for each key: a server, the master that the sentinels
// name, or a Cluster.
type voter struct {
	driver *driver
	index  int
	name   string
	finder finder
	found  atomic.Bool // the finder no longer blocks
	late   atomic.Bool

	mu      sync.Mutex
	masters map[string]*master // by address
}

// call is a request on its way to one voter.
type call struct {
	request
	ctx        context.Context // once it ends, the request need not be sent
	index      int
	done       chan<- answer // has room for the answer; nil if nobody waits
	inPerson   bool          // its caller may send it
	replicated bool          // it was sent with a WAIT
	redirects  int
}

func newVoter(d *driver, index int, hosts []string, f finder) *voter {
	v := &voter{driver: d, index: index, name: strings.Join(hosts, ","), finder: f, masters: map[string]*master{}}
	_, fixed := f.(server)
	v.found.Store(fixed)
	return v
}

// submit passes the call to its key's master. Only one that is in person can block.
func (v *voter) submit(c *call) {
	if v.found.Load() {
		v.route(c)
	} else {
		c.inPerson = false
		v.driver.spawn(func() { v.route(c) })
	}
}

func (v *voter) route(c *call) {
	client, err := v.finder.master(c.ctx, c.key)
	if err != nil {
		v.finish(c, nil, err)
		return
	}
	v.found.Store(true)
	v.master(client).submit(c)
}

func (v *voter) master(client *goredis.Client) *master {
	v.mu.Lock()
	defer v.mu.Unlock()
	address := client.Options().Addr
	if m := v.masters[address]; m == nil || m.client != client {
		v.masters[address] = newMaster(v, client)
	}
	return v.masters[address]
}

func (v *voter) finish(c *call, reply any, err error) {
	inPerson := c.inPerson
	c.inPerson = false
	switch {
	case err == nil:
		v.late.Store(false)
	case c.ctx.Err() != nil:
		err = c.ctx.Err() // a call made in person outlasts its context
	default:
		v.finder.doubt()
		if inPerson && unanswered(err) {
			v.submit(c)
			return
		}
		if v.driver.Topology == Cluster && hasCode(err, "MOVED", "ASK", "TRYAGAIN") && c.redirects < redirects {
			c.redirects++
			time.AfterFunc(10*time.Millisecond<<c.redirects, func() { v.submit(c) })
			return
		}
	}
	if c.done != nil {
		c.done <- answer{voter: v.index, request: c.index, reply: reply, err: err, replicated: c.replicated}
	}
}

// tell sends a request whose answer does not matter.
func (v *voter) tell(r request) { v.submit(&call{request: r, ctx: v.driver.ctx}) }

// ask puts requests to this voter alone.
func (v *voter) ask(ctx context.Context, requests ...request) ([]answer, error) {
	done := make(chan answer, len(requests))
	for i, r := range requests {
		v.submit(&call{request: r, ctx: ctx, index: i, done: done})
	}
	answers := make([]answer, len(requests))
	for range requests {
		select {
		case a := <-done:
			answers[a.request] = a
		case <-ctx.Done():
			return nil, ctx.Err()
		case <-v.driver.ctx.Done():
			return nil, errClosed
		}
	}
	return answers, nil
}
