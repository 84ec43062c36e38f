package e2e

import (
	"fmt"
	"testing"
	"time"

	"github.com/dlock-io/dlock/api/v1alpha1"
	"github.com/dlock-io/dlock/test/rig"
)

// lineUp is a holder and three waiters on one backend.
type lineUp struct {
	storeScene
	holder *v1alpha1.DistributedLock
}

// lineUps puts a lineUp on every kind of backend. The waiters' order is not that of their names.
func lineUps(t *testing.T, c *rig.Cluster, options ...backendOption) (all []lineUp) {
	t.Helper()
	for _, kind := range allKinds() {
		s := newStoreScene(t, c, kind, options...)
		holder := s.hold("holder", claimSpec{})
		s.queue("c", claimSpec{})
		s.queue("b", claimSpec{})
		s.queue("a", claimSpec{})
		all = append(all, lineUp{s, holder})
	}
	return all
}

// isIntact requires that nothing has changed, and then serves the waiters.
func (l lineUp) isIntact() {
	l.T.Helper()
	l.hold("probe", claimSpec{Key: "other"})
	holder := l.Stays(300*time.Millisecond, "holder", v1alpha1.Held)
	if was := l.holder.Status; holder.Status.FencingToken != was.FencingToken || !holder.Status.AcquiredAt.Equal(was.AcquiredAt) {
		l.T.Errorf("the holder's status went from %+v to %+v", was, holder.Status)
	}
	l.awaitEntries(holder)
	for _, next := range []string{"c", "b", "a"} {
		holder = l.handOff(holder, next)
	}
	l.Delete(holder)
	l.awaitEntries()
	if retaken := l.events("Retaken"); len(retaken) > 0 {
		l.T.Errorf("an entry lapsed: %v", retaken)
	}
}

// One cluster serves all of these in turn, since starting one is costly.
func TestOperatorFaultsAreInvisible(t *testing.T) {
	t.Parallel()
	c := rig.New(t, rig.Options{Replicas: 1, NoWebhooks: true, OperatorArgs: []string{"--leader-lease=3s"}})
	leader := func(s *rig.Scene) *rig.Operator {
		operator, err := c.Leader(s.Context())
		s.Must(err)
		return operator
	}
	start := func(s *rig.Scene) {
		_, err := c.StartOperator(s.Context())
		s.Must(err)
	}

	t.Run("Killed", func(t *testing.T) {
		s, all := c.Scene(t), lineUps(t, c)
		var orphaned []storeScene
		for _, kind := range storeKinds() {
			orphaned = append(orphaned, newStoreScene(t, c, kind))
			orphaned[len(orphaned)-1].hold("doomed", claimSpec{})
		}
		pods := storeScene{Scene: s, backend: v1alpha1.DefaultBackend}
		pod, _ := pods.heldByPod()

		leader(s).Kill()
		for _, o := range orphaned {
			o.Delete(o.Await("doomed", v1alpha1.Held))
		}
		s.Must(s.RemovePod(s.Context(), pod))
		start(s)

		s.Await("holder", v1alpha1.Stopping, v1alpha1.ReasonPodVanished)
		s.Delete(nodeOf(pod))
		s.Await("next", v1alpha1.Held)
		for _, o := range orphaned {
			o.awaitEntries() // long before the lease of two minutes is over
		}
		for _, l := range all {
			l.isIntact()
		}
	})

	t.Run("PausedPastItsLease", func(t *testing.T) {
		s, all := c.Scene(t), lineUps(t, c)
		old := leader(s)
		start(s)
		s.Must(old.Pause())
		for _, l := range all {
			l.hold("meanwhile", claimSpec{Key: "meanwhile"})
		}
		s.Must(old.Resume())
		for _, l := range all {
			l.isIntact()
		}
		s.Must(old.Terminate(s.Context()))
	})

	t.Run("APIServerAwayForLongerThanTheStoresLease", func(t *testing.T) {
		const lease = 12 * time.Second
		s, all := c.Scene(t), lineUps(t, c, withLease(lease))
		c.APIServer.Kill()
		for end := time.Now().Add(lease + time.Second); time.Now().Before(end); time.Sleep(time.Second) {
			for _, l := range all[:len(storeKinds())] {
				if entries, err := l.entries(); err != nil || len(entries) != 1 {
					t.Fatalf("backend %s has the entries %v (%v)", l.backend, entries, err)
				}
			}
		}
		s.Must(c.StartAPIServer(s.Context()))
		for _, l := range all {
			l.isIntact()
		}
	})
}

func TestLockHeldForManyLeasesUnderLoadNeverLapses(t *testing.T) {
	t.Parallel()
	onEach(t, storeKinds(), func(t *testing.T, kind string) {
		const lease = 9 * time.Second
		s := newStoreScene(t, cluster, kind, withLease(lease), keepingHolders)
		holder := s.hold("holder", claimSpec{})
		for i, end := 0, time.Now().Add(3*lease); time.Now().Before(end); i++ {
			s.Delete(s.hold(fmt.Sprint("load-", i), claimSpec{Key: "load"}))
			if expires := s.Await("holder", v1alpha1.Held).Status.ExpiresAt; expires.After(time.Now().Add(lease)) {
				t.Fatalf("the status promises %s, which is more than a lease", time.Until(expires.Time))
			}
			time.Sleep(200 * time.Millisecond)
		}
		s.awaitEntries(holder)
		if expires := s.Await("holder", v1alpha1.Held).Status.ExpiresAt; !holder.Status.ExpiresAt.Before(expires) || len(s.events("Retaken")) > 0 {
			t.Errorf("expiresAt went from %s to %s, with the warnings %v", holder.Status.ExpiresAt, expires, s.events("Retaken"))
		}
	})
}
