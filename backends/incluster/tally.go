package incluster

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/dlock-io/dlock/backends"
)

// Records are in the operator's namespace, where no tenant's quota counts them.
// So the driver does, for each key space.

const (
	// Claims wait for a count. Short of the limit it is seldom needed, since a
	// tally errs low only if another leader has made records meanwhile.
	recountEvery     = time.Hour
	recountWhileFull = 2 * time.Second
)

var errFull = errors.New("the key space is full")

// tally is a key space's records when they were counted, and those made since.
// An expired record counts until it is swept, since it takes room until then.
type tally struct {
	counted time.Time
	records atomic.Int64
}

// space is a key space's value of spaceLabel.
func (d *driver) space(key backends.Key) string {
	return backends.Record{Key: backends.Key{Space: d.backend + "/" + key.Space}}.Digest()
}

func (d *driver) tallyOf(ctx context.Context, space string) (*tally, error) {
	found, err, _ := d.counting.Do(space, func() (any, error) {
		if kept, ok := d.tallies.Get(space); ok {
			if t := kept.(*tally); t.records.Load() < d.limit || time.Since(t.counted) < recountWhileFull {
				return t, nil
			}
		}
		var records metav1.PartialObjectMetadataList
		records.SetGroupVersionKind(coordinationv1.SchemeGroupVersion.WithKind("LeaseList"))
		if err := d.client.List(ctx, &records, client.InNamespace(d.namespace), client.MatchingLabels{spaceLabel: space}); err != nil {
			return nil, err
		}
		t := &tally{counted: time.Now()}
		t.records.Store(int64(len(records.Items)))
		d.tallies.Set(space, t, recountEvery)
		return t, nil
	})
	if err != nil {
		return nil, fmt.Errorf("counting the records: %w", err)
	}
	return found.(*tally), nil
}

// create stores a record, or fails with errFull if its key space has no room.
func (d *driver) create(ctx context.Context, record *coordinationv1.Lease) error {
	t, err := d.tallyOf(ctx, record.Labels[spaceLabel])
	if err != nil {
		return err
	}
	if t.records.Add(1) > d.limit {
		err = errFull
	} else {
		err = d.client.Create(ctx, record)
	}
	if err != nil {
		t.records.Add(-1)
	}
	return err
}
