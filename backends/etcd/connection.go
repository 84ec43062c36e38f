package etcd

import (
	"context"
	"errors"
	"fmt"
	"math"
	"net"
	"sync"
	"sync/atomic"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/metadata"

	"github.com/dlock-io/dlock/backends"
)

// window is the HTTP/2 window. A fixed one spares the pings that gRPC sends to size it.
const window = 4 << 20

// connection is one TCP connection to one member, and its login. It is never
// dialed again, so etcd cannot be wiped or restored in its lifetime.
type connection struct {
	cluster *cluster
	address string
	opened  time.Time
	life    context.Context
	end     context.CancelCauseFunc

	ready   chan struct{} // closed when the fields below are set
	kv      clientv3.KV
	txns    pb.KVClient // what kv wraps; building a batch for it takes half the time
	leases  pb.LeaseClient
	watches pb.WatchClient
	headers metadata.MD

	mu      sync.Mutex
	pending int
	silence *time.Timer // runs while the member owes an answer
}

func newConnection(c *cluster, address string) *connection {
	conn := &connection{cluster: c, address: address, ready: make(chan struct{})}
	conn.life, conn.end = context.WithCancelCause(c.life)
	// Without this, a member that is cut off from the rest keeps calls and watches waiting.
	conn.headers = metadata.Pairs(rpctypes.MetadataRequireLeaderKey, rpctypes.MetadataHasLeader)
	return conn
}

func (c *connection) drop(cause error) { c.end(droppedError{cause}) }

func (c *connection) dropped() bool { return c.life.Err() != nil }

// run connects after a pause, and returns once the connection is dropped.
func (c *connection) run(pause time.Duration) {
	select {
	case <-time.After(pause):
	case <-c.life.Done():
		return
	}
	client, err := c.newClient()
	if err != nil {
		c.drop(fmt.Errorf("%w: %w", backends.ErrConfig, err))
		return
	}
	defer client.Close()
	c.opened = time.Now()
	c.txns = pb.NewKVClient(client)
	c.kv = clientv3.NewKVFromKVClient(c.txns, nil)
	c.leases, c.watches = pb.NewLeaseClient(client), pb.NewWatchClient(client)
	if err := c.logIn(pb.NewAuthClient(client)); err != nil {
		c.drop(err)
		return
	}
	close(c.ready)
	<-c.life.Done()
}

func (c *connection) newClient() (*grpc.ClientConn, error) {
	transport := insecure.NewCredentials()
	if config := c.cluster.endpoints.TLS; config != nil {
		transport = credentials.NewTLS(config)
	}
	var dialed atomic.Bool
	return grpc.NewClient("passthrough:///etcd",
		grpc.WithAuthority(c.address),
		grpc.WithTransportCredentials(transport),
		grpc.WithStaticStreamWindowSize(window),
		grpc.WithStaticConnWindowSize(window),
		grpc.WithDefaultCallOptions(grpc.MaxCallRecvMsgSize(math.MaxInt32)),
		grpc.WithContextDialer(func(ctx context.Context, _ string) (net.Conn, error) {
			if dialed.Swap(true) {
				return nil, net.ErrClosed
			}
			return c.cluster.dial(ctx, c.address)
		}),
	)
}

func (c *connection) logIn(auth pb.AuthClient) error {
	if c.cluster.username == "" {
		return nil
	}
	return c.call(c.life, func(ctx context.Context, _ *connection) error {
		reply, err := auth.Authenticate(ctx, &pb.AuthenticateRequest{Name: c.cluster.username, Password: c.cluster.password})
		if err == nil {
			c.headers = metadata.Join(c.headers, metadata.Pairs(rpctypes.TokenFieldNameGRPC, reply.Token))
		} else if !errors.Is(rpctypes.Error(err), rpctypes.ErrAuthNotEnabled) {
			return err
		}
		return nil
	})
}

// call makes a request, and drops the connection if another might do better.
func (c *connection) call(ctx context.Context, request func(context.Context, *connection) error) error {
	c.asked()
	err := request(metadata.NewOutgoingContext(ctx, c.headers), c)
	c.returned(err == nil || ctx.Err() == nil)
	switch {
	case err == nil:
		return nil
	case c.dropped():
		return context.Cause(c.life)
	case ctx.Err() != nil:
		return unanswered(ctx.Err())
	}
	redial, err := c.explain(err)
	if redial {
		c.drop(err)
		return context.Cause(c.life)
	}
	return err
}

func (c *connection) asked() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.pending++
	c.awaitAnswer()
}

// returned leaves the timer running for a call that gave up, so that callers
// with short deadlines also get away from a silent member.
func (c *connection) returned(answered bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.pending--
	if answered && c.silence != nil {
		c.silence.Stop()
		c.silence = nil
	}
	if c.pending > 0 {
		c.awaitAnswer()
	}
}

func (c *connection) awaitAnswer() {
	if c.silence == nil {
		c.silence = time.AfterFunc(c.cluster.patience, func() {
			c.drop(fmt.Errorf("%w at %s: %w for %v", backends.ErrUnreachable, c.address, errSilent, c.cluster.patience))
		})
	}
}
