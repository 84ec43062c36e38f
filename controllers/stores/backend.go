package stores

import (
	"context"
	"fmt"
	"time"

	"github.com/go-logr/logr"
	"golang.org/x/sync/errgroup"
	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller/controllerutil"

	"github.com/dlock-io/dlock/api/v1alpha1"
)

const reportEvery = 100 * time.Millisecond

// Report keeps each LockBackend's status and finalizer current, and creates the
// default backend if told to. The leader runs it, until ctx ends.
func (p *Pool) Report(ctx context.Context, c client.Client, createDefault bool) {
	usages := &usages{byBackend: map[string]usage{}, firstUse: make(chan struct{}, 1)}
	p.view.Claims.Subscribe(ctx, usages.claimsChanged)

	for ctx.Err() == nil {
		round, cancel := context.WithTimeout(ctx, apiTimeout)
		var writes errgroup.Group
		if createDefault && p.view.Backends.Get("", v1alpha1.DefaultBackend) == nil {
			writes.Go(func() error { return client.IgnoreAlreadyExists(c.Create(round, defaultBackend())) })
		}
		for _, backend := range p.view.Backends.List() {
			u := usages.of(backend.Name)
			writes.Go(func() error { return p.report(round, c, backend, u) })
		}
		pause := reportEvery
		if err := writes.Wait(); client.IgnoreNotFound(err) != nil && !apierrors.IsConflict(err) && ctx.Err() == nil {
			logr.FromContextOrDiscard(ctx).Error(err, "updating a backend")
			pause = time.Second
		}
		cancel()
		select {
		case <-ctx.Done():
		case <-usages.firstUse:
		case <-time.After(pause):
		}
	}
}

func defaultBackend() *v1alpha1.LockBackend {
	return &v1alpha1.LockBackend{
		ObjectMeta: metav1.ObjectMeta{Name: v1alpha1.DefaultBackend},
		Spec:       v1alpha1.LockBackendSpec{Kubernetes: &v1alpha1.KubernetesStore{}, NamespaceSelector: &metav1.LabelSelector{}},
	}
}

func (p *Pool) report(ctx context.Context, c client.Client, seen *v1alpha1.LockBackend, u usage) error {
	backend := seen.DeepCopy()
	// The view may show as waiting a claim that was granted just before the deletion.
	if backend.DeletionTimestamp != nil && controllerutil.ContainsFinalizer(backend, v1alpha1.Finalizer) && u.holders == 0 && u.live > 0 {
		var err error
		if u.holders, err = liveHolders(ctx, c, backend.Name); err != nil {
			return err
		}
	}
	var edited bool
	switch {
	case backend.DeletionTimestamp == nil && u.inUse():
		edited = controllerutil.AddFinalizer(backend, v1alpha1.Finalizer)
	case u.holders == 0:
		edited = controllerutil.RemoveFinalizer(backend, v1alpha1.Finalizer)
	}
	if edited {
		return c.Patch(ctx, backend, client.MergeFromWithOptions(seen, client.MergeFromWithOptimisticLock{}))
	}

	store := p.Get(backend.Name)
	if store == nil || store.UID != backend.UID {
		return nil
	}
	if state := store.State(); state.Backend != nil && state.Backend.Generation == backend.Generation {
		describe(backend, state)
	}
	if equality.Semantic.DeepEqual(seen.Status, backend.Status) {
		return nil
	}
	return c.Status().Update(ctx, backend)
}

func liveHolders(ctx context.Context, c client.Client, backend string) (holders int, err error) {
	var claims v1alpha1.DistributedLockList
	if err := c.List(ctx, &claims, client.MatchingFields{"spec.backend": backend}); err != nil {
		return 0, fmt.Errorf("listing the claims on backend %s: %w", backend, err)
	}
	for i := range claims.Items {
		if claims.Items[i].Phase().Holding() {
			holders++
		}
	}
	return holders, nil
}

func describe(backend *v1alpha1.LockBackend, state State) {
	status := &backend.Status
	status.Store, status.ObservedGeneration, status.LeaseDuration = kindOf(backend.Spec), backend.Generation, ""
	if backend.Spec.Kubernetes == nil {
		status.LeaseDuration = state.Lease.String()
	}
	ready := metav1.Condition{
		Type: v1alpha1.ConditionReady, Status: metav1.ConditionTrue, Reason: reasonFor(state.Problem),
		Message: "the store can grant", ObservedGeneration: backend.Generation,
	}
	switch {
	case backend.DeletionTimestamp != nil:
		ready.Status, ready.Reason, ready.Message = metav1.ConditionFalse, "Deleting", "the backend grants no more, and goes when its holders have ended"
	case state.Problem != nil:
		ready.Status, ready.Message = metav1.ConditionFalse, v1alpha1.Plain(state.Problem.Error(), 1024)
	}
	meta.SetStatusCondition(&status.Conditions, ready)
	if state.Warning == "" {
		meta.RemoveStatusCondition(&status.Conditions, v1alpha1.ConditionDurable)
		return
	}
	meta.SetStatusCondition(&status.Conditions, metav1.Condition{
		Type: v1alpha1.ConditionDurable, Status: metav1.ConditionFalse, Reason: "CanDropLocks",
		Message: v1alpha1.Plain(state.Warning, 1024), ObservedGeneration: backend.Generation,
	})
}
