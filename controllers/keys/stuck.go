package keys

import (
	"context"
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/dlock-io/dlock/api/v1alpha1"
)

// unplacedPatience is how many times longer a pod may be unschedulable than
// failing, since a node may be on its way.
const unplacedPatience = 6

// trouble times a pod's failure to start.
type trouble struct {
	since     time.Time
	failing   bool // rather than unplaced
	fineSince time.Time
	pullBegan time.Time // the latest image pull that is known, by the node's clock
	listAgain time.Time // when to list its Events again, after a failure
}

// stuck reports whether a gated holder must make way, so that a bad rollout
// cannot keep the lock from its own fix.
func (p *pass) stuck(c *claim) bool {
	if c.phase != v1alpha1.Held || !c.Gated() || c.pod.last == nil || c.pod.last.Asking == nil || metav1.GetControllerOfNoCopy(c.pod.last.Asking.Pod) == nil {
		return false
	}
	asking, t, now := c.pod.last.Asking, &c.pod.trouble, time.Now()
	if !asking.Failing && !asking.Unplaced {
		if t.fineSince.IsZero() {
			t.fineSince = now
		}
		return false
	}
	// A container that crashes in a loop looks fine for a while after each restart.
	recovered := !t.fineSince.IsZero() && now.Sub(t.fineSince) > p.StuckAfter/5
	if t.since.IsZero() || recovered || t.failing != asking.Failing {
		t.since, t.failing = now, asking.Failing
	}
	t.fineSince = time.Time{}

	limit := p.StuckAfter
	if !t.failing {
		limit *= unplacedPatience
	}
	if end := t.since.Add(limit); now.Before(end) {
		c.alarm.at(end)
		return false
	}
	c.alarm.at(now.Add(time.Second))
	// A waiter that the backend alone keeps out would gain nothing.
	wanted := slices.ContainsFunc(p.claims, func(other *claim) bool { return other.competes() && other.behind != nil })
	if !wanted || t.failing || c.pod.node == "" {
		return wanted
	}
	pulling, err := p.pulling(c)
	return p.ok(err) && !pulling
}

// pulling reports whether a pod that seems to lack its volumes and network is
// past them, and pulling an image. Some kubelets write no status until the pull
// ends, so only an Event tells. That is remembered, since Events expire.
// After a failed list, the pod is taken to be pulling for a while.
func (p *pass) pulling(c *claim) (bool, error) {
	t := &c.pod.trouble
	known := func() bool { return !t.pullBegan.IsZero() && !t.pullBegan.Before(c.pod.last.Asking.SandboxChanged) }
	if known() || time.Now().Before(t.listAgain) {
		return true, nil
	}
	var pulls corev1.EventList
	err := p.api(func(ctx context.Context) error {
		return p.Client.List(ctx, &pulls, client.InNamespace(c.Namespace), client.MatchingFields{"involvedObject.uid": string(c.pod.uid), "reason": "Pulling"})
	})
	if err != nil && !apierrors.IsForbidden(err) { // a missing right must not let a stuck pod hold for ever
		t.listAgain = time.Now().Add(p.StuckAfter / 5)
		return false, fmt.Errorf("listing the Events of pod %s: %w", c.PodName(), err)
	}
	for i := range pulls.Items {
		t.pullBegan = latest(t.pullBegan, pulls.Items[i].LastTimestamp.Time)
	}
	return known(), nil
}
