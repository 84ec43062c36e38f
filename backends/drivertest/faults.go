package drivertest

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/dlock-io/dlock/backends"
	"github.com/dlock-io/dlock/test/servers"
)

// brief is the deadline of a call that is meant to fail.
const brief = 200 * time.Millisecond

var faultTests = []test{
	{"ARetryAfterALostReplyDoesNotWaitBehindItself", func(s *scene) {
		d, network := s.openFaulty(longLease)
		ada, warm := exclusive("ada"), exclusive("warm")
		s.holds(d, warm)
		s.release(d, warm)
		network.all((*servers.Proxy).DropReplies)
		s.fails("Acquire", func(ctx context.Context) error { return servers.ErrorOf(d.Acquire(ctx, ada, 0)) })
		network.all((*servers.Proxy).Heal)
		s.eventually("the grant", granted(d, ada))
		s.hasEntries(d, "east", ada)
		s.release(d, ada)
		s.leavesNothing(d)
	}},
	{"AReleaseOverADroppedConnectionIsRepeated", func(s *scene) {
		d, network := s.openFaulty(longLease)
		keeper, other, ada, bo := s.keep(d, longLease), s.open(), exclusive("ada"), exclusive("bo")
		s.must(servers.ErrorOf(keeper.Acquire(s.ctx, ada, 0)))
		s.waits(other, bo)
		network.all((*servers.Proxy).Cut)
		s.fails("Release", func(ctx context.Context) error { return keeper.Release(ctx, ada) })
		s.waits(other, bo)
		network.all((*servers.Proxy).Heal)
		s.wakes(other, bo)
	}},
	{"WaitSeesAReleaseMadeDuringAnOutage", func(s *scene) {
		d, network := s.openFaulty(longLease)
		other, ada, bo := s.open(), exclusive("ada"), exclusive("bo")
		s.holds(other, ada)
		s.waits(d, bo)
		network.all((*servers.Proxy).Cut)
		s.release(other, ada)
		network.all((*servers.Proxy).Heal)
		if err := servers.Poll(s.ctx, func() error { return d.Wait(s.ctx, bo) }); err != nil {
			s.Fatalf("bo was not woken: %v", err)
		}
		s.eventually("the grant", granted(d, bo))
	}},
	{"EveryCallToASilentStoreEndsWithItsContext", func(s *scene) {
		d, network := s.openFaulty(longLease)
		ada, record := exclusive("ada"), newRecord("order-1", "ada")
		s.holds(d, ada)
		network.all((*servers.Proxy).BlackHole)
		var calls sync.WaitGroup
		for name, call := range map[string]func(context.Context) error{
			"Acquire": func(ctx context.Context) error { return servers.ErrorOf(d.Acquire(ctx, NewEntry("b", "bo", 1), 0)) },
			"Renew":   func(ctx context.Context) error { return d.Renew(ctx, []backends.Entry{ada})[0].Err },
			"Release": func(ctx context.Context) error { return d.Release(ctx, NewEntry("c", "cy", 1)) },
			"Entries": func(ctx context.Context) error { return servers.ErrorOf(d.Entries(ctx, "east")) },
			"Record":  func(ctx context.Context) error { return servers.ErrorOf(d.Record(ctx, record, time.Hour)) },
			"Settle":  func(ctx context.Context) error { return d.Settle(ctx, record) },
			"Check":   func(ctx context.Context) error { return servers.ErrorOf(d.Check(ctx)) },
		} {
			calls.Go(func() { s.fails(name, call) })
		}
		calls.Wait()
		network.all((*servers.Proxy).Heal)
		s.eventually("a renewal", func(ctx context.Context) error { return d.Renew(ctx, []backends.Entry{ada})[0].Err })
	}},
	{"AStoreThatIsAwayOpensAndSaysSo", func(s *scene) {
		ports, err := servers.FreePorts(len(s.Config.Addresses))
		s.must(err)
		c := s.config(longLease)
		c.Addresses = nil
		for _, port := range ports {
			c.Addresses = append(c.Addresses, servers.Address(port))
		}
		d, err := s.Open(c)
		s.must(err)
		s.eventually("Check to name the cause", func(ctx context.Context) error {
			ctx, cancel := context.WithTimeout(ctx, brief)
			defer cancel()
			_, err := d.Check(ctx)
			if err == nil {
				s.Fatal("Check found a store")
			}
			if errors.Is(err, backends.ErrUnreachable) || errors.Is(err, backends.ErrNoQuorum) {
				return nil
			}
			return err
		})
		s.must(d.Close())
	}},
	{"ACancelledAcquireLeavesNothing", func(s *scene) {
		d, network := s.openFaulty(2 * s.ShortLease)
		// Its renewals keep alive any lease or session that a stray entry shares.
		keeper, bystander := s.keep(insistent{d}, 2*s.ShortLease), NewEntry("other", "bystander", 1)
		s.must(servers.ErrorOf(keeper.Acquire(s.ctx, bystander, 0)))
		const step = 2 * time.Millisecond
		network.all(func(p *servers.Proxy) { p.Delay(step) })
		for i := range 12 {
			e := exclusive(fmt.Sprint("cancelled at step ", i))
			ctx, cancel := context.WithTimeout(s.ctx, time.Duration(i)*step)
			_, _ = d.Acquire(ctx, e, 0) // either outcome will do
			cancel()
			s.eventually("the release", func(ctx context.Context) error { return d.Release(ctx, e) })
		}
		network.all((*servers.Proxy).Heal)
		s.eventually("only the bystander", func(ctx context.Context) error {
			if lease, _ := keeper.Lease(bystander.ID); lease.Lost {
				s.notGoneEarly(true, lease.Deadline)
				s.must(servers.ErrorOf(keeper.Acquire(s.ctx, bystander, 0)))
			}
			return s.diffEntries(ctx, d, "east", bystander)
		})
		s.holds(insistent{d}, exclusive("next"))
	}},
}

func dataLoss(s *scene) {
	d, ada := s.openWith(2*s.ShortLease), exclusive("ada")
	floor := s.acquire(d, ada, time.Now().Add(24*time.Hour).UnixMicro()).Token
	s.must(s.Wipe(s.ctx))
	s.eventually("the loss to show", func(ctx context.Context) error {
		if err := d.Renew(ctx, []backends.Entry{ada})[0].Err; !errors.Is(err, backends.ErrLost) {
			return fmt.Errorf("renewal gave %v", err) //nolint:errorlint // it may be nil
		}
		return nil
	})
	await := func(e backends.Entry, floor int64) (result backends.Result) {
		s.eventually("a grant for "+e.Label, func(ctx context.Context) (err error) {
			result, err = Await(ctx, d, e, floor)
			return err
		})
		return result
	}
	held, bo := await(ada, floor), exclusive("bo")
	s.rises(floor, held.Token)
	s.notGoneEarly(s.acquire(d, bo, 0).Granted(), held.Deadline)
	s.release(d, ada)
	s.rises(floor, await(bo, 0).Token)
}

func granted(d backends.Driver, e backends.Entry) func(context.Context) error {
	return func(ctx context.Context) error {
		result, err := d.Acquire(ctx, e, 0)
		if err == nil && !result.Granted() {
			return fmt.Errorf("%s waits behind %+v", e.Label, result.Ahead)
		}
		return err
	}
}

// fails requires that a call ends with its context, and leaves the outcome unknown.
func (s *scene) fails(name string, call func(context.Context) error) {
	ctx, cancel := context.WithTimeout(s.ctx, brief)
	defer cancel()
	done := make(chan error, 1)
	go func() { done <- call(ctx) }()
	select {
	case <-time.After(brief + 10*time.Second):
		s.Errorf("%s outlived its context", name)
	case err := <-done:
		if err == nil || errors.Is(err, backends.ErrLost) || errors.Is(err, backends.ErrUnsupported) {
			s.Errorf("%s with no answer from the store: %v, want an unknown outcome", name, err)
		} else if s.Config.Password != "" && strings.Contains(err.Error(), s.Config.Password) {
			s.Errorf("the error of %s has the password", name)
		}
	}
}

// network is the proxies between one driver and the store's servers.
type network struct {
	mu      sync.Mutex
	proxies map[string]*servers.Proxy
	fault   func(*servers.Proxy) // also for proxies yet to be made
}

func (n *network) all(fault func(*servers.Proxy)) {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.fault = fault
	for _, p := range n.proxies {
		fault(p)
	}
}

func (s *scene) openFaulty(lease time.Duration) (backends.Driver, *network) {
	n := &network{proxies: map[string]*servers.Proxy{}, fault: (*servers.Proxy).Heal}
	s.Cleanup(func() { n.all((*servers.Proxy).Close) })
	route := func(address string) string {
		n.mu.Lock()
		defer n.mu.Unlock()
		if n.proxies[address] == nil {
			p, err := servers.NewProxy(address)
			if err != nil {
				s.Error(err)
				return address
			}
			n.fault(p)
			n.proxies[address] = p
		}
		return n.proxies[address].Address()
	}
	c := s.config(lease)
	if s.OpenVia != nil {
		return s.ready(s.OpenVia(c, route)), n
	}
	c.Addresses = slices.Clone(c.Addresses)
	for i, address := range c.Addresses {
		c.Addresses[i] = route(address)
	}
	return s.ready(s.Open(c)), n
}
