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

// renewalsPerTxn, with up to two reads each, stay within etcd's 128 operations to a transaction.
const renewalsPerTxn = 64

// Renew implements backends.Driver. It reads the entries, since a lease can
// outlive its key, and writes only those that need another lease.
func (d *driver) Renew(ctx context.Context, entries []backends.Entry) []backends.Renewal {
	renewals := make([]backends.Renewal, 0, len(entries))
	for chunk := range slices.Chunk(entries, renewalsPerTxn) {
		renewals = append(renewals, d.renewChunk(ctx, chunk)...)
	}
	return renewals
}

func (d *driver) renewChunk(ctx context.Context, entries []backends.Entry) []backends.Renewal {
	sent := time.Now()
	at := make([]location, len(entries))
	for i, e := range entries {
		at[i], _ = d.locate(e) // what cannot be acquired is not found
	}
	var slots []slot
	err := d.etcd.ask(ctx, func(ctx context.Context, conn *connection) (err error) {
		slots, err = d.find(ctx, conn, at)
		return err
	})
	if err != nil {
		return slices.Repeat([]backends.Renewal{{Err: err}}, len(entries))
	}

	renewals := slices.Repeat([]backends.Renewal{{Err: backends.ErrLost}}, len(entries))
	var calls errgroup.Group
	calls.SetLimit(maxBatch)
	for i, s := range slots {
		if s.Writer != d.id || s.ID != entries[i].ID {
			continue
		}
		calls.Go(func() error {
			r := &renewals[i]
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

// find reads each entry's slot, in one transaction. The slot is empty if the
// entry is gone, or is a holder that a restore has put back among the waiters:
// whoever adopts an entry ahead of that one is granted the lock.
func (d *driver) find(ctx context.Context, conn *connection, entries []location) ([]slot, error) {
	reads, unconfirmed, queueAt := make([]clientv3.Op, len(entries)), make([]bool, len(entries)), map[string]int{}
	for i, at := range entries {
		reads[i], unconfirmed[i] = clientv3.OpGet(d.ledger.lastWrite(at.name).path), d.ledger.unconfirmed(at.name, conn)
		if unconfirmed[i] && queueAt[at.dir] == 0 {
			queueAt[at.dir] = len(reads)
			reads = append(reads, clientv3.OpGet(at.dir, clientv3.WithPrefix()))
		}
	}
	reply, err := conn.kv.Txn(ctx).Then(reads...).Commit()
	if err != nil {
		return nil, err
	}

	holders := map[string]queue{}
	for dir, i := range queueAt {
		holders[dir] = parseQueue(dir, reply.Responses[i].GetResponseRange().Kvs).holders()
	}
	slots := make([]slot, len(entries))
	for i, at := range entries {
		for _, kv := range reply.Responses[i].GetResponseRange().Kvs {
			if !unconfirmed[i] {
				slots[i] = parseSlot(kv)
			} else if place := holders[at.dir].index(string(kv.Key)); place >= 0 {
				slots[i] = holders[at.dir][place]
				d.ledger.confirm(at.name, conn)
			}
		}
	}
	return slots, nil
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
