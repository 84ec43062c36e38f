package e2e

import (
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/dlock-io/dlock/api/v1alpha1"
	"github.com/dlock-io/dlock/test/rig"
	"github.com/dlock-io/dlock/test/servers"
)

func TestAcquireWhoseReplyIsLostAdoptsItsEntry(t *testing.T) {
	t.Parallel()
	onEach(t, storeKinds(), func(t *testing.T, kind string) {
		s, proxy := newProxiedScene(t, kind)
		s.Delete(s.hold("warm-up", claimSpec{}))
		s.awaitEntries()
		proxy.DropReplies()
		claim := s.ask("claim", claimSpec{})
		s.says(s.Await("claim", v1alpha1.Waiting, v1alpha1.ReasonBackendUnavailable), s.backend)
		proxy.Heal()
		s.Await("claim", v1alpha1.Held)
		s.awaitEntries(claim)
	})
}

func TestReleaseDuringAnOutageIsRetried(t *testing.T) {
	t.Parallel()
	onEach(t, storeKinds(), func(t *testing.T, kind string) {
		s, proxy := newProxiedScene(t, kind)
		holder := s.hold("holder", claimSpec{})
		s.queue("next", claimSpec{})
		proxy.Cut()
		s.Delete(holder)
		s.Await("next", v1alpha1.Waiting, v1alpha1.ReasonBackendUnavailable)
		s.awaitBackend(s.backend, "Unreachable", "")
		s.Claim("elsewhere", claimSpec{Key: "other"})
		s.Await("elsewhere", v1alpha1.Held)
		proxy.Heal()
		s.awaitEntries(s.succeeds(holder, "next"))
	})
}

func TestLongOutageStopsThePodInsideItsLease(t *testing.T) {
	t.Parallel()
	onEach(t, storeKinds(), func(t *testing.T, kind string) {
		s, proxy := newProxiedScene(t, kind, withLease(24*time.Second))
		pod := s.Pod("worker", rig.Asking("orders", "backend", s.backend), func(pod *corev1.Pod) { pod.Spec.TerminationGracePeriodSeconds = new(int64(3600)) })
		s.Run(pod, s.Node())
		claim := s.Claims()[0]
		proxy.BlackHole()

		stopping := s.Await(claim.Name, v1alpha1.Stopping, v1alpha1.ReasonLost)
		s.says(stopping, "cannot be renewed")
		podScene{s.Scene}.awaitPod(pod, "terminating", isTerminating)
		if end := stopping.Status.ExpiresAt; end.Before(pod.DeletionTimestamp) {
			t.Errorf("the pod may run until %s, and the lease ends at %s", pod.DeletionTimestamp, end)
		}
		s.Finish(pod, 143)
		s.Await(claim.Name, v1alpha1.Failed, v1alpha1.ReasonLost)
	})
}

func TestKeepHoldersRidesOutAnOutageLongerThanTheLease(t *testing.T) {
	t.Parallel()
	onEach(t, storeKinds(), func(t *testing.T, kind string) {
		s, proxy := newProxiedScene(t, kind, withLease(3*time.Second), keepingHolders)
		holder := s.hold("holder", claimSpec{})
		s.queue("next", claimSpec{})
		// A retake whose reply is late is adopted with no warning. The outage is then repeated.
		s.Eventually(func() error {
			proxy.Cut()
			s.awaitEntries()
			proxy.Heal()
			s.awaitEntries(holder)
			s.Stays(500*time.Millisecond, "holder", v1alpha1.Held)
			return s.retaken(1)
		})
		if token := s.Await("holder", v1alpha1.Held).Status.FencingToken; token != holder.Status.FencingToken {
			t.Errorf("the token went from %d to %d", holder.Status.FencingToken, token)
		}
		s.handOff(holder, "next")
	})
}

func (s storeScene) retaken(want int) error {
	if got := len(s.events("Retaken")); got < want {
		return fmt.Errorf("%d claims were warned of a retake, want %d", got, want)
	}
	return nil
}

func TestEtcdDropsEveryLeaseAtOnce(t *testing.T) {
	t.Parallel()
	scene := cluster.Scene(t)
	store, err := servers.StartEtcd(scene.Context(), servers.EtcdOptions{})
	scene.Must(err)
	t.Cleanup(store.Stop)
	// This lease gives a call its longest timeout. A retake whose reply is late is adopted, and so not counted.
	s := sceneOn(scene, store, specAt(kindEtcd, store.Addresses()...), withLease(30*time.Second), keepingHolders)
	const keys = 12
	holders := make([]*v1alpha1.DistributedLock, keys)
	for i := range holders {
		holders[i] = s.hold(fmt.Sprint("holder-", i), claimSpec{Key: fmt.Sprint(i)})
		s.ask(fmt.Sprint("next-", i), claimSpec{Key: fmt.Sprint(i)})
	}
	leases, err := store.Client().Leases(s.Context())
	s.Must(err)
	for _, lease := range leases.Leases {
		_, _ = store.Client().Revoke(s.Context(), lease.ID) // a spare one may have run out
	}

	s.Eventually(func() error { return s.retaken(keys) })
	leader, err := cluster.Leader(s.Context())
	s.Must(err)
	metrics, err := leader.Metrics(s.Context())
	s.Must(errors.Join(err, mentions(metrics, fmt.Sprintf("dlock_retakes_total{backend=%q} %d", s.backend, keys))))
	for i, holder := range holders {
		s.Await(holder.Name, v1alpha1.Held)
		s.Await(fmt.Sprint("next-", i), v1alpha1.Waiting)
		s.handOff(holder, fmt.Sprint("next-", i))
	}
}

func TestOutsiderKeepsAClaimWaitingAndStopsAHolderThatLostItsEntry(t *testing.T) {
	t.Parallel()
	s := newStoreScene(t, cluster, kindRedis, withLease(3*time.Second), keepingHolders, func(spec *v1alpha1.LockBackendSpec) {
		spec.Prefix, spec.KeyScope = new(""), v1alpha1.ScopeGlobal
	})
	key, redis := s.Namespace+":{1042}", redisServer.Client(0)
	s.Must(redis.SetNX(s.Context(), key, "billing-job", time.Hour).Err())
	s.ask("claim", claimSpec{Key: key})
	if by := s.Await("claim", v1alpha1.Waiting, v1alpha1.ReasonHeldElsewhere).Status.BlockedBy; by == "" || strings.Contains(by, "claim") {
		t.Errorf("blockedBy is %q", by)
	}
	s.Must(redis.Del(s.Context(), key).Err())
	holder := s.Await("claim", v1alpha1.Held)

	s.queue("next", claimSpec{Key: key})
	s.Must(redis.Set(s.Context(), key, "billing-job", time.Hour).Err())
	s.says(s.Await("claim", v1alpha1.Stopping, v1alpha1.ReasonLost), "has taken the key")
	s.Must(redis.Del(s.Context(), key).Err())
	s.Stays(time.Second, "next", v1alpha1.Waiting) // its holder may still be at work
	s.handOff(holder, "next")
}
