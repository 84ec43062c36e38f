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
			p.write(c, p.status(c, c.ruling))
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

// deletePod stops a gated holder, by the deadline if there is one.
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
	if client.IgnoreNotFound(err) != nil && !apierrors.IsConflict(err) {
		return p.ok(fmt.Errorf("deleting pod %s: %w", c.PodName(), err))
	}
	s.stopped, s.stopBy = true, deadline
	return true
}
