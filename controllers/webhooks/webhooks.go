// Package webhooks admits pods, workloads and claims. The conditions in
// config/webhook decide which requests arrive here; the operator's own never do.
package webhooks

import (
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"net/http"
	"slices"

	"gomodules.xyz/jsonpatch/v2"
	authenticationv1 "k8s.io/api/authentication/v1"
	"k8s.io/utils/ptr"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/webhook"
	"sigs.k8s.io/controller-runtime/pkg/webhook/admission"

	"github.com/dlock-io/dlock/controllers/pods/request"
	"github.com/dlock-io/dlock/controllers/watch"
)

// Register serves the webhooks at the paths that config/webhook names.
func Register(server webhook.Server, c client.Client, view *watch.View) {
	a := &admitter{client: c, view: view}
	server.Register("/mutate-pod", serve(mutatePod))
	server.Register("/validate-pod", serve(a.validatePod))
	server.Register("/validate-workload", serve(a.validateWorkload))
	server.Register("/mutate-claim", serve(mutateClaim))
	server.Register("/validate-claim", serve(a.validateClaim))
	server.Register("/warn-claim-deletion", serve(warnClaimDeletion))
}

type admitter struct {
	client client.Client
	view   *watch.View
}

// review is a user's wish to turn old into object. Old is nil for a creation,
// and object for a deletion.
type review[T any] struct {
	user        authenticationv1.UserInfo
	old, object *T
	dryRun      bool
}

// verdict is what goes with an admission. Patches name single fields, so that
// fields newer than our types pass through.
type verdict struct {
	patches  []jsonpatch.Operation
	warnings []string
}

func (v *verdict) set(path string, value any) {
	v.patches = append(v.patches, jsonpatch.NewOperation("add", path, value))
}

func (v *verdict) remove(path string) {
	v.patches = append(v.patches, jsonpatch.NewOperation("remove", path, nil))
}

// serve makes a webhook of judge, whose error refuses the request.
func serve[T any](judge func(context.Context, review[T]) (verdict, error)) *admission.Webhook {
	handle := func(ctx context.Context, req admission.Request) admission.Response {
		r := review[T]{user: req.UserInfo, dryRun: ptr.Deref(req.DryRun, false)}
		for into, raw := range map[**T][]byte{&r.old: req.OldObject.Raw, &r.object: req.Object.Raw} {
			if len(raw) == 0 {
				continue
			}
			if err := json.Unmarshal(raw, into); err != nil {
				return admission.Errored(http.StatusBadRequest, fmt.Errorf("reading the %s: %w", req.Kind.Kind, err))
			}
		}
		v, err := judge(ctx, r)
		if err != nil {
			return admission.Denied(err.Error())
		}
		return admission.Patched("", v.patches...).WithWarnings(v.warnings...)
	}
	return &admission.Webhook{Handler: admission.HandlerFunc(handle)}
}

// changed lists dlock's annotations that were added, removed or given another value.
func changed(before, after map[string]string) []string {
	names := request.Annotations(before)
	maps.Copy(names, request.Annotations(after))
	return slices.DeleteFunc(slices.Sorted(maps.Keys(names)), func(name string) bool {
		old, had := before[name]
		now, has := after[name]
		return had == has && old == now
	})
}

// without returns a copy of annotations, never nil, that lacks names.
func without(annotations map[string]string, names ...string) map[string]string {
	rest := map[string]string{}
	maps.Copy(rest, annotations)
	for _, name := range names {
		delete(rest, name)
	}
	return rest
}

// warn points out what is valid, but may be a mistake. A backend that is missing may be applied a moment later.
func (a *admitter) warn(r request.Request) verdict {
	warnings := r.Warnings()
	if a.view.Backends.Synced() && a.view.Backends.Get("", r.Spec.Backend) == nil {
		warnings = append(warnings, fmt.Sprintf("there is no LockBackend %q, so the pod will wait until there is; see kubectl get lockbackends", r.Spec.Backend))
	}
	return verdict{warnings: warnings}
}
