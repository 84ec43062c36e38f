package etcd

import (
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"sync"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/mvccpb"
	clientv3 "go.etcd.io/etcd/client/v3"
	"google.golang.org/grpc/metadata"

	"github.com/dlock-io/dlock/backends"
)

// mirrorIdle is how long a mirror outlasts its last waiter, in case another comes.
const mirrorIdle = 2 * time.Second

// mirrors follows the queues in which this driver's entries wait. Each has a
// standing watch: one that starts at a past revision, as a watch per wait would,
// gets its events up to 100 ms late.
type mirrors struct {
	etcd *cluster

	mu    sync.Mutex // also guards every mirror
	byDir map[string]*mirror
}

// mirror is a copy of one queue. It ends with its watch.
type mirror struct {
	dir     string
	waiters int
	idle    *time.Timer
	nudges  map[string]chan struct{} // by path; closed when that waiter should look again
	ended   bool
	err     error // why it could not start

	queue    queue
	asked    time.Time // when the queue was read; zero until it is there
	since    int64     // the revision of that read
	revision int64
	offset   int64 // the highest in any write since
}

func newMirrors(etcd *cluster) *mirrors {
	return &mirrors{etcd: etcd, byDir: map[string]*mirror{}}
}

// has reports whether an entry has lately waited in the queue.
func (ms *mirrors) has(dir string) bool {
	ms.mu.Lock()
	defer ms.mu.Unlock()
	return ms.byDir[dir] != nil
}

// wait returns when the entry, last written by w, holds or is gone, or when the watch breaks.
func (ms *mirrors) wait(ctx context.Context, dir string, w write) error {
	ms.mu.Lock()
	defer ms.mu.Unlock()
	m := ms.byDir[dir]
	if m == nil {
		m = ms.start(dir)
	}
	m.waiters++
	defer func() {
		if m.waiters--; m.waiters == 0 && !m.ended {
			m.idle.Reset(mirrorIdle)
		}
	}()
	for !m.ended && m.blocks(w) {
		if ctx.Err() != nil {
			return ctx.Err()
		}
		nudge := m.nudges[w.path]
		if nudge == nil {
			nudge = make(chan struct{})
			m.nudges[w.path] = nudge
		}
		ms.mu.Unlock()
		select {
		case <-nudge:
		case <-ctx.Done():
		}
		ms.mu.Lock()
	}
	return m.err
}

// grant returns a token for an exclusive waiter that has reached the front, or
// 0 if only etcd can tell. The token tops all earlier ones: each was made of a
// revision before its entry left, and of the offset in that entry's value.
func (ms *mirrors) grant(dir string, w write, lease clientv3.LeaseID) int64 {
	ms.mu.Lock()
	defer ms.mu.Unlock()
	m := ms.byDir[dir]
	if m == nil || len(m.queue) == 0 || m.since > w.revision || m.asked.After(w.answered) {
		return 0 // it has not seen every write since w
	}
	first := m.queue[0]
	if first.path != w.path || first.written != w.revision || first.lease != lease || first.Limit != 1 || first.Offset < m.offset {
		return 0
	}
	return token(m.revision, 0, first.Offset)
}

func (ms *mirrors) start(dir string) *mirror {
	ctx, stop := context.WithCancel(ms.etcd.life)
	m := &mirror{dir: dir, nudges: map[string]chan struct{}{}}
	ms.byDir[dir] = m
	end := func(err error) {
		if !m.ended {
			m.ended, m.err = true, err
			delete(ms.byDir, dir)
			m.idle.Stop()
			m.nudgeAll()
			stop()
		}
	}
	m.idle = time.AfterFunc(mirrorIdle, func() {
		ms.mu.Lock()
		defer ms.mu.Unlock()
		if m.waiters == 0 {
			end(nil)
		}
	})
	started := ms.etcd.spawn(func() {
		err := ms.follow(ctx, m)
		ms.mu.Lock()
		defer ms.mu.Unlock()
		end(err)
	})
	if !started {
		end(errClosed)
	}
	return m
}

// follow fails only if it cannot start. Later trouble shows in the next Acquire.
func (ms *mirrors) follow(ctx context.Context, m *mirror) error {
	var stream pb.Watch_WatchClient
	err := ms.etcd.ask(ctx, func(callCtx context.Context, conn *connection) (err error) {
		if stream, err = conn.watch(ctx, m.dir); err != nil {
			return err
		}
		asked := time.Now()
		reply, err := conn.kv.Get(callCtx, m.dir, clientv3.WithPrefix())
		if err != nil {
			return err
		}
		ms.mu.Lock()
		defer ms.mu.Unlock()
		m.queue, m.asked, m.since, m.revision = parseQueue(m.dir, reply.Kvs), asked, reply.Header.Revision, reply.Header.Revision
		m.nudgeAll()
		return nil
	})
	if err != nil {
		return err
	}
	for {
		reply, broken := stream.Recv()
		if broken != nil || reply.Canceled {
			return nil
		}
		ms.mu.Lock()
		m.apply(reply.Events)
		ms.mu.Unlock()
	}
}

// watch returns once etcd reports every later change under dir.
func (c *connection) watch(ctx context.Context, dir string) (pb.Watch_WatchClient, error) {
	stream, err := c.watches.Watch(metadata.NewOutgoingContext(ctx, c.headers))
	if err != nil {
		return nil, err
	}
	create := &pb.WatchCreateRequest{Key: []byte(dir), RangeEnd: []byte(clientv3.GetPrefixRangeEnd(dir))}
	err = stream.Send(&pb.WatchRequest{RequestUnion: &pb.WatchRequest_CreateRequest{CreateRequest: create}})
	if err != nil && !errors.Is(err, io.EOF) {
		return nil, err // after EOF, Recv has the cause
	}
	reply, err := stream.Recv()
	if err == nil && reply.Canceled {
		// Acquire has just read the same keys, so the login must have ended.
		err = fmt.Errorf("%w: etcd refused a watch: %s", backends.ErrCredentials, reply.CancelReason)
		c.drop(err)
	}
	return stream, err
}

// blocks reports whether the mirror shows the entry waiting, or is yet to show
// its write. A read made after that write shows it, even if revisions went back.
func (m *mirror) blocks(w write) bool {
	if m.asked.IsZero() || m.revision < w.revision && m.asked.Before(w.answered) {
		return true
	}
	place := m.queue.index(w.path)
	return place >= len(m.queue.holders()) && m.queue[place].created <= w.revision // else a later entry has its seat
}

func (m *mirror) apply(events []*mvccpb.Event) {
	for _, event := range events {
		if event.Kv.ModRevision <= m.since || !inQueue(m.dir, event.Kv) {
			continue
		}
		m.revision = event.Kv.ModRevision
		path := string(event.Kv.Key)
		if i := m.queue.index(path); i >= 0 {
			m.queue = slices.Delete(m.queue, i, i+1)
		}
		if event.Type == mvccpb.Event_PUT {
			s := parseSlot(event.Kv)
			i, _ := slices.BinarySearchFunc(m.queue, s, byArrival)
			m.queue, m.offset = slices.Insert(m.queue, i, s), max(m.offset, s.Offset)
		}
		m.nudge(path)
	}
	for _, s := range m.queue.holders() {
		m.nudge(s.path)
	}
}

func (m *mirror) nudge(path string) {
	if nudge := m.nudges[path]; nudge != nil {
		close(nudge)
		delete(m.nudges, path)
	}
}

func (m *mirror) nudgeAll() {
	for path := range m.nudges {
		m.nudge(path)
	}
}
