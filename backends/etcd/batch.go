package etcd

import (
	"context"
	"runtime"
)

// maxBatch changes and their reads stay within etcd's 128 operations to a transaction.
const maxBatch = 32

type request struct {
	change
	outcome
	queueAt int // the operation that reads its queue
	err     error
	done    chan struct{}
}

// batcher sends changes in order, one transaction at a time. Those that arrive
// meanwhile share the next, which costs etcd little more than a single change.
type batcher struct {
	etcd       *cluster
	offsetPath string
	requests   chan *request
}

func newBatcher(etcd *cluster, offsetPath string) *batcher {
	b := &batcher{etcd: etcd, offsetPath: offsetPath, requests: make(chan *request, maxBatch)}
	etcd.spawn(b.run)
	return b
}

func (b *batcher) apply(ctx context.Context, c change) (outcome, error) {
	r := &request{change: c, done: make(chan struct{})}
	select {
	case b.requests <- r:
	case <-b.etcd.life.Done():
		return outcome{}, errClosed
	case <-ctx.Done():
		return outcome{}, unanswered(ctx.Err())
	}
	select {
	case <-r.done:
		return r.outcome, r.err
	case <-b.etcd.life.Done():
		return outcome{}, errClosed
	case <-ctx.Done():
		return outcome{}, unanswered(ctx.Err())
	}
}

func (b *batcher) run() {
	var batch []*request
	for {
		select {
		case <-b.etcd.life.Done():
			return
		case first := <-b.requests:
			if len(batch) > 1 {
				runtime.Gosched() // lets in the other callers that the last reply has just woken
			}
			batch = b.gather(first)
			b.send(batch)
		}
	}
}

func (b *batcher) gather(first *request) []*request {
	batch := []*request{first}
	for len(batch) < maxBatch {
		select {
		case r := <-b.requests:
			batch = append(batch, r)
		default:
			return batch
		}
	}
	return batch
}

// send goes on when its callers give up, so that a release which follows a
// cancelled acquire does not overtake it.
func (b *batcher) send(batch []*request) {
	for len(batch) > 0 {
		var rest []*request
		err := b.etcd.call(b.etcd.life, func(ctx context.Context, conn *connection) error {
			reply, err := conn.txns.Txn(ctx, transaction(batch, b.offsetPath))
			if err == nil && reply.Succeeded {
				answer(batch, reply, conn)
			} else if err == nil {
				rest, err = turnBack(ctx, batch, conn)
			}
			return err
		})
		if err != nil {
			b.fail(batch, err)
		}
		batch = rest
	}
}

func (b *batcher) fail(batch []*request, err error) {
	for _, r := range batch {
		if len(batch) > 1 && !inDoubt(err) {
			b.send([]*request{r}) // etcd refuses a whole transaction for one change's sake
		} else {
			r.err = err
			close(r.done)
		}
	}
}
