// Package incluster is the driver of a backend with no store. The claims are
// the whole record, so it grants whatever the cluster's queue has admitted.
package incluster

import (
	"context"
	"errors"
	"sync/atomic"
	"time"

	"golang.org/x/sync/singleflight"
	"k8s.io/apimachinery/pkg/util/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/dlock-io/dlock/backends"
)

type driver struct {
	client    client.Client
	namespace string
	backend   string
	last      atomic.Int64 // token
	nextSweep time.Time    // only Check uses it

	limit    int64           // of the records in a key space
	tallies  *cache.Expiring // of *tally, by key space
	counting singleflight.Group
}

// Open returns the driver of the named backend. It keeps once records as Leases
// in namespace, up to limit for each key space. Past that, Record fails with ErrUnsupported.
func Open(c client.Client, namespace, backend string, limit int) backends.Driver {
	d := &driver{
		client: c, namespace: namespace, backend: backend, nextSweep: time.Now().Add(sweepEvery),
		limit: int64(limit), tallies: cache.NewExpiring(),
	}
	d.last.Store(time.Now().UnixMicro())
	return d
}

func (d *driver) Acquire(_ context.Context, _ backends.Entry, floor int64) (backends.Result, error) {
	for {
		last := d.last.Load()
		token := max(last, floor) + 1
		if token >= 1<<53 {
			return backends.Result{}, errors.New("the tokens have run out")
		}
		if d.last.CompareAndSwap(last, token) {
			return backends.Result{Token: token, Adopted: true}, nil
		}
	}
}

func (*driver) Renew(_ context.Context, entries []backends.Entry) []backends.Renewal {
	return make([]backends.Renewal, len(entries))
}

func (*driver) Release(context.Context, backends.Entry) error { return nil }

func (*driver) Wait(context.Context, backends.Entry) error { return nil }

func (*driver) Entries(context.Context, string) ([]backends.Entry, error) { return nil, nil }

func (d *driver) Check(ctx context.Context) (backends.Health, error) {
	if time.Now().After(d.nextSweep) && d.sweep(ctx) {
		d.nextSweep = time.Now().Add(sweepEvery)
	}
	return backends.Health{}, nil
}

func (*driver) Close() error { return nil }
