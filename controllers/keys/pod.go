package keys

import (
	"fmt"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/dlock-io/dlock/api/v1alpha1"
	"github.com/dlock-io/dlock/controllers/watch"
)

// pod is what is known of the pod that a claim ends with. The methods that only
// ask something of it take a nil pod.
type pod struct {
	uid   types.UID // "" until a pod of that name has been found
	node  string
	grace int64
	last  *watch.Pod // nil if it was never seen

	mirrored bool // the view has shown it, and so will tell of its end
	gone     bool
	unbound  bool // it was seen deleted before it reached a node
	reached  bool // it has been at its release point

	nodeKnown bool
	vigil     map[string]*nodeVigil // the nodes that may still run it, once it has vanished
	trouble   trouble

	stopped bool      // this term has deleted it, or a forced break has done without
	stopBy  time.Time // the deadline that it was given then, if any
	refusal string    // why the API server would not delete it
}

func newPod(claim *v1alpha1.DistributedLock) *pod {
	if claim.PodName() == "" {
		return nil
	}
	return &pod{uid: claim.MadeFor()}
}

func (s *pod) hear(change watch.Change[*watch.Pod]) {
	if change.New == nil || change.New.UID != s.uid {
		return
	}
	s.note(change.New)
	if change.Deleted {
		s.gone, s.unbound = true, s.node == "" && !change.Listed
	}
}

// note takes in a state of the pod, which may be older than one from a live read.
func (s *pod) note(seen *watch.Pod) {
	if s.last == nil || !s.last.Ended || seen.Ended && s.last.Outcome == "" {
		s.last = seen
	}
	s.uid, s.grace = seen.UID, max(s.grace, seen.Grace)
	s.reached = s.reached || seen.Asking != nil && seen.Asking.AtReleasePoint
	s.noteNode(seen.Node)
}

// noteNode may learn the node after the pod has vanished. The other nodes then no longer count.
func (s *pod) noteNode(name string) {
	if name != "" && name != s.node {
		s.node, s.vigil = name, nil
	}
}

// findPod brings c.pod up to date. The view may lag behind the claim, so a live
// read decides which pod a name means, and that a pod is gone.
func (p *pass) findPod(c *claim) error {
	s := c.pod
	if s == nil {
		return nil
	}
	if pinned := c.Status.Pod; pinned != nil && c.OwnsStatus() {
		if pinned.UID != s.uid { // the status has the last word
			*s = pod{uid: pinned.UID}
		}
		s.grace = max(s.grace, pinned.GracePeriodSeconds)
		s.noteNode(pinned.Node)
	}
	if seen := p.View.Pods.Get(c.Namespace, c.PodName()); seen != nil && seen.UID == s.uid {
		s.note(seen)
		s.mirrored = true
	}
	// The garbage collector can be quicker than the view to see that the pod is leaving.
	collectable := c.phase.Holding() && c.DeletionTimestamp != nil && len(c.OwnerReferences) > 0 && !c.Gated() && !s.leaving()
	if s.gone || s.mirrored && !collectable || c.phase.Final() && !c.unsettled && !c.madeForPod() {
		return nil
	}

	var live corev1.Pod
	switch err := p.get(c.Namespace, c.PodName(), &live); {
	case client.IgnoreNotFound(err) != nil:
		return fmt.Errorf("reading pod %s: %w", c.PodName(), err)
	case err == nil && (s.uid == "" || s.uid == live.UID):
		s.note(watch.NewPod(&live))
		c.alarm.at(time.Now().Add(2 * time.Second)) // in case the view misses its whole life
	default:
		s.gone = s.uid != ""
	}
	return nil
}

func (c *claim) madeForPod() bool { return c.MadeFor() != "" }

// ended reports whether the pod is known to run nothing, now or later.
func (s *pod) ended() bool { return s != nil && (s.unbound || s.last != nil && s.last.Ended) }

func (s *pod) over() bool { return s.ended() || s != nil && s.gone }

func (s *pod) leaving() bool { return s != nil && (s.gone || s.last != nil && s.last.Terminating) }

// gated reports whether the pod has yet to be let in.
func (s *pod) gated() bool {
	return s != nil && s.last != nil && s.last.Asking != nil && len(s.last.Asking.Pod.Spec.SchedulingGates) > 0
}

func (s *pod) outcome() v1alpha1.Outcome {
	switch {
	case s.last != nil && s.last.Ended:
		return s.last.Outcome
	case s.unbound:
		return v1alpha1.OutcomeFailed
	}
	return ""
}

// status is what must be remembered of the pod in case it vanishes.
func (s *pod) status() *v1alpha1.PodStatus {
	if s == nil || s.uid == "" {
		return nil
	}
	return &v1alpha1.PodStatus{UID: s.uid, Node: s.node, GracePeriodSeconds: s.grace, Outcome: s.outcome()}
}

// podEnd says why a holder's pod no longer needs the lock, if that is so.
func (p *pass) podEnd(c *claim) (verdict, error) {
	switch s := c.pod; {
	case s.ended():
		return released(v1alpha1.ReasonPodEnded, fmt.Sprintf("pod %s has ended", c.PodName())), nil
	case s.reached && c.madeForPod():
		return released(v1alpha1.ReasonReleasePoint, fmt.Sprintf("pod %s reached its release-on point", c.PodName())), nil
	case s.gone:
		return p.vanishedPodEnd(c)
	case s.node == "":
		return verdict{}, nil
	}
	// A node that was never there has not been given up: its pod may be early.
	c.pod.nodeKnown = c.pod.nodeKnown || c.shown.reason == v1alpha1.ReasonNodeUnreachable || p.View.Nodes.Get("", c.pod.node) != nil
	if !c.pod.nodeKnown {
		return verdict{}, nil
	}
	how, err := p.givenUp(c, c.pod.node)
	if how == "" {
		return verdict{}, err
	}
	return released(v1alpha1.ReasonNodeGivenUp, how), nil
}

// untilPodEnds says what a pod's hold waits for.
func (p *pass) untilPodEnds(c *claim) verdict {
	if name := p.unreachableNode(c.pod); name != "" {
		return held(v1alpha1.ReasonNodeUnreachable, fmt.Sprintf("node %[1]s is unreachable, so pod %[2]s may still run; once the node is surely off, "+
			"free the lock with kubectl delete node %[1]s, or kubectl taint node %[1]s %[3]s:NoExecute", name, c.PodName(), corev1.TaintNodeOutOfService))
	}
	switch {
	case c.pod.gone && c.pod.node == "":
		return held(v1alpha1.ReasonUntilPodEnds, fmt.Sprintf("held until every node has been Ready for the %s that stopping it could take", c.pod.timeToStop()))
	case c.pod.gone:
		return held(v1alpha1.ReasonUntilPodEnds, fmt.Sprintf("held until node %s has been Ready for the %s that stopping it could take", c.pod.node, c.pod.timeToStop()))
	case c.Spec.TTL != nil:
		return held(v1alpha1.ReasonUntilPodEnds, fmt.Sprintf("held until pod %s ends, with a limit of %s", c.PodName(), c.Spec.TTL.Duration))
	}
	return held(v1alpha1.ReasonUntilPodEnds, fmt.Sprintf("held until pod %s ends", c.PodName()))
}
