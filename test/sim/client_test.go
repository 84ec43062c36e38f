package sim

import (
	"context"
	"encoding/json"
	"fmt"
	"reflect"
	"slices"
	"time"

	jsonpatch "github.com/evanphx/json-patch/v5"
	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/utils/ptr"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/dlock-io/dlock/api/v1alpha1"
)

// apiClient is an operator's way to the model API server. A call that it does not model panics.
type apiClient struct {
	client.Client
	*operator
}

// exchange makes one call, and copies the server's answer into object.
func (c apiClient) exchange(ctx context.Context, verb, name string, object client.Object, serve func() (client.Object, error)) error {
	var answer client.Object
	err := c.call(ctx, &c.world.api, verb, name, func() (err error) {
		answer, err = serve()
		return err
	})
	if err == nil {
		reflect.ValueOf(object).Elem().Set(reflect.ValueOf(answer.DeepCopyObject()).Elem())
	}
	return err
}

func (c apiClient) Get(ctx context.Context, key client.ObjectKey, object client.Object, _ ...client.GetOption) error {
	w := c.world
	return c.exchange(ctx, "gets", key.Name, object, func() (client.Object, error) {
		switch object.(type) {
		case *corev1.Pod:
			return w.podTable.get(key.Name)
		case *corev1.Node:
			return w.nodeTable.get(key.Name)
		case *v1alpha1.LockBackend:
			return w.backendTable.get(key.Name)
		case *coordinationv1.Lease:
			if key.Namespace == corev1.NamespaceNodeLease {
				return w.heartbeatOf(key.Name), nil
			}
			return w.leaseTable.get(key.Name)
		}
		panic(fmt.Sprintf("no model of getting a %T", object))
	})
}

func (c apiClient) List(ctx context.Context, list client.ObjectList, options ...client.ListOption) error {
	switch list := list.(type) {
	case *v1alpha1.DistributedLockList:
		selector := new(client.ListOptions).ApplyOptions(options).FieldSelector
		return listEach(ctx, c, c.world.claimTable, func(item *claim) {
			if selector.Matches(fields.Set{"spec.key": item.Spec.Key, "spec.backend": item.Spec.Backend}) {
				list.Items = append(list.Items, *item.DeepCopy())
			}
		})
	case *metav1.PartialObjectMetadataList:
		if list.Kind == "LeaseList" { // to count once records, and no schedule nears their limit
			return nil
		}
		return listEach(ctx, c, c.world.nodeTable, func(item *corev1.Node) {
			list.Items = append(list.Items, metav1.PartialObjectMetadata{ObjectMeta: item.ObjectMeta})
		})
	case *coordinationv1.LeaseList: // of expired once records, and none expires here
		return nil
	}
	panic(fmt.Sprintf("no model of getting a %T", list))
}

func listEach[T client.Object](ctx context.Context, c apiClient, t *table[T], take func(T)) error {
	var found []T
	err := c.call(ctx, &c.world.api, "lists", t.resource.Resource, func() error {
		found = t.listAt(len(t.log))
		return nil
	})
	if err != nil {
		return err
	}
	for _, item := range found {
		take(item)
	}
	return nil
}

func (c apiClient) Create(ctx context.Context, object client.Object, _ ...client.CreateOption) error {
	if made, ok := object.(*claim); ok {
		sent := clone(made)
		return c.exchange(ctx, "creates", sent.Name, object, func() (client.Object, error) { return sent, c.world.claimTable.create(sent) })
	}
	sent := clone(object.(*coordinationv1.Lease))
	return c.exchange(ctx, "creates", sent.Name, object, func() (client.Object, error) { return sent, c.world.leaseTable.create(sent) })
}

func (c apiClient) Update(ctx context.Context, object client.Object, _ ...client.UpdateOption) error {
	sent := clone(object.(*coordinationv1.Lease))
	return c.exchange(ctx, "updates", sent.Name, object, func() (client.Object, error) {
		return c.world.leaseTable.update(sent.Name, sent.UID, sent.ResourceVersion, func(l *coordinationv1.Lease) { *l = *sent })
	})
}

// Patch models the two patches that the operator sends: of a claim's finalizers, and of a pod's gate.
func (c apiClient) Patch(ctx context.Context, object client.Object, patch client.Patch, _ ...client.PatchOption) error {
	if pod, ok := object.(*corev1.Pod); ok {
		sent := clone(pod)
		return patchIn(ctx, c, c.world.podTable, "lifts the gate of", pod, patch, func(stored *corev1.Pod) {
			stored.Annotations, stored.Spec.SchedulingGates = sent.Annotations, sent.Spec.SchedulingGates
		})
	}
	finalizers := slices.Clone(object.GetFinalizers())
	return patchIn(ctx, c, c.world.claimTable, "sets the finalizers of", object, patch, func(stored *claim) { stored.Finalizers = finalizers })
}

// patchIn is a compare-and-swap only if the patch has a resource version.
func patchIn[T client.Object](ctx context.Context, c apiClient, t *table[T], verb string, object client.Object, patch client.Patch, change func(T)) error {
	data, err := patch.Data(object)
	if err != nil {
		return err
	}
	var sent metav1.PartialObjectMetadata
	if err := json.Unmarshal(data, &sent); err != nil {
		return err
	}
	name := object.GetName()
	return c.exchange(ctx, verb, name, object, func() (client.Object, error) { return t.update(name, "", sent.ResourceVersion, change) })
}

func (c apiClient) Delete(ctx context.Context, object client.Object, options ...client.DeleteOption) error {
	w, name, o := c.world, object.GetName(), new(client.DeleteOptions).ApplyOptions(options)
	conditions := ptr.Deref(o.Preconditions, metav1.Preconditions{})
	uid, version := ptr.Deref(conditions.UID, ""), ptr.Deref(conditions.ResourceVersion, "")
	return c.call(ctx, &w.api, "deletes", name, func() error {
		switch object.(type) {
		case *corev1.Pod:
			stored, err := w.podTable.match(name, uid, version)
			if err == nil {
				p := w.pods[stored.UID]
				w.checkEviction(p)
				p.delete(ptr.Deref(o.GracePeriodSeconds, p.grace))
			}
			return err
		case *claim:
			return w.claimTable.delete(name, uid, version)
		case *coordinationv1.Lease:
			return w.leaseTable.delete(name, uid, version)
		}
		panic(fmt.Sprintf("no model of deleting a %T", object))
	})
}

func (c apiClient) Status() client.SubResourceWriter { return statusClient{api: c} }

type statusClient struct {
	client.SubResourceWriter
	api apiClient
}

func (c statusClient) Update(ctx context.Context, object client.Object, _ ...client.SubResourceUpdateOption) error {
	w, name, uid, version := c.api.world, object.GetName(), object.GetUID(), object.GetResourceVersion()
	if backend, ok := object.(*v1alpha1.LockBackend); ok {
		status := *backend.Status.DeepCopy()
		return c.api.exchange(ctx, "raises the ceiling of", name, object, func() (client.Object, error) {
			return w.backendTable.update(name, uid, version, func(stored *v1alpha1.LockBackend) { stored.Status = status })
		})
	}
	sent := object.(*claim)
	status, knew := asStored(sent.Status.DeepCopy()), c.api.knew[sent.Spec.Key]
	return c.api.exchange(ctx, "writes "+string(status.Phase)+" on", name, object, func() (client.Object, error) {
		w.writerKnew = knew
		return w.claimTable.update(name, uid, version, func(stored *claim) { stored.Status = *status })
	})
}

func (c statusClient) Patch(ctx context.Context, object client.Object, patch client.Patch, _ ...client.SubResourcePatchOption) error {
	if _, ok := object.(*claim); ok {
		return c.patchClaim(ctx, object, patch)
	}
	sent := object.(*corev1.Pod).Status
	return patchIn(ctx, c.api, c.api.world.podTable, "writes "+string(sent.Phase)+" on", object, patch, func(stored *corev1.Pod) {
		stored.Status.Phase, stored.Status.Reason, stored.Status.Message = sent.Phase, sent.Reason, sent.Message
	})
}

// patchClaim applies a JSON patch, of which it keeps the status.
func (c statusClient) patchClaim(ctx context.Context, object client.Object, patch client.Patch) error {
	w, name := c.api.world, object.GetName()
	data, err := patch.Data(object)
	w.must(err)
	operations, err := jsonpatch.DecodePatch(data)
	w.must(err)
	return c.api.exchange(ctx, "patches the status of", name, object, func() (client.Object, error) {
		before, err := w.claimTable.get(name)
		if err != nil {
			return nil, err
		}
		text, err := json.Marshal(struct { // the real server shows a default for a status that is yet to be written
			Metadata metav1.ObjectMeta              `json:"metadata"`
			Status   v1alpha1.DistributedLockStatus `json:"status"`
		}{before.ObjectMeta, before.Status})
		w.must(err)
		if text, err = operations.Apply(text); err != nil {
			w.note("status patches that lost", name)
			return nil, apierrors.NewBadRequest(err.Error())
		}
		w.note("status patches that landed", name)
		var after claim
		w.must(json.Unmarshal(text, &after))
		return w.claimTable.update(name, "", "", func(stored *claim) { stored.Status = after.Status })
	})
}

// asStored cuts times to the precision that JSON keeps.
func asStored(s *v1alpha1.DistributedLockStatus) *v1alpha1.DistributedLockStatus {
	for _, t := range []*metav1.MicroTime{s.QueuedAt, s.AcquiredAt, s.ReleasedAt, s.LeaseExpiresAt} {
		if t != nil {
			t.Time = t.Truncate(time.Microsecond)
		}
	}
	if s.ExpiresAt != nil {
		s.ExpiresAt.Time = s.ExpiresAt.Truncate(time.Second)
	}
	for i := range s.Conditions {
		s.Conditions[i].LastTransitionTime.Time = s.Conditions[i].LastTransitionTime.Truncate(time.Second)
	}
	return s
}
