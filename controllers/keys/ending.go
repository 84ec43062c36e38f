package keys

import (
	"context"
	"fmt"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/dlock-io/dlock/api/v1alpha1"
)

// endHolds records each hold that must stop or has ended. A claim keeps others
// out until the API server has taken its final status.
func (p *pass) endHolds() {
	inParallel(p.where(func(c *claim) bool {
		return c.holds() && (c.deleted || c.granting || !c.dirty && c.ruling.phase != v1alpha1.Held)
	}), p.endHold)
}

func (p *pass) endHold(c *claim) {
	switch {
	case c.deleted:
		p.deletePod(c, time.Time{})
	case c.granting:
		p.touch(c) // of two writes to one version, only one can land
	case c.ruling.phase.Final():
		// First, so that the gate of a pod that has not started can no longer be lifted.
		if !c.mustDeletePod() || p.deletePod(c, time.Time{}) {
			end := c.ruling
			end.message += c.pod.whyNotDeleted()
			p.write(c, p.status(c, end))
		}
	case c.phase == v1alpha1.Stopping || p.write(c, p.status(c, c.ruling)):
		deadline := p.entries[c.grant.UID].stopBy
		if !deadline.IsZero() && c.pod != nil && c.pod.stopBy.IsZero() {
			c.pod.stopped = false // it may have been given longer than is now left
		}
		if c.mustDeletePod() {
			p.deletePod(c, deadline)
		}
	}
}

// mustDeletePod reports whether ending the hold takes a deletion that is yet to be made.
func (c *claim) mustDeletePod() bool {
	s := c.pod
	return c.Gated() && c.madeForPod() && !s.over() && !s.reached && !s.stopped
}

// deletePod stops a gated holder, by the deadline if there is one. It reports
// whether the hold may end without another try.
func (p *pass) deletePod(c *claim, deadline time.Time) bool {
	s := c.pod
	options := []client.DeleteOption{client.Preconditions{UID: &s.uid}}
	if !deadline.IsZero() {
		// The kubelet needs a moment to act, and a grace of 0 would hide whether it did.
		left := int64((time.Until(deadline) - 2*time.Second) / time.Second)
		options = append(options, client.GracePeriodSeconds(max(min(left, s.grace), 1)))
	}
	err := p.api(func(ctx context.Context) error {
		return p.Client.Delete(ctx, &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Namespace: c.Namespace, Name: c.PodName()}}, options...)
	})
	if apierrors.IsForbidden(err) || apierrors.IsInvalid(err) || apierrors.IsBadRequest(err) { // as by an admission policy
		if s.refusal == "" {
			s.refusal, c.dirty = v1alpha1.Plain(err.Error(), 400), true
		}
		if _, forced := p.broken(c); forced || c.deleted {
			err = p.keepFromStarting(c)
		}
	} else if err == nil || apierrors.IsConflict(err) { // in a conflict, the name is another pod's now
		s.refusal, err = "", nil
	}
	if client.IgnoreNotFound(err) != nil {
		return p.ok(fmt.Errorf("stopping pod %s: %w", c.PodName(), err))
	}
	s.stopped, s.stopBy = true, deadline
	return true
}

// keepFromStarting stands in for a refused deletion in a forced break. The
// breaker vouches for a pod on a node. One that has none has nothing to stop
// yet, so it is failed, or it could start later without the lock.
func (p *pass) keepFromStarting(c *claim) error {
	var live corev1.Pod
	if err := p.get(c.Namespace, c.PodName(), &live); err != nil || live.UID != c.pod.uid || live.Spec.NodeName != "" {
		return err
	}
	ended := live.DeepCopy()
	ended.Status.Phase, ended.Status.Reason = corev1.PodFailed, "Lock"+string(v1alpha1.ReasonBroken)
	ended.Status.Message = "dlock did not run the pod: its lock was broken by force"
	return p.api(func(ctx context.Context) error {
		return p.Client.Status().Patch(ctx, ended, client.MergeFromWithOptions(&live, client.MergeFromWithOptimisticLock{}))
	})
}

// whyNotDeleted is a clause for a claim's message, or "".
func (s *pod) whyNotDeleted() string {
	if s == nil || s.refusal == "" {
		return ""
	}
	return "; dlock may not delete the pod (" + s.refusal + ")"
}
