package e2e

import (
	"fmt"
	"slices"
	"sync"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/watch"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/dlock-io/dlock/api/v1alpha1"
	"github.com/dlock-io/dlock/backends"
	"github.com/dlock-io/dlock/test/rig"
)

// guarded is the resource that two clusters' holders use.
type guarded struct {
	mu        sync.Mutex
	inside    []*v1alpha1.DistributedLock
	written   int64 // the last exclusive token
	highest   int64
	namespace []string // of each holder in turn
}

func (g *guarded) enter(claim *v1alpha1.DistributedLock) error {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.inside, g.namespace = append(g.inside, claim), append(g.namespace, claim.Namespace)
	var room backends.Room
	for _, holder := range g.inside {
		if !room.Admit(int(holder.Spec.Limit())) {
			return fmt.Errorf("%s holds beside %s", rig.Describe(claim), rig.Describe(g.inside[0]))
		}
	}
	token, floor := claim.Status.FencingToken, g.written
	if claim.Spec.Limit() == 1 {
		floor, g.written = g.highest, token
	}
	if g.highest = max(g.highest, token); token <= floor {
		return fmt.Errorf("%s came after the token %d", rig.Describe(claim), floor)
	}
	return nil
}

func (g *guarded) leave(claim *v1alpha1.DistributedLock) {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.inside = slices.DeleteFunc(g.inside, func(holder *v1alpha1.DistributedLock) bool { return holder == claim })
}

// work has each of a namespace's next holders use g briefly, and release.
func (s storeScene) work(g *guarded, changes watch.Interface, holders int) error {
	defer changes.Stop()
	var working errgroup.Group
	for seen := map[string]bool{}; len(seen) < holders; {
		change, open := <-changes.ResultChan()
		claim, isClaim := change.Object.(*v1alpha1.DistributedLock)
		if !open || !isClaim {
			return fmt.Errorf("only %d of %d claims were served", len(seen), holders)
		}
		if claim.Phase() != v1alpha1.Held || seen[claim.Name] {
			continue
		}
		seen[claim.Name] = true
		working.Go(func() error {
			err := g.enter(claim)
			time.Sleep(5 * time.Millisecond)
			g.leave(claim)
			if err != nil {
				s.T.Error(err)
			}
			return s.Client.Delete(s.T.Context(), claim)
		})
	}
	return working.Wait()
}

func TestTwoClustersShareAStore(t *testing.T) {
	t.Parallel()
	other := rig.New(t, rig.Options{Replicas: 1, OperatorArgs: []string{"--leader-lease=60s"}})
	onEach(t, storeKinds(), func(t *testing.T, kind string) {
		oneKeySpace := func(spec *v1alpha1.LockBackendSpec) {
			spec.KeyScope, spec.Prefix = v1alpha1.ScopeGlobal, new("clusters")
		}
		a, b := newStoreScene(t, cluster, kind, oneKeySpace), newStoreScene(t, other, kind, oneKeySpace)

		first := a.hold("first", claimSpec{})
		const each = 100
		modes := []claimSpec{{}, {}, {Mode: v1alpha1.Shared}, {Mode: v1alpha1.Shared}, {}, {MaxHolders: 2}, {MaxHolders: 2}, {MaxHolders: 2}}
		for i := range each {
			a.ask(fmt.Sprint("claim-", i), modes[i%len(modes)])
			b.ask(fmt.Sprint("claim-", i), modes[i%len(modes)])
		}
		a.Must(mentions(b.Await("claim-0", v1alpha1.Waiting, v1alpha1.ReasonHeldElsewhere).Status.BlockedBy, a.Namespace+"/first"))
		a.Delete(first)
		g := &guarded{}
		var clusters errgroup.Group
		for _, s := range []storeScene{a, b} {
			changes, err := s.Client.Watch(s.Context(), &v1alpha1.DistributedLockList{}, client.InNamespace(s.Namespace))
			s.Must(err)
			clusters.Go(func() error { return s.work(g, changes, each) })
		}
		a.Must(clusters.Wait())
		if turns := len(slices.Compact(g.namespace)); turns < each/2 {
			t.Errorf("the clusters took only %d turns, so one starved the other", turns)
		}

		// The same scheduled pod in both.
		var pods []*corev1.Pod
		for _, s := range []storeScene{a, b} {
			s.Create(&batchv1.Job{
				ObjectMeta: metav1.ObjectMeta{
					Name: "report", OwnerReferences: ownedBy("batch/v1", "CronJob", "report"),
					Annotations: map[string]string{batchv1.CronJobScheduledTimestampAnnotation: "2027-01-04T03:00:00Z"},
				},
				Spec: batchv1.JobSpec{Template: templateWith(nil, corev1.RestartPolicyNever)},
			})
			pods = append(pods, s.Pod("report", rig.Asking("report", "backend", s.backend, "once-per", "Schedule"), func(pod *corev1.Pod) {
				pod.OwnerReferences = ownedBy("batch/v1", "Job", "report")
			}))
			if s == a {
				a.Run(pods[0], a.Node())
			}
		}
		a.Finish(pods[0], 0)
		podScene{b.Scene}.awaitUnrun(pods[1], corev1.PodSucceeded, "LockDuplicate")
	})
}
