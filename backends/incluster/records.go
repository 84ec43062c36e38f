package incluster

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/client-go/util/retry"
	"k8s.io/utils/ptr"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/dlock-io/dlock/backends"
)

// A record is a Lease whose holder is the claim that began the work.
const (
	expiresLabel        = "dlock.io/once-expires" // in Unix milliseconds
	spaceLabel          = "dlock.io/once-space"
	succeededAnnotation = "dlock.io/succeeded"
	sweepEvery          = 15 * time.Second
	sweepBatch          = 100
)

func (d *driver) name(r backends.Record) client.ObjectKey {
	r.Key.Space = d.backend + "/" + r.Key.Space
	return client.ObjectKey{Namespace: d.namespace, Name: "once-" + r.Digest()}
}

func (d *driver) Record(ctx context.Context, r backends.Record, remember time.Duration) (backends.Record, error) {
	name := d.name(r)
	fresh := &coordinationv1.Lease{
		ObjectMeta: metav1.ObjectMeta{
			Namespace: name.Namespace, Name: name.Name,
			Labels:      map[string]string{expiresLabel: strconv.FormatInt(time.Now().Add(remember).UnixMilli(), 10), spaceLabel: d.space(r.Key)},
			Annotations: map[string]string{"dlock.io/key": r.Key.Name, "dlock.io/once": r.ID},
		},
		Spec: coordinationv1.LeaseSpec{HolderIdentity: &r.Claim},
	}
	raced := func(err error) bool { return apierrors.IsConflict(err) || apierrors.IsNotFound(err) }
	err := retry.OnError(retry.DefaultRetry, raced, func() error {
		created := d.create(ctx, fresh.DeepCopy())
		full := errors.Is(created, errFull) // an id that is recorded is answered all the same
		if !full && !apierrors.IsAlreadyExists(created) {
			return created
		}
		var stored coordinationv1.Lease
		if err := d.client.Get(ctx, name, &stored); full && apierrors.IsNotFound(err) {
			return fmt.Errorf("%w: its namespace (on a Global backend, all together) has %d once records, which is the limit; wait for some to expire, "+
				"use a shorter remember or a backend with a store, or ask an admin to raise the operator's --once-limit", backends.ErrUnsupported, d.limit)
		} else if err != nil {
			return err
		}
		if expires, _ := strconv.ParseInt(stored.Labels[expiresLabel], 10, 64); expires <= time.Now().UnixMilli() {
			stored.Labels, stored.Annotations, stored.Spec = fresh.Labels, fresh.Annotations, fresh.Spec
			return d.client.Update(ctx, stored.DeepCopy())
		}
		r.Claim, r.Succeeded = ptr.Deref(stored.Spec.HolderIdentity, ""), stored.Annotations[succeededAnnotation] != ""
		return nil
	})
	if err != nil {
		return backends.Record{}, fmt.Errorf("recording the once id: %w", err)
	}
	return r, nil
}

func (d *driver) Settle(ctx context.Context, r backends.Record) error {
	err := retry.RetryOnConflict(retry.DefaultRetry, func() error {
		var stored coordinationv1.Lease
		if err := d.client.Get(ctx, d.name(r), &stored); err != nil || ptr.Deref(stored.Spec.HolderIdentity, "") != r.Claim {
			return err
		}
		if !r.Succeeded {
			return d.remove(ctx, &stored)
		}
		metav1.SetMetaDataAnnotation(&stored.ObjectMeta, succeededAnnotation, "true")
		return d.client.Update(ctx, &stored)
	})
	if client.IgnoreNotFound(err) != nil {
		return fmt.Errorf("settling the once id: %w", err)
	}
	return nil
}

// remove spares a record that has been made anew since it was read.
func (d *driver) remove(ctx context.Context, record *coordinationv1.Lease) error {
	return d.client.Delete(ctx, record, client.Preconditions{ResourceVersion: &record.ResourceVersion})
}

// sweep removes some expired records, and reports whether that was all of them.
// Record ignores an expired one, so a failure only leaves it to the next sweep.
func (d *driver) sweep(ctx context.Context) bool {
	expired, err := labels.Parse(fmt.Sprintf("%s<%d", expiresLabel, time.Now().UnixMilli()))
	if err != nil {
		return false
	}
	var records coordinationv1.LeaseList
	err = d.client.List(ctx, &records, client.InNamespace(d.namespace), client.MatchingLabelsSelector{Selector: expired}, client.Limit(sweepBatch))
	for i := range records.Items {
		_ = d.remove(ctx, &records.Items[i])
	}
	return err == nil && records.Continue == ""
}
