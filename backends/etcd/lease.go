package etcd

import (
	"context"
	"errors"
	"io"
	"sync/atomic"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/dlock-io/dlock/backends"
)

// lease is an etcd lease, granted on first use.
type lease struct {
	name   string        // no other lease has it
	turn   chan struct{} // held during a grant or a renewal
	latest atomic.Pointer[term]

	// The ledger's mutex guards these.
	tenants    int
	retired    bool
	seats      map[string]uint64 // by queue, a bit for each that is taken
	vacatedVia *connection       // through which an entry first left it
}

// term is a lease's latest grant or renewal.
type term struct {
	lease *lease
	id    clientv3.LeaseID // 0 before the grant
	ttl   time.Duration
	sent  time.Time
}

func newLease(name string) *lease {
	l := &lease{name: name, seats: map[string]uint64{}, turn: make(chan struct{}, 1)}
	l.latest.Store(&term{lease: l})
	return l
}

func (l *lease) current() term { return *l.latest.Load() }

// spent reports that the lease must not be renewed. Once a connection has ended,
// etcd may be back at a snapshot in which a released entry is still on the lease.
func (l *lease) spent() bool {
	return l.retired || l.vacatedVia != nil && l.vacatedVia.dropped()
}

// neglected reports that the lease may soon run out.
func (l *lease) neglected() bool {
	t := l.current()
	return t.id != 0 && time.Since(t.sent) > t.ttl/2
}

// slack is how long a term counts as fresh, and so needs no renewal before use.
func (t term) slack() time.Duration { return t.ttl / 32 }

func (t term) fresh() bool { return t.id != 0 && time.Since(t.sent) < t.slack() }

// deadline is for an entry that was put on a fresh term, or seen on it, after
// sent. It always gives up the whole slack, so that no later move to another
// lease, by any process, can break it.
func (t term) deadline(sent time.Time) time.Time { return backends.Deadline(sent, t.ttl-t.slack()) }

// refresh returns a fresh term. It fails with ErrLeaseNotFound if the lease is gone.
func (l *lease) refresh(ctx context.Context, etcd *cluster, ttl time.Duration) (term, error) {
	if t := l.current(); t.fresh() {
		return t, nil
	}
	select {
	case l.turn <- struct{}{}:
		defer func() { <-l.turn }()
	case <-ctx.Done():
		return term{}, unanswered(ctx.Err())
	}
	t := l.current()
	if t.fresh() { // by the call that had the turn
		return t, nil
	}
	t.sent = time.Now()
	err := etcd.call(ctx, func(ctx context.Context, conn *connection) (err error) {
		if t.id == 0 {
			t.id, t.ttl, err = conn.grant(ctx, ttl)
		} else {
			t.ttl, err = conn.keepAlive(ctx, t.id)
		}
		return err
	})
	if err == nil {
		l.latest.Store(&t)
	}
	return t, err
}

// grant rounds up to whole seconds. etcd may give more still.
func (c *connection) grant(ctx context.Context, ttl time.Duration) (clientv3.LeaseID, time.Duration, error) {
	reply, err := c.leases.LeaseGrant(ctx, &pb.LeaseGrantRequest{TTL: int64((ttl-1)/time.Second) + 1})
	return clientv3.LeaseID(reply.GetID()), time.Duration(reply.GetTTL()) * time.Second, err
}

func (c *connection) keepAlive(ctx context.Context, id clientv3.LeaseID) (time.Duration, error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	stream, err := c.leases.LeaseKeepAlive(ctx)
	if err != nil {
		return 0, err
	}
	if err := stream.Send(&pb.LeaseKeepAliveRequest{ID: int64(id)}); err != nil && !errors.Is(err, io.EOF) {
		return 0, err // after EOF, Recv has the cause
	}
	reply, err := stream.Recv()
	if err == nil && reply.TTL <= 0 {
		err = rpctypes.ErrGRPCLeaseNotFound
	}
	return time.Duration(reply.GetTTL()) * time.Second, err
}
