package e2e

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"sync"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/tools/events"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/client/interceptor"

	"github.com/dlock-io/dlock/api/v1alpha1"
	"github.com/dlock-io/dlock/controllers/keys"
	"github.com/dlock-io/dlock/controllers/stores"
	"github.com/dlock-io/dlock/controllers/watch"
	"github.com/dlock-io/dlock/test/rig"
)

// outrun returns the operator's client, each of whose status writes in
// namespace comes just after an edit of the same claim. Before the second try
// on the claim "rival", another leader grants it.
func outrun(c *rig.Cluster, namespace string) client.WithWatch {
	// The test checks what these writes have done.
	merge := func(format string, value any) client.Patch {
		return client.RawPatch(client.Merge.Type(), fmt.Appendf(nil, format, value))
	}
	edit := func(ctx context.Context, claim client.Object) {
		if claim.GetNamespace() == namespace {
			_ = c.Client.Patch(ctx, claim.DeepCopyObject().(client.Object), merge(`{"spec": {"description": %q}}`, rand.Text()))
		}
	}
	var granting sync.Once
	return interceptor.NewClient(c.OperatorUser.Client, interceptor.Funcs{
		SubResourceUpdate: func(ctx context.Context, next client.Client, _ string, o client.Object, _ ...client.SubResourceUpdateOption) error {
			edit(ctx, o)
			return next.Status().Update(ctx, o)
		},
		SubResourcePatch: func(ctx context.Context, next client.Client, _ string, o client.Object, patch client.Patch, _ ...client.SubResourcePatchOption) error {
			edit(ctx, o)
			if o.GetName() == "rival" {
				granting.Do(func() {
					grant := merge(`{"status": {"claimUID": %q, "epoch": 1, "phase": "Held", "fencingToken": 1}}`, o.GetUID())
					_ = next.Status().Patch(ctx, o.DeepCopyObject().(client.Object), grant)
				})
			}
			return next.Status().Patch(ctx, o, patch)
		},
	})
}

// leadWith runs a term of the key engine in this process, until the returned function is called.
func leadWith(s *rig.Scene, c client.WithWatch) (stop func()) {
	ctx, cancel := context.WithCancel(s.T.Context())
	var running sync.WaitGroup
	s.T.Cleanup(running.Wait)
	view := watch.NewView()
	running.Go(func() { view.Run(ctx, c, rig.Namespace) })
	s.Eventually(func() error {
		if !view.Synced() {
			return errors.New("the view is not synced")
		}
		return nil
	})
	pool := stores.NewPool(view, rig.Namespace, stores.Drivers(c, rig.Namespace, 0), nil)
	running.Go(func() { pool.Run(ctx) })
	running.Go(func() {
		_ = keys.Run(ctx, keys.Options{Client: c, View: view, Stores: pool, Recorder: &events.FakeRecorder{}}, keys.NextEpoch(view, 0))
	})
	return func() { cancel(); running.Wait() }
}

func TestEditsInAClosedNamespaceDelayNoGrant(t *testing.T) {
	t.Parallel()
	c := rig.New(t, rig.Options{NoWebhooks: true})
	admitted, closed := storeScene{Scene: c.Scene(t), backend: "global"}, storeScene{Scene: c.Scene(t), backend: "global"}
	spec := sharedSpec(kindEtcd)
	spec.KeyScope, spec.Prefix = v1alpha1.ScopeGlobal, &admitted.Namespace
	spec.NamespaceSelector = &metav1.LabelSelector{MatchLabels: map[string]string{corev1.LabelMetadataName: admitted.Namespace}}
	admitted.Must(c.Client.Create(t.Context(), &v1alpha1.LockBackend{ObjectMeta: metav1.ObjectMeta{Name: "global"}, Spec: spec}))
	closed.ask("edited", claimSpec{})
	closed.ask("stray", claimSpec{Reenters: "nothing"})
	closed.annotate(closed.ask("dead", claimSpec{TTL: seconds(1)}), v1alpha1.AnnotationRenewedAt, "once")
	closed.ask("rival", claimSpec{Key: "other"})

	stop := leadWith(admitted.Scene, outrun(c, closed.Namespace))
	first := admitted.hold("first", claimSpec{})
	admitted.queue("second", claimSpec{})
	closed.Await("stray", v1alpha1.Failed, v1alpha1.ReasonRejected)
	closed.Await("dead", v1alpha1.Failed, v1alpha1.ReasonExpired)
	closed.Await("rival", v1alpha1.Held)
	admitted.queue("behind-rival", claimSpec{Key: "other"})
	stop()

	leadWith(admitted.Scene, outrun(c, closed.Namespace)) // which must stamp over the first term
	admitted.handOff(first, "second")
	if edited := closed.Await("edited", v1alpha1.Waiting, v1alpha1.ReasonBackendUnavailable); edited.Generation < 3 {
		t.Errorf("the claim is at generation %d, so it was hardly edited", edited.Generation)
	}
}
