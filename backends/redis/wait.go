package redis

import (
	"context"
	"slices"
	"time"

	goredis "github.com/redis/go-redis/v9"

	"github.com/dlock-io/dlock/backends"
)

// The scripts use the same two.
const (
	fieldPrefix   = "dlock:" // and an entry's ID
	channelPrefix = "dlock:" // and a session
)

// Wait is woken by the script that admits the entry. It also looks for itself,
// since expiry and outsiders are silent, and a message can be lost.
func (d *driver) Wait(ctx context.Context, e backends.Entry) error {
	d.listening.Do(func() {
		for _, v := range d.voters {
			d.spawn(func() { d.listen(v) })
		}
	})
	var (
		woken <-chan struct{}
		pause time.Duration
	)
	d.places.with(e.ID, func(p *place) {
		woken = p.woken
		if w := p.waiting.Load(); w != nil {
			pause = w.pause
		}
	})
	for {
		select {
		case <-woken:
			return nil
		case <-ctx.Done():
			return ctx.Err()
		case <-d.ctx.Done():
			return errClosed
		case <-time.After(pause):
		}
		r, err := d.about(e, lookScript)
		if err != nil {
			return err
		}
		answers := d.ask(ctx, r)[0]
		if err := d.quorum(answers); err != nil {
			return err
		}
		p := newPoll(answers)
		if !p.most(standing.waiting) || slices.ContainsFunc(p, standing.holding) {
			return nil
		}
		pause = p.pause()
	}
}

// pause is the shortest that any voter asks for.
func (p poll) pause() time.Duration {
	pause := time.Minute
	for _, s := range p {
		if s.waiting() {
			pause = min(pause, s.pause)
		} else if s.holding() {
			pause = min(pause, splitPause)
		}
	}
	return pause
}

// listen keeps the session's one subscription. A Cluster passes its messages
// to every node.
func (d *driver) listen(v *voter) {
	for channel := channelPrefix + d.session; d.ctx.Err() == nil; sleep(d.ctx, 100*time.Millisecond) {
		if client, err := v.finder.master(d.ctx, channel); err == nil {
			d.receive(client.Subscribe(d.ctx, channel))
		}
	}
}

// receive returns when the connection breaks.
func (d *driver) receive(subscription *goredis.PubSub) {
	defer subscription.Close()
	defer context.AfterFunc(d.ctx, func() { _ = subscription.Close() })() // fails only the second time
	for {
		message, err := subscription.Receive(d.ctx)
		switch m := message.(type) {
		case *goredis.Message:
			d.places.deliver(m.Payload)
		case *goredis.Subscription: // whatever came before it is lost
			d.places.wakeAll()
		}
		if err != nil {
			return
		}
	}
}

func sleep(ctx context.Context, d time.Duration) {
	select {
	case <-ctx.Done():
	case <-time.After(d):
	}
}
