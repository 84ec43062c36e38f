package stores

import (
	"context"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/dlock-io/dlock/api/v1alpha1"
	"github.com/dlock-io/dlock/controllers/watch"
)

// oneClaim is an API server with one claim, which notes a patch.
type oneClaim struct {
	client.Client
	phase   v1alpha1.Phase
	patched bool
}

func (c *oneClaim) List(_ context.Context, list client.ObjectList, _ ...client.ListOption) error {
	list.(*v1alpha1.DistributedLockList).Items = []v1alpha1.DistributedLock{{
		ObjectMeta: metav1.ObjectMeta{UID: "claim"},
		Status:     v1alpha1.DistributedLockStatus{ClaimUID: "claim", Phase: c.phase},
	}}
	return nil
}

func (c *oneClaim) Patch(context.Context, client.Object, client.Patch, ...client.PatchOption) error {
	c.patched = true
	return nil
}

func TestDeletedBackendOutlivesAGrantThatTheWatchHasYetToShow(t *testing.T) {
	backend := defaultBackend()
	backend.DeletionTimestamp, backend.Finalizers = new(metav1.Now()), []string{v1alpha1.Finalizer}
	for phase, wantGone := range map[v1alpha1.Phase]bool{v1alpha1.Waiting: true, v1alpha1.Held: false} {
		c := &oneClaim{phase: phase}
		if err := NewPool(watch.NewView(), "", nil, nil).report(t.Context(), c, backend, usage{live: 1}); err != nil || c.patched != wantGone {
			t.Errorf("with a claim that is %s, the finalizer's removal is %t, with the error %v", phase, c.patched, err)
		}
	}
}
