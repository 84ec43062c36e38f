package etcd

import (
	"context"
	"errors"
	"slices"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"
	"golang.org/x/sync/errgroup"

	"github.com/dlock-io/dlock/backends"
)

// readsPerTxn stays within etcd's 128 operations to a transaction.
const readsPerTxn = 100

// Renew implements backends.Driver. It reads the entries, since a lease can
// outlive its key, and writes only those that need another lease.
func (d *driver) Renew(ctx context.Context, entries []backends.Entry) []backends.Renewal {
	renewals := make([]backends.Renewal, 0, len(entries))
	for chunk := range slices.Chunk(entries, readsPerTxn) {
		renewals = append(renewals, d.renewChunk(ctx, chunk)...)
	}
	return renewals
}

func (d *driver) renewChunk(ctx context.Context, entries []backends.Entry) []backends.Renewal {
	sent := time.Now()
	at, reads := make([]location, len(entries)), make([]clientv3.Op, len(entries))
	for i, e := range entries {
		at[i], _ = d.locate(e) // what cannot be acquired is not found
		reads[i] = clientv3.OpGet(d.ledger.lastWrite(at[i].name).path)
	}
	reply, err := d.etcd.do(ctx, clientv3.OpTxn(nil, reads, nil))
	if err != nil {
		return slices.Repeat([]backends.Renewal{{Err: err}}, len(entries))
	}

	renewals := slices.Repeat([]backends.Renewal{{Err: backends.ErrLost}}, len(entries))
	var calls errgroup.Group
	calls.SetLimit(maxBatch)
	queues := map[string]queue{}
	for i, answer := range reply.Txn().Responses {
		found, r := answer.GetResponseRange().Kvs, &renewals[i]
		if len(found) == 0 {
			continue
		}
		s := parseSlot(found[0])
		if s.Writer != d.id || s.ID != entries[i].ID {
			continue
		}
		if r.Err = d.keepsItsGrant(ctx, at[i], s, queues); r.Err != nil {
			continue
		}
		calls.Go(func() error {
			r.Err = d.etcd.retry(ctx, func() (err error) {
				r.Deadline, err = d.extend(ctx, at[i].name, s, sent)
				return err
			})
			return nil
		})
	}
	_ = calls.Wait() // failures are in renewals
	return renewals
}

// keepsItsGrant fails with ErrLost for a holder that a restore has put back among
// the waiters, since whoever adopts an entry ahead of it is granted the lock.
// It reads a queue only if the entry does not hold in the copy that queues has.
func (d *driver) keepsItsGrant(ctx context.Context, at location, s slot, queues map[string]queue) error {
	holds := func() bool { return queues[at.dir].holders().index(s.path) >= 0 }
	if !d.ledger.mayWaitAgain(at.name) || holds() {
		return nil
	}
	reply, err := d.etcd.do(ctx, clientv3.OpGet(at.dir, clientv3.WithPrefix()))
	if err != nil {
		return err
	}
	if queues[at.dir] = parseQueue(at.dir, reply.Get().Kvs); !holds() {
		return backends.ErrLost
	}
	return nil
}

// extend keeps the entry's lease alive, or moves the entry off one that is retired.
func (d *driver) extend(ctx context.Context, name string, s slot, sent time.Time) (time.Time, error) {
	lease, err := d.ledger.secure(ctx, name)
	if err != nil {
		return time.Time{}, err
	}
	if lease.id == s.lease {
		return lease.deadline(sent), nil
	}
	move := &pb.PutRequest{IgnoreValue: true, Lease: int64(lease.id)}
	out, err := d.batcher.apply(ctx, change{path: s.path, expect: s.written, put: move})
	if errors.Is(err, rpctypes.ErrLeaseNotFound) {
		d.ledger.retire(lease.lease)
	}
	switch {
	case err != nil:
		return time.Time{}, err
	case out.applied:
		return lease.deadline(sent), nil
	case out.revision == 0:
		return time.Time{}, backends.ErrLost
	default:
		return time.Time{}, errRewritten
	}
}
