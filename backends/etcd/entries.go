package etcd

import (
	"cmp"
	"context"
	"errors"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"

	"github.com/dlock-io/dlock/backends"
)

// Acquire implements backends.Driver. A new entry takes one transaction.
func (d *driver) Acquire(ctx context.Context, e backends.Entry, floor int64) (backends.Result, error) {
	at, err := d.locate(e)
	if err != nil {
		return backends.Result{}, err
	}
	if floor >= tokenLimit-2*maxBatch {
		return backends.Result{}, errNoTokenLeft
	}
	a := acquisition{driver: d, location: at, entry: e, floor: floor, result: backends.Result{Adopted: true}}
	err = d.etcd.retry(ctx, func() error {
		for {
			if done, err := a.step(ctx); done || err != nil {
				return err
			}
		}
	})
	if err != nil {
		return backends.Result{}, err
	}
	d.ledger.decided(at.name, a.result)
	return a.result, nil
}

// acquisition is one call of Acquire.
type acquisition struct {
	*driver
	location
	entry  backends.Entry
	floor  int64
	result backends.Result
}

// step writes the entry once. If that does not settle the result, it has learnt
// what the next step needs.
func (a *acquisition) step(ctx context.Context) (done bool, err error) {
	sent := time.Now()
	lease, err := a.ledger.secure(ctx, a.name)
	if err != nil {
		return false, err
	}
	a.result.Deadline = lease.deadline(sent)
	last := a.ledger.begin(a.location)
	if a.options.SharedLease && last.waiting {
		if t := a.mirrors.grant(a.dir, last, lease.id); t > a.floor && t < tokenLimit {
			a.result.Token = t
			return true, nil
		}
	}

	offset := a.offset.Load()
	out, err := a.put(ctx, last, lease, offset)
	if !out.applied {
		return false, err
	}
	a.result.Adopted = a.result.Adopted && last.revision != 0
	t, err := a.tokenOf(ctx, out, offset, a.floor)
	if t == 0 {
		return false, err
	}
	if !out.alone {
		q, err := out.readQueue(ctx, a.dir)
		switch place := q.index(last.path); {
		case errors.Is(err, rpctypes.ErrCompacted):
			return false, nil
		case place < 0:
			return false, cmp.Or(err, errRewritten)
		case place >= len(q.holders()):
			a.result.Ahead = q.ahead(place, a.entry.Key)
			a.ledger.wrote(a.name, write{path: last.path, revision: out.revision, waiting: true, answered: time.Now()})
			return true, nil
		}
	}
	a.result.Token = t
	return true, nil
}

// put replaces the entry's last write, and tells the ledger what came of it.
func (a *acquisition) put(ctx context.Context, last write, lease term, offset int64) (outcome, error) {
	v := value{Entry: a.entry, Writer: a.id, Offset: offset}
	out, err := a.batcher.apply(ctx, change{
		path: last.path, expect: last.revision, put: &pb.PutRequest{Value: v.encode(last.path), Lease: int64(lease.id)},
		dir: a.dir, crowded: a.entry.Limit != 1 || a.mirrors.has(a.dir),
	})
	switch {
	case errors.Is(err, rpctypes.ErrLeaseNotFound):
		a.ledger.retire(lease.lease)
		return out, nil
	case inDoubt(err):
		a.ledger.retire(lease.lease) // a put that lands after the entry's release must not be kept alive
	case err != nil:
	case out.found != nil && last.path != a.name && parseSlot(out.found).ID != a.entry.ID:
		a.ledger.unseat(a.name)
	default:
		a.ledger.wrote(a.name, write{path: last.path, revision: out.revision})
	}
	return out, err
}

// Release implements backends.Driver. This driver's own entry takes one transaction.
func (d *driver) Release(ctx context.Context, e backends.Entry) error {
	at, err := d.locate(e)
	if err != nil {
		return nil // no such entry can exist
	}
	last := d.ledger.lastWrite(at.name)
	removal := change{path: last.path, expect: last.revision}
	return d.etcd.retry(ctx, func() error {
		for {
			out, err := d.batcher.apply(ctx, removal)
			if err != nil {
				return err
			}
			if out.applied || out.revision == 0 {
				d.ledger.released(at.name, out.via)
				return nil
			}
			removal.expect = out.revision
		}
	})
}

// Wait implements backends.Driver.
func (d *driver) Wait(ctx context.Context, e backends.Entry) error {
	at, err := d.locate(e)
	if err != nil {
		return err
	}
	return d.mirrors.wait(ctx, at.dir, d.ledger.lastWrite(at.name))
}
