package e2e

import (
	"fmt"
	"strconv"
	"strings"
	"testing"
	"time"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/dlock-io/dlock/api/v1alpha1"
	"github.com/dlock-io/dlock/test/rig"
)

func newDefaultScene(t *testing.T) storeScene {
	t.Helper()
	t.Parallel()
	return storeScene{Scene: cluster.Scene(t), backend: v1alpha1.DefaultBackend}
}

func TestLockMovesOnWhenItsPodDies(t *testing.T) {
	t.Parallel()
	onEach(t, allKinds(), func(t *testing.T, kind string) {
		s := newStoreScene(t, cluster, kind)
		pod := s.Pod("migrate", nil)
		s.Run(pod, s.Node())
		first := s.hold("first", forPod(pod.Name))
		if first.Status.Holder != "pod/migrate" || first.Status.Reason != v1alpha1.ReasonUntilPodEnds || !first.Finalized() ||
			first.Status.Pod.UID != pod.UID || (first.Status.ExpiresAt == nil) != (kind == kindKubernetes) {
			t.Errorf("the holder's status is %+v", first.Status)
		}
		second := s.queue("second", claimSpec{})
		if second.Status.BlockedBy != "first" || second.Status.Holder != "" || meta.IsStatusConditionTrue(second.Status.Conditions, v1alpha1.ConditionAcquired) {
			t.Errorf("the waiter's status is %+v", second.Status)
		}
		s.says(second, "first", "pod/migrate")
		s.awaitEntries(first)

		s.Must(s.ExitPod(s.Context(), pod, 137)) // the phase is still Running
		second = s.succeeds(first, "second")
		if ended := s.Await("first", v1alpha1.Released, v1alpha1.ReasonPodEnded); ended.Status.Holder != "" || second.Status.AcquiredAt.Before(ended.Status.ReleasedAt) {
			t.Errorf("the ended claim's status is %+v", ended.Status)
		}
		s.awaitEntries(second)
		s.Delete(second)
		s.awaitEntries()
		s.Delete(first)
		s.AwaitGone(first)
	})
}

func TestWaitersAreServedByPriorityThenArrival(t *testing.T) {
	s := newDefaultScene(t)
	holder := s.hold("holder", claimSpec{Priority: -5})
	s.ask("z-early", claimSpec{})
	s.ask("a-late", claimSpec{})
	raised := s.ask("raised", claimSpec{Priority: -1})
	s.ask("urgent", claimSpec{Priority: 1})
	s.Patch(raised, func() { raised.Spec.Priority = 2 })
	s.Eventually(func() error {
		if by := s.Await("urgent", v1alpha1.Waiting).Status.BlockedBy; by != "raised" {
			return fmt.Errorf("urgent is blocked by %s", by)
		}
		return nil
	})
	for _, next := range []string{"raised", "urgent", "z-early", "a-late"} {
		holder = s.handOff(holder, next)
	}
}

func TestReadersShareAndDoNotStarveAWriter(t *testing.T) {
	t.Parallel()
	onEach(t, allKinds(), func(t *testing.T, kind string) {
		s, reader := newStoreScene(t, cluster, kind), claimSpec{Mode: v1alpha1.Shared}
		first, second := s.hold("reader-1", reader), s.hold("reader-2", reader)
		s.awaitEntries(first, second)
		s.queue("writer", claimSpec{})
		s.queue("reader-3", reader)
		s.queue("reader-4", reader)
		s.Delete(first)
		s.Stays(300*time.Millisecond, "writer", v1alpha1.Waiting)
		writer := s.handOff(second, "writer")
		s.Await("reader-3", v1alpha1.Waiting)
		s.awaitEntries(s.handOff(writer, "reader-3"), s.succeeds(writer, "reader-4"))
	})
}

func TestSemaphoreTakesItsStrictestLimit(t *testing.T) {
	t.Parallel()
	onEach(t, allKinds(), func(t *testing.T, kind string) {
		s := newStoreScene(t, cluster, kind)
		loose, strict := s.hold("loose", claimSpec{MaxHolders: 5}), s.hold("strict", claimSpec{MaxHolders: 2})
		s.queue("third", claimSpec{MaxHolders: 5})
		s.queue("fourth", claimSpec{MaxHolders: 5})
		s.awaitEntries(loose, s.handOff(strict, "third"), s.Await("fourth", v1alpha1.Held))
	})
}

func TestWaitTimeout(t *testing.T) {
	s := newDefaultScene(t)
	s.hold("reader", claimSpec{Mode: v1alpha1.Shared, WaitTimeout: seconds(0)})
	s.ask("try", claimSpec{WaitTimeout: seconds(0)})
	if try := s.Await("try", v1alpha1.Failed, v1alpha1.ReasonTimedOut); try.Status.BlockedBy != "reader" || !meta.IsStatusConditionTrue(try.Status.Conditions, v1alpha1.ConditionStalled) {
		t.Errorf("the status is %+v", try.Status)
	}
	s.ask("patient", claimSpec{WaitTimeout: seconds(1)})
	s.hold("behind", claimSpec{Mode: v1alpha1.Shared})
	patient := s.Await("patient", v1alpha1.Failed, v1alpha1.ReasonTimedOut)
	if waited := patient.Status.ReleasedAt.Sub(patient.Status.QueuedAt.Time); waited < time.Second {
		t.Errorf("it gave up after %s", waited)
	}
}

func TestTTLEndsAHoldUnlessItIsRenewed(t *testing.T) {
	s := newDefaultScene(t)
	const ttl = 6 * time.Second
	s.ask("fixed", claimSpec{TTL: seconds(1)})
	renewed := &v1alpha1.DistributedLock{
		ObjectMeta: metav1.ObjectMeta{Name: "renewed", Annotations: map[string]string{v1alpha1.AnnotationRenewedAt: "0"}},
		Spec:       claimSpec{Key: "orders", TTL: v1alpha1.NewDuration(ttl)},
	}
	s.Create(renewed)
	dead := renewed.DeepCopy()
	dead.ObjectMeta, dead.Spec.TTL = metav1.ObjectMeta{Name: "dead", Annotations: map[string]string{v1alpha1.AnnotationRenewedAt: "0"}}, seconds(1)
	s.Create(dead)
	s.ask("last", claimSpec{})

	var lastRenewal time.Time
	for i, end := 1, time.Now().Add(ttl+2*time.Second); time.Now().Before(end); i++ {
		lastRenewal = time.Now()
		s.annotate(renewed, v1alpha1.AnnotationRenewedAt, strconv.Itoa(i))
		if expires := renewed.Status.ExpiresAt; renewed.Phase().Final() || expires != nil && expires.After(time.Now().Add(ttl)) {
			t.Fatalf("a renewed claim has the status %+v", renewed.Status)
		}
		time.Sleep(250 * time.Millisecond)
	}
	if fixed := s.Await("fixed", v1alpha1.Released, v1alpha1.ReasonExpired); fixed.Status.ReleasedAt.Sub(fixed.Status.AcquiredAt.Time) < time.Second {
		t.Errorf("it expired early: %+v", fixed.Status)
	}
	s.Await("dead", v1alpha1.Failed, v1alpha1.ReasonExpired)
	last := s.succeeds(s.Await("renewed", v1alpha1.Released, v1alpha1.ReasonExpired), "last")
	if early := lastRenewal.Add(ttl).Sub(last.Status.AcquiredAt.Time); early > 0 {
		t.Errorf("the lock moved on %s early", early)
	}
}

func TestUncontendedClaimCostsOneWriteAndAHandOffOneMore(t *testing.T) {
	s := newDefaultScene(t)
	changes, err := s.Client.Watch(s.Context(), &v1alpha1.DistributedLockList{}, client.InNamespace(s.Namespace))
	s.Must(err)
	defer changes.Stop()
	holder := s.hold("holder", claimSpec{})
	for i := range 5 {
		s.queue(fmt.Sprint("waiter-", i), claimSpec{})
	}
	s.handOff(holder, "waiter-0")
	s.Stays(300*time.Millisecond, "waiter-1", v1alpha1.Waiting)
	s.ask("end", claimSpec{Key: "other"})

	var writes []string
	for change := range changes.ResultChan() {
		claim := change.Object.(*v1alpha1.DistributedLock)
		if claim.Name == "end" {
			break
		}
		if change.Type == "MODIFIED" {
			writes = append(writes, claim.Name)
		}
	}
	if got, want := strings.Join(writes, " "), "holder waiter-0 waiter-1 waiter-2 waiter-3 waiter-4 waiter-0"; got != want {
		t.Errorf("the operator wrote %s, want %s", got, want)
	}
}

func TestKubectlShowsSelectsAndWaitsForClaims(t *testing.T) {
	s := newDefaultScene(t)
	s.MustKubectl("{apiVersion: dlock.io/v1alpha1, kind: DistributedLock, metadata: {name: pay}, spec: {key: 'pay_lock:{1042}', ttl: 1h, holder: {identity: ana}}}", "apply", "-f-")
	s.MustKubectl("", "wait", "--for=condition=Acquired", "--timeout=60s", "dlock/pay")
	s.hold("other", claimSpec{Key: "заказы/日本"})
	table := s.MustKubectl("", "get", "dlock", "-o", "wide", "--field-selector=spec.key=pay_lock:{1042},spec.backend=default,status.phase=Held")
	lines := strings.Split(strings.TrimSpace(table), "\n")
	if header := strings.Join(strings.Fields(lines[0]), " "); len(lines) != 2 || header != "NAME KEY PHASE REASON HOLDER TOKEN EXPIRES AGE BACKEND MODE CLAIMANT BLOCKED-BY USER" {
		t.Errorf("kubectl get printed:\n%s", table)
	}
	s.Must(mentions(table, "UntilExpiry", "ana", "Exclusive", strconv.FormatInt(s.Await("pay", v1alpha1.Held).Status.FencingToken, 10)))
}

func TestClaimReleasedAsItIsGrantedLeavesNothing(t *testing.T) {
	t.Parallel()
	onEach(t, storeKinds(), func(t *testing.T, kind string) {
		s := newStoreScene(t, cluster, kind)
		for i := range 30 {
			claim := s.ask(fmt.Sprint("brief-", i), claimSpec{})
			time.Sleep(time.Duration(i) * 300 * time.Microsecond)
			s.Delete(claim)
		}
		last := s.hold("last", claimSpec{})
		s.awaitEntries(last)
		s.Delete(last)
		s.awaitEntries()
	})
}

func TestCopiedStatusGrantsNothing(t *testing.T) {
	s := newDefaultScene(t)
	holder := s.hold("holder", claimSpec{})
	restored := s.queue("restored", claimSpec{})
	s.Eventually(func() error {
		restored = s.Await("restored", v1alpha1.Waiting)
		restored.Status = holder.Status
		return s.Client.Status().Update(s.Context(), restored)
	})
	if restored = s.Await("restored", v1alpha1.Waiting, v1alpha1.ReasonQueued); restored.Status.FencingToken != 0 || restored.Status.Holder != "" {
		t.Errorf("the copy kept %+v", restored.Status)
	}
	s.handOff(holder, "restored")
}

func TestReentrySharesAGrantUntilTheWholeChainEnds(t *testing.T) {
	t.Parallel()
	onEach(t, allKinds(), func(t *testing.T, kind string) {
		s := newStoreScene(t, cluster, kind)
		outer := s.hold("outer", claimSpec{})
		s.queue("rival", claimSpec{})
		inner := s.hold("inner", claimSpec{Reenters: "outer"})
		s.queue("sibling", claimSpec{Reenters: "outer"})
		s.Delete(inner)
		sibling := s.Await("sibling", v1alpha1.Held)
		innermost := s.hold("innermost", claimSpec{Reenters: "sibling"})
		if token := outer.Status.FencingToken; inner.Status.FencingToken != token || innermost.Status.FencingToken != token {
			t.Errorf("the tokens are %d, %d and %d", token, inner.Status.FencingToken, innermost.Status.FencingToken)
		}
		s.Delete(outer)
		s.Delete(sibling)
		s.Stays(300*time.Millisecond, "rival", v1alpha1.Waiting)
		s.awaitEntries(outer)
		s.awaitEntries(s.handOff(innermost, "rival"))
	})
}

func TestReentryNeedsAHeldClaimThatIsNoLooser(t *testing.T) {
	s := newDefaultScene(t)
	s.hold("reader", claimSpec{Mode: v1alpha1.Shared})
	s.queue("writer", claimSpec{})
	for name, test := range map[string]struct {
		spec claimSpec
		want string
	}{
		"missing":   {claimSpec{Reenters: "nobody"}, "is no claim"},
		"itself":    {claimSpec{Reenters: "itself"}, "is no claim"},
		"other-key": {claimSpec{Reenters: "reader", Key: "other"}, "is no claim"},
		"waiting":   {claimSpec{Reenters: "writer"}, "not Held"},
		"stricter":  {claimSpec{Reenters: "reader"}, "more holders"},
	} {
		s.ask(name, test.spec)
		s.says(s.Await(name, v1alpha1.Failed, v1alpha1.ReasonRejected), test.want)
	}
}

func TestOnceGrantsAnIDOnceUntilItIsForgotten(t *testing.T) {
	t.Parallel()
	onEach(t, allKinds(), func(t *testing.T, kind string) {
		s := newStoreScene(t, cluster, kind)
		once := func(id string, remember float64) claimSpec {
			return claimSpec{Once: &v1alpha1.Once{ID: id, Remember: seconds(remember)}}
		}
		first := s.hold("first", once("order 1", 3600))
		s.queue("repeat", once("order 1", 3600))
		s.queue("failing", once("order 2", 3600))
		failing := s.handOff(first, "failing")
		s.says(s.Await("repeat", v1alpha1.Failed, v1alpha1.ReasonDuplicate), "order 1")

		s.queue("retry", once("order 2", 1))
		s.annotate(failing, v1alpha1.AnnotationRetry, "true")
		retry := s.handOff(failing, "retry")
		s.Stays(1200*time.Millisecond, "retry", v1alpha1.Held)
		s.ask("later", once("order 2", 1))
		s.awaitEntries(s.handOff(retry, "later"))
	})
}

func TestBreakEndsEachKindOfHolderAsSoonAsIsSafe(t *testing.T) {
	s := newDefaultScene(t)
	person := s.hold("person", claimSpec{})
	s.hold("nested", claimSpec{Reenters: "person"})
	s.queue("timed", claimSpec{TTL: seconds(3600)})
	s.annotate(person, v1alpha1.AnnotationBreak, "gone home\x1b[2J")
	s.says(s.Await("person", v1alpha1.Failed, v1alpha1.ReasonBroken), "broken by ", "gone home [2J")
	s.Await("nested", v1alpha1.Failed, v1alpha1.ReasonBroken)

	timed := s.succeeds(person, "timed")
	s.queue("next", claimSpec{})
	s.annotate(timed, v1alpha1.AnnotationBreak, "stuck")
	s.says(s.Await("timed", v1alpha1.Stopping, v1alpha1.ReasonBroken), "--force")
	s.Must(rig.InPhase(s.Stays(300*time.Millisecond, "next", v1alpha1.Waiting), v1alpha1.Waiting, v1alpha1.ReasonQueued))
	s.annotate(timed, v1alpha1.AnnotationBreakForce, "it is off")
	s.Await("timed", v1alpha1.Failed, v1alpha1.ReasonBroken)
	s.succeeds(timed, "next")
}
