package redis

import (
	"context"
	"errors"
	"fmt"
	"net"
	"strings"
	"testing"
	"time"

	"github.com/dlock-io/dlock/backends"
	"github.com/dlock-io/dlock/test/servers"
)

// briefLease keeps a handover and a wait for replicas short.
const briefLease = 6 * time.Second

// newReplica starts a server that follows a lone one.
func (s *scene) newReplica() *scene {
	s.Helper()
	replica := start(s.TB, servers.RedisOptions{})
	host, port, _ := net.SplitHostPort(s.Addresses()[0])
	s.must(replica.Client(0).ReplicaOf(s.ctx, host, port).Err())
	s.eventually("the first copy", func(ctx context.Context) error { return replica.reports(ctx, 0, "master_link_status:up", 1) })
	return replica
}

// reports fails unless a member's account of replication has the text so many times.
func (s *scene) reports(ctx context.Context, member int, text string, times int) error {
	account, err := s.Client(member).Info(ctx, "replication").Result()
	return errors.Join(err, errorIf(strings.Count(account, text) != times, account))
}

// refuses requires that the next acquire fails.
func (s *scene) refuses(d backends.Driver, key string) {
	s.Helper()
	if result, err := d.Acquire(s.ctx, exclusive(key, "refused"), 0); err == nil {
		s.Fatalf("got token %d, which a replica that may take over lacks", result.Token)
	}
}

func TestAGrantWaitsForTheReplicas(t *testing.T) {
	t.Parallel()
	s := start(t, servers.RedisOptions{})
	replica := s.newReplica()
	waitingFor := func(n *int) backends.Driver {
		return s.closing(Open(s.config(briefLease), Options{WaitForReplicas: n}))
	}
	s.holds(waitingFor(new(1)), exclusive("one", "ada"))
	s.must(replica.Client(0).HGet(s.ctx, "dlock/shop/one", "mode").Err())
	s.failsWith(backends.ErrNoQuorum, waitingFor(new(2)))
	replica.failsWith(backends.ErrUnreachable, replica.open(longLease))

	d := waitingFor(nil)
	s.must(replica.Process(0).Pause())
	s.failsWith(backends.ErrNoQuorum, d)
	s.holds(waitingFor(new(0)), exclusive("none", "bo"))

	replica.Kill(0)
	s.holds(d, exclusive("gone", "cy"))
}

func TestAReplicaThatReturnsIsWaitedForAtOnce(t *testing.T) {
	t.Parallel()
	for topology, replicas := range map[string]int{"Sentinel": 2, "Cluster": 1} {
		t.Run(topology, func(t *testing.T) {
			t.Parallel()
			s := start(t, servers.RedisOptions{Topology: topology})
			master, err := s.MasterOf(s.ctx, "{pay}")
			s.must(err)
			replica := 1
			if topology == "Cluster" {
				replica = s.Partner(master)
			}
			s.Kill(replica)
			d := s.open(briefLease)
			s.holds(d, exclusive("{pay}:without", "ada"))
			s.must(s.Restart(s.ctx, replica))
			s.eventually("the replica to return", func(ctx context.Context) error {
				s.holds(d, exclusive("{pay}:"+unique(), "bo")) // keeps the count fresh
				return s.reports(ctx, master, "state=online", replicas)
			})
			s.must(s.Process(replica).Pause())
			s.refuses(d, "{pay}:with")
		})
	}
}

func TestANewReplicaDoesNotStandInForOneThatTookOver(t *testing.T) {
	t.Parallel()
	s := start(t, servers.RedisOptions{})
	heir, d := s.newReplica(), s.open(briefLease)
	s.holds(d, exclusive("before", "ada"))
	counted := time.Now()
	s.newReplica()
	s.must(heir.Client(0).ReplicaOf(s.ctx, "no", "one").Err())
	s.eventually("the count to age", func(ctx context.Context) error {
		return errors.Join(s.reports(ctx, 0, "state=online", 1), errorIf(time.Since(counted) <= recountAfter, "not yet"))
	})
	s.refuses(d, "during")
	s.holds(d, exclusive("after", "bo"))
}

func TestAHandoverLastsUntilItsReplicasReturnOrItsTimeIsUp(t *testing.T) {
	t.Parallel()
	var r replicas
	for _, step := range []struct {
		second                    int64
		history, online, expected string
	}{
		{0, "a", "x y", "x y"}, {60, "a", "x", "x y"}, {64, "a", "", "x y"}, {65, "a", "", ""},
		{66, "a", "x y", "x y"}, {67, "a", "x z", "x y"}, {68, "a", "x y z", "x y z"}, {69, "a", "x", "x y z"}, {70, "b", "", ""},
		{71, "b", "x x", "x x"}, {72, "b", "x", "x x"}, {77, "b", "x", "x"}, // as behind one proxy
	} {
		r = r.after(step.history, strings.Fields(step.online), handover, time.Unix(step.second, 0))
		if got := strings.Join(r.expected, " "); got != step.expected {
			t.Errorf("at second %d it expects %q, want %q", step.second, got, step.expected)
		}
	}
}

// This is what a client sees from the old master's side of a partition.
func TestAMasterThatLacksAReplicaNeedsTheSentinelsWord(t *testing.T) {
	t.Parallel()
	for _, gone := range [][]int{{1}, {1, 2}} {
		t.Run(fmt.Sprint(len(gone), " of 2"), func(t *testing.T) {
			t.Parallel()
			s := start(t, servers.RedisOptions{Topology: "Sentinel"})
			c := s.config(briefLease)
			var proxies []*servers.Proxy
			for i, address := range c.Addresses[:2] {
				proxy, err := servers.NewProxy(address)
				s.must(err)
				defer proxy.Close()
				c.Addresses[i], proxies = proxy.Address(), append(proxies, proxy)
			}
			d := s.closing(Open(c, s.options))
			s.holds(d, exclusive("before", "ada"))
			for _, proxy := range proxies {
				proxy.Cut()
			}
			s.holds(d, exclusive("with replicas", "bo"))

			for _, replica := range gone {
				s.Kill(replica)
			}
			s.eventually("the handover to pass", func(ctx context.Context) error {
				_, err := d.Acquire(ctx, exclusive("alone", "cy"), 0)
				if err == nil {
					t.Fatal("a master granted with neither its replicas nor the sentinels")
				}
				return blamesSentinels(err)
			})
			proxies[0].Heal()
			s.holds(d, exclusive("confirmed", "di"))

			// They can still promote a replica that left long ago.
			proxies[0].Cut()
			s.eventually("their word to lapse", func(ctx context.Context) error {
				return blamesSentinels(servers.ErrorOf(d.Acquire(ctx, exclusive("unconfirmed", "ed"), 0)))
			})
		})
	}
}

func blamesSentinels(err error) error {
	return errorIf(!errors.Is(err, backends.ErrNoQuorum) || !strings.Contains(err.Error(), "sentinels"), fmt.Sprint("the acquire gave ", err))
}

// cutOffReplicas leaves a Sentinel's replicas running, but unable to follow member 0.
func (s *scene) cutOffReplicas() {
	s.Helper()
	s.must(s.Client(0).Do(s.ctx, "acl", "setuser", "default", "-psync", "-sync").Err())
	s.must(s.Client(0).ClientKillByFilter(s.ctx, "type", "replica").Err())
}

// stallReplicas restarts a Sentinel's replicas, and has member 0 put off their first copy.
func (s *scene) stallReplicas() {
	s.Helper()
	s.must(s.Client(0).Do(s.ctx, "config", "set", "repl-diskless-sync", "yes", "repl-diskless-sync-delay", 600).Err())
	for _, replica := range []int{1, 2} {
		s.must(s.DropSnapshot(replica))
		s.must(s.Restart(s.ctx, replica))
	}
	s.eventually("the replicas to ask", func(ctx context.Context) error { return s.reports(ctx, 0, "state=wait_bgsave", 2) })
}

// These are the losses that docs/backends.md lists, and the settings that it advises.
func TestWhatAFailoverLoses(t *testing.T) {
	t.Parallel()
	failOver := func(s *scene) { s.must(servers.ErrorOf(s.FailOver(s.ctx, 0))) }
	restart := func(s *scene) {
		s.must(s.DropSnapshot(0))
		s.must(s.Restart(s.ctx, 0))
		s.eventually("the replicas to copy it", func(ctx context.Context) error { return s.reports(ctx, 0, "state=online", 2) })
	}
	for name, tt := range map[string]struct {
		args          []string
		before, after func(*scene) // the grant
		lost          bool
	}{
		"replicas that are cut off":       {before: (*scene).cutOffReplicas, after: failOver, lost: true},
		"replicas that wait for a copy":   {before: (*scene).stallReplicas, after: failOver, lost: true},
		"a master that restarts":          {after: restart, lost: true},
		"a master that restarts with AOF": {args: []string{"--appendonly", "yes", "--appendfsync", "always"}, after: restart},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := start(t, servers.RedisOptions{Topology: "Sentinel", Args: tt.args})
			if tt.before != nil {
				tt.before(s)
			}
			s.holds(s.open(longLease), exclusive("orders", "ada"))
			tt.after(s)
			if lost := s.acquire(s.open(longLease), exclusive("orders", "bo")).Granted(); lost != tt.lost {
				t.Errorf("a rival was granted: %t, want %t", lost, tt.lost)
			}
		})
	}
}

func TestAMasterThatMustHaveAReplicaGrantsNothingAlone(t *testing.T) {
	t.Parallel()
	s := start(t, servers.RedisOptions{Topology: "Sentinel", Args: []string{"--min-replicas-to-write", "1"}})
	s.holds(s.open(longLease), exclusive("orders", "ada"))
	s.cutOffReplicas()
	s.failsWith(backends.ErrNoQuorum, s.open(longLease))
}
