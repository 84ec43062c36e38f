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
	names, reads := make([]string, len(entries)), make([]clientv3.Op, len(entries))
	for i, e := range entries {
		at, _ := d.locate(e) // what cannot be acquired is not found
		names[i], reads[i] = at.name, clientv3.OpGet(d.ledger.lastWrite(at.name).path)
	}
	reply, err := d.etcd.do(ctx, clientv3.OpTxn(nil, reads, nil))
	if err != nil {
		return slices.Repeat([]backends.Renewal{{Err: err}}, len(entries))
	}

	renewals := slices.Repeat([]backends.Renewal{{Err: backends.ErrLost}}, len(entries))
	var calls errgroup.Group
	calls.SetLimit(maxBatch)
	for i, answer := range reply.Txn().Responses {
		for _, kv := range answer.GetResponseRange().Kvs {
			if s := parseSlot(kv); s.Writer == d.id && s.ID == entries[i].ID {
				calls.Go(func() error {
					r := &renewals[i]
					r.Err = d.etcd.retry(ctx, func() (err error) {
						r.Deadline, err = d.extend(ctx, names[i], s, sent)
						return err
					})
					return nil
				})
			}
		}
	}
	_ = calls.Wait() // failures are in renewals
	return renewals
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
