package keys

import (
	"cmp"
	"context"
	"fmt"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller/controllerutil"

	"github.com/dlock-io/dlock/api/v1alpha1"
)

// status is the whole status that gives c the verdict v, with this term's stamp.
func (p *pass) status(c *claim, v verdict) (s v1alpha1.DistributedLockStatus) {
	if c.OwnsStatus() {
		c.Status.DeepCopyInto(&s)
	}
	v = cmp.Or(v, waiting(v1alpha1.ReasonQueued, "in the queue"))
	s.ClaimUID, s.Epoch, s.ObservedGeneration = c.UID, p.epoch, c.Generation
	s.Phase, s.Reason, s.BlockedBy = v.phase, v.reason, v.blockedBy
	s.Arrival, s.QueuedAt = c.place.Arrival, &metav1.MicroTime{Time: c.queuedAt}
	s.Claimant, s.Holder = v1alpha1.Plain(c.Claimant(), 300), ""
	s.Pod = c.pod.status()
	s.Mode = v1alpha1.Shared
	if c.Spec.Limit() == 1 {
		s.Mode = v1alpha1.Exclusive
	}
	switch {
	case v.phase.Final():
		s.ReleasedAt, s.ExpiresAt, s.LeaseExpiresAt = &metav1.MicroTime{Time: time.Now()}, nil, nil
	case v.phase.Holding():
		s.Holder = s.Claimant
		s.ExpiresAt, s.LeaseExpiresAt = p.expiry(c, c.acquiredAt())
	}

	if v.reason == v1alpha1.ReasonTimedOut {
		v.message = fmt.Sprintf("not granted within its waitTimeout of %s: %s", c.Spec.WaitTimeout.Or(0), v.message)
	}
	set := func(kind string, holds bool) {
		condition := metav1.Condition{Type: kind, Status: metav1.ConditionFalse, Reason: string(v.reason), Message: v.message, ObservedGeneration: c.Generation}
		if holds {
			condition.Status = metav1.ConditionTrue
		}
		meta.SetStatusCondition(&s.Conditions, condition)
	}
	set(v1alpha1.ConditionAcquired, v.phase == v1alpha1.Held)
	set(v1alpha1.ConditionReady, v.phase == v1alpha1.Held)
	if v.phase == v1alpha1.Failed {
		set(v1alpha1.ConditionStalled, true)
	}
	return s
}

// write sets a claim's status, if the claim is still at the version that is known.
func (p *pass) write(c *claim, status v1alpha1.DistributedLockStatus) bool {
	if c.overtaken {
		return false
	}
	landed := p.swap(c, "writing the status", func(ctx context.Context, object *v1alpha1.DistributedLock) error {
		object.Status = status
		return p.Client.Status().Update(ctx, object)
	})
	if !landed && c.overtaken && p.mustOutrunEdits(c, status) {
		p.outrunEdits(c, status)
	}
	return landed
}

// touch makes a new version of a claim. The API server makes none for a write
// that changes nothing, so this one moves queuedAt by a microsecond.
func (p *pass) touch(c *claim) bool {
	status := p.status(c, c.shown)
	status.QueuedAt.Time = status.QueuedAt.Add(-time.Microsecond)
	return p.write(c, status)
}

// setFinalizer adds or removes dlock's finalizer, on the same terms as write.
func (p *pass) setFinalizer(c *claim, present bool) bool {
	return p.swap(c, "changing the finalizer", func(ctx context.Context, object *v1alpha1.DistributedLock) error {
		if present {
			controllerutil.AddFinalizer(object, v1alpha1.Finalizer)
		} else {
			controllerutil.RemoveFinalizer(object, v1alpha1.Finalizer)
		}
		return p.Client.Patch(ctx, object, client.MergeFromWithOptions(c.DistributedLock, client.MergeFromWithOptimisticLock{}))
	})
}

// swap makes one compare-and-swap, and reports whether it is known to have landed.
func (p *pass) swap(c *claim, what string, change func(context.Context, *v1alpha1.DistributedLock) error) bool {
	if c.overtaken {
		return false
	}
	object := c.DeepCopy()
	err := p.api(func(ctx context.Context) error { return change(ctx, object) })
	switch {
	case apierrors.IsConflict(err) || apierrors.IsNotFound(err):
		c.overtaken = true
		return false
	case err != nil:
		return p.ok(fmt.Errorf("%s of claim %s: %w", what, c.Name, err))
	}
	object.ManagedFields, c.refreshAt = nil, time.Time{}
	c.overtaken = object.Version() == c.version && c.DeletionTimestamp != nil && len(object.Finalizers) == 0 // it is gone
	c.update(object)
	return true
}
