package redis

import (
	"context"
	"errors"
	"fmt"
	"testing"
	"time"

	"github.com/dlock-io/dlock/backends"
	"github.com/dlock-io/dlock/test/servers"
)

func startRedlock(t *testing.T, members int) *scene {
	t.Helper()
	t.Parallel()
	return start(t, servers.RedisOptions{Topology: "Redlock", Members: members})
}

func TestRedlockOutlivesAMinority(t *testing.T) {
	t.Parallel()
	for _, members := range []int{3, 5} {
		t.Run(fmt.Sprintf("%dOf%d", members/2, members), func(t *testing.T) {
			s := startRedlock(t, members)
			q, finish := s.queue("orders"), s.churn("churn")
			d, first := q.drivers[0], backends.Record{Key: q.entries[0].Key, ID: "order-1", Claim: "ada"}
			s.must(servers.ErrorOf(d.Record(s.ctx, first, time.Hour)))
			for i := range members / 2 {
				s.Kill(i)
				s.must(renew(s.ctx, d, q.entries[0]))
			}
			q.drains()
			finish()
			second := first
			second.Claim = "bo"
			if got, err := d.Record(s.ctx, second, time.Hour); err != nil || got != first {
				t.Errorf("the record is %+v, %v, want the first", got, err)
			}

			held := exclusive("orders", "di")
			s.holds(d, held)
			s.Kill(members / 2)
			s.failsWith(backends.ErrNoQuorum, d)
			if err := renew(s.ctx, d, held); !errors.Is(err, backends.ErrNoQuorum) {
				t.Errorf("renewing on a minority: %v, want ErrNoQuorum", err)
			}
		})
	}
}

func TestRedlockOutlivesAFrozenServer(t *testing.T) {
	s := startRedlock(t, 3)
	q, finish := s.queue("orders"), s.churn("churn")
	s.must(s.Process(0).Pause())
	q.drains()
	s.must(s.Process(0).Resume())
	finish()
}

// without opens a driver that cannot reach one server.
func (s *scene) without(member int, lease time.Duration) backends.Driver {
	ports, err := servers.FreePorts(1)
	s.must(err)
	c := s.config(lease)
	c.Addresses[member] = servers.Address(ports[0])
	return s.closing(Open(c, s.options))
}

func (s *scene) found() {
	s.eventually("a new set to start", func(ctx context.Context) error { return servers.ErrorOf(s.open(longLease).Check(ctx)) })
}

// The holder has servers 0 and 1. If 1 forgets that, a rival must not win with 1 and 2.
func TestARedlockServerThatLostItsDataStaysOut(t *testing.T) {
	t.Parallel()
	const lease = 4 * time.Second
	for name, lose := range map[string]func(*scene) error{
		"Flush":       func(s *scene) error { return s.Client(1).FlushAll(s.ctx).Err() },
		"OldSnapshot": func(s *scene) error { return s.Restart(s.ctx, 1) },
	} {
		t.Run(name, func(t *testing.T) {
			s := startRedlock(t, 3)
			s.found()
			s.must(s.Client(1).Save(s.ctx).Err())
			held := s.holds(s.without(2, lease), exclusive("orders", "ada"))
			s.must(lose(s))
			s.served(s.without(0, lease), exclusive("orders", "bo"), held.Token)
			if early := time.Until(held.Deadline); early > 0 {
				t.Errorf("the lock moved on %v before its deadline", early)
			}
		})
	}
}

func TestARedlockServerStaysOutForTheLongestLeaseInUse(t *testing.T) {
	s := startRedlock(t, 3)
	s.found()
	s.holds(s.without(2, time.Hour), exclusive("orders", "ada"))
	s.must(s.Client(1).FlushAll(s.ctx).Err())
	d := s.without(2, time.Second)
	s.failsWith(backends.ErrNoQuorum, d)
	ready, err := s.Client(1).HGet(s.ctx, s.prefix.Meta("member"), "ready").Int64()
	if out := time.Until(time.UnixMilli(ready)); err != nil || out < 50*time.Minute {
		t.Errorf("the server stays out for %v (%v), want an hour", out, err)
	}
}

func TestARedlockHoldOutlastsOneRestartAfterAnother(t *testing.T) {
	s := startRedlock(t, 3)
	d, ada := s.open(8*time.Second), exclusive("orders", "ada")
	s.holds(d, ada)
	for i := range 2 { // then only the restarted servers make a majority
		s.must(s.Restart(s.ctx, i))
		s.eventually("the vote to return", func(ctx context.Context) error {
			s.renews(d, ada)
			return s.Client(i).HGet(ctx, "dlock/shop/orders", fieldPrefix+ada.ID).Err()
		})
	}
	s.Kill(2)
	s.renews(d, ada)
	s.waits(d, exclusive("orders", "bo"))
}

// vote makes one server, and no other, take the entry.
func (s *scene) vote(d backends.Driver, member int, e backends.Entry, ticket int64) {
	s.Helper()
	r, err := d.(*driver).joining(e, 0, ticket)
	s.must(err)
	answers, err := d.(*driver).voters[member].ask(s.ctx, r)
	s.must(err)
	s.must(answers[0].err)
}

func TestASplitRedlockVoteGoesToTheLowestTicket(t *testing.T) {
	s := startRedlock(t, 3)
	s.found()
	q := &queue{scene: s}
	for i, label := range []string{"ada", "bo", "cy"} {
		q.drivers, q.entries = append(q.drivers, s.open(longLease)), append(q.entries, exclusive("orders", label))
		s.vote(q.drivers[i], i, q.entries[i], int64(i+1))
	}
	s.waits(q.drivers[0], q.entries[0])
	s.waits(q.drivers[1], q.entries[1])
	s.waits(q.drivers[2], q.entries[2])
	q.drains()
}

// The holder sees one vote for it, one against, and silence from the third.
func TestARedlockHolderKeepsItsVotesWhileInDoubt(t *testing.T) {
	s := startRedlock(t, 3)
	s.found()
	ada, bo, rival := exclusive("orders", "ada"), exclusive("orders", "bo"), s.open(longLease)
	bo.ID = "0" // first among equal tickets
	s.holds(s.without(2, longLease), ada)
	for member := range 3 {
		s.vote(rival, member, bo, grantedTicket)
	}
	doubter := s.without(1, longLease)
	s.waits(doubter, ada)
	if err := renew(s.ctx, doubter, ada); !errors.Is(err, backends.ErrNoQuorum) {
		t.Errorf("a renewal on one vote and one place in a queue: %v, want ErrNoQuorum", err)
	}
	s.waits(rival, bo)
}

func TestRedlockTokensRiseFromOneMajorityToTheNext(t *testing.T) {
	s := startRedlock(t, 3)
	s.found()
	token := time.Now().Add(time.Hour).UnixMicro()
	s.must(s.Client(0).Set(s.ctx, s.prefix.Meta("token"), token, 0).Err())
	for _, away := range []int{2, 0, 1} {
		d, e := s.without(away, longLease), exclusive("orders", "ada")
		token = s.served(d, e, token)
		s.release(d, e)
	}
}

func TestRedlockRefusesOneServerUnderTwoNames(t *testing.T) {
	s := startRedlock(t, 3)
	c := s.config(longLease)
	proxy, err := servers.NewProxy(c.Addresses[0])
	s.must(err)
	defer proxy.Close()
	c.Addresses[1] = proxy.Address()
	s.failsWith(backends.ErrConfig, s.closing(Open(c, s.options)))
}
