package keys

import (
	"context"
	"encoding/json"
	"strings"

	"gomodules.xyz/jsonpatch/v2"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/dlock-io/dlock/api/v1alpha1"
)

// A waiter whose namespace the backend is closed to blocks nobody. But another
// leader may think that namespace admitted, so a grant can need a stamp on the
// waiter, and a release its end. On a Global backend those grants are other
// namespaces', which its owner must not delay by editing it before each write.

// closedTo reports whether the backend, which must exist, shuts c's namespace out.
func (p *pass) closedTo(c *claim) (bool, error) {
	selector, err := metav1.LabelSelectorAsSelector(p.spec.Spec.NamespaceSelector)
	if err != nil || selector.Empty() {
		return false, err
	}
	namespace := p.View.Namespaces.Get("", c.Namespace)
	return namespace == nil || !selector.Matches(labels.Set(namespace.Labels)), nil
}

// mustOutrunEdits reports whether other namespaces may be waiting for this
// status of a waiter that is shut out. A grant never is such a status.
func (p *pass) mustOutrunEdits(c *claim, status v1alpha1.DistributedLockStatus) bool {
	stamp := status.Phase == v1alpha1.Waiting && c.stamps.latest != p.epoch
	if p.Space != "" || p.spec == nil || !c.waits() || !stamp && status.Phase != v1alpha1.Failed {
		return false
	}
	closed, _ := p.closedTo(c)
	return closed
}

// outrunEdits repeats a write that found a newer version, as a compare-and-swap
// on the status alone. It still loses to any other leader's write, and still
// makes a new version, which is all that fence.go relies on.
//
// The reply would skip the edits, so the outcome is left to the watch. That
// has the newer version to show in any case, and so brings the next try.
func (p *pass) outrunEdits(c *claim, status v1alpha1.DistributedLockStatus) {
	tests := []jsonpatch.Operation{jsonpatch.NewOperation("test", "/metadata/uid", c.UID), jsonpatch.NewOperation("test", "/status", c.Status)}
	if status.Reason == v1alpha1.ReasonExpired { // the edit may be a renewal, which must count
		path := "/metadata/annotations/" + strings.ReplaceAll(v1alpha1.AnnotationRenewedAt, "/", "~1")
		tests = append(tests, jsonpatch.NewOperation("test", path, c.Annotations[v1alpha1.AnnotationRenewedAt]))
	}
	_ = p.api(func(ctx context.Context) error {
		patch, err := json.Marshal(append(tests, jsonpatch.NewOperation("replace", "/status", status)))
		if err != nil {
			return err
		}
		return p.Client.Status().Patch(ctx, c.DeepCopy(), client.RawPatch(types.JSONPatchType, patch))
	})
}
