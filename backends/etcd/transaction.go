package etcd

import (
	"context"
	"sync"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/mvccpb"
	clientv3 "go.etcd.io/etcd/client/v3"
)

// change is a compare-and-swap of one entry. Since it is one, a copy that
// arrives late cannot undo what was written after it.
type change struct {
	path   string
	expect int64          // the revision of the entry's last write, or 0 if there is no entry
	put    *pb.PutRequest // nil deletes the entry

	dir     string // of the queue to read afterwards, with the offset, if any
	crowded bool   // else that queue is only counted, which costs etcd less
}

// outcome is etcd's answer to a change.
type outcome struct {
	applied  bool
	revision int64 // what the next change must expect, unless this one deleted the entry
	position int   // in its batch
	via      *connection
	found    *mvccpb.KeyValue // what stood in its way

	alone  bool         // the queue has no other key
	queue  func() queue // nil if it was only counted
	offset []*mvccpb.KeyValue
}

// transaction makes every change or none, then reads each queue once and the offset.
func transaction(batch []*request, offsetPath string) *pb.TxnRequest {
	txn := &pb.TxnRequest{Compare: make([]*pb.Compare, len(batch)), Success: make([]*pb.RequestOp, len(batch), 2*len(batch)+1)}
	read := func(r *pb.RangeRequest) {
		txn.Success = append(txn.Success, &pb.RequestOp{Request: &pb.RequestOp_RequestRange{RequestRange: r}})
	}
	queueAt := map[string]int{}
	for i, r := range batch {
		txn.Compare[i], txn.Success[i] = r.encode()
		if r.dir != "" && queueAt[r.dir] == 0 {
			queueAt[r.dir] = len(txn.Success)
			read(&pb.RangeRequest{Key: []byte(r.dir), RangeEnd: []byte(clientv3.GetPrefixRangeEnd(r.dir)), CountOnly: !r.crowded})
		} else if r.dir != "" { // two entries make a crowd
			txn.Success[queueAt[r.dir]].GetRequestRange().CountOnly = false
		}
		r.queueAt = queueAt[r.dir]
	}
	if len(queueAt) > 0 {
		read(&pb.RangeRequest{Key: []byte(offsetPath)})
	}
	return txn
}

func (c change) encode() (*pb.Compare, *pb.RequestOp) {
	key := []byte(c.path)
	unchanged := &pb.Compare{Key: key, Target: pb.Compare_MOD, Result: pb.Compare_EQUAL, TargetUnion: &pb.Compare_ModRevision{ModRevision: c.expect}}
	if c.put == nil {
		return unchanged, &pb.RequestOp{Request: &pb.RequestOp_RequestDeleteRange{RequestDeleteRange: &pb.DeleteRangeRequest{Key: key}}}
	}
	c.put.Key = key
	return unchanged, &pb.RequestOp{Request: &pb.RequestOp_RequestPut{RequestPut: c.put}}
}

func answer(batch []*request, reply *pb.TxnResponse, via *connection) {
	offset := reply.Responses[len(reply.Responses)-1].GetResponseRange().GetKvs()
	queues := map[string]func() queue{} // each is parsed by the first caller that needs it
	for i, r := range batch {
		read := reply.Responses[r.queueAt].GetResponseRange()
		if len(read.GetKvs()) > 0 && queues[r.dir] == nil {
			queues[r.dir] = sync.OnceValue(func() queue { return parseQueue(r.dir, read.Kvs) })
		}
		r.outcome = outcome{
			applied: true, revision: reply.Header.Revision, position: i, via: via,
			alone: read.GetCount() == 1, queue: queues[r.dir], offset: offset,
		}
		close(r.done)
	}
}

// readQueue returns the queue as the change left it.
func (o outcome) readQueue(ctx context.Context, dir string) (q queue, err error) {
	if o.queue != nil {
		return o.queue(), nil
	}
	err = o.via.call(ctx, func(ctx context.Context, conn *connection) error {
		reply, err := conn.kv.Get(ctx, dir, clientv3.WithPrefix(), clientv3.WithRev(o.revision), clientv3.WithSerializable())
		if err == nil {
			q = parseQueue(dir, reply.Kvs)
		}
		return err
	})
	return q, err
}

// turnBack follows a transaction that made no change. It answers the changes
// that expect another revision than their entry has, and returns the rest.
func turnBack(ctx context.Context, batch []*request, via *connection) (rest []*request, err error) {
	reads := make([]clientv3.Op, len(batch))
	for i, r := range batch {
		reads[i] = clientv3.OpGet(r.path)
	}
	reply, err := via.kv.Txn(ctx).Then(reads...).Commit()
	if err != nil {
		return nil, err
	}
	for i, r := range batch {
		r.outcome = outcome{via: via}
		for _, kv := range reply.Responses[i].GetResponseRange().Kvs {
			r.revision, r.found = kv.ModRevision, kv
		}
		if r.revision == r.expect {
			rest = append(rest, r)
		} else {
			close(r.done)
		}
	}
	return rest, nil
}
