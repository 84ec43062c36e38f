package etcd

import (
	"testing"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"golang.org/x/sync/errgroup"

	"github.com/dlock-io/dlock/test/servers"
)

// The write's token may be below that of a holder who has left since.
func TestAQueueThatWasOnlyCountedIsReadAsTheWriteLeftIt(t *testing.T) {
	t.Parallel()
	s := newScene(t, start(t, servers.EtcdOptions{}), Options{})
	d, ada := s.open().(*driver), exclusive("orders")
	s.holds(d, ada)
	out, err := d.batcher.apply(s.ctx, change{path: ordersDir + "bo", put: &pb.PutRequest{}, dir: ordersDir})
	s.must(err)
	s.must(d.Release(s.ctx, ada))

	if q, err := out.readQueue(s.ctx, ordersDir); err != nil || out.alone || q.index(ordersDir+"bo") != 1 {
		t.Errorf("the queue is %+v, %v, want the write in second place", q, err)
	}
}

func TestACompactionBetweenTheCountAndTheReadFailsNoAcquire(t *testing.T) {
	t.Parallel()
	s := newScene(t, start(t, servers.EtcdOptions{}), Options{})
	proxy := s.proxy()
	d := s.open(withAddresses(proxy.Address()))
	s.holds(d, exclusive("orders"))
	proxy.Delay(200 * time.Millisecond)
	var acquiring errgroup.Group
	acquiring.Go(func() error { return servers.ErrorOf(d.Acquire(s.ctx, exclusive("orders"), 0)) })

	s.stored(ordersDir, 2)
	later, err := s.server.Client().Put(s.ctx, "later", "")
	s.must(err)
	s.must(servers.ErrorOf(s.server.Client().Compact(s.ctx, later.Header.Revision)))
	s.must(acquiring.Wait())
}

func TestAQueueIsReadAndNotCountedIfABatchJoinsItTwice(t *testing.T) {
	t.Parallel()
	join := func(dir, id string) *request {
		return &request{change: change{path: dir + id, put: &pb.PutRequest{}, dir: dir}}
	}
	batch := []*request{join("orders/", "ada"), join("cache/", "bo"), join("orders/", "cy")}
	txn := transaction(batch, "offset")
	for i, want := range []bool{false, true, false} {
		if read := txn.Success[batch[i].queueAt].GetRequestRange(); read.CountOnly != want || string(read.Key) != batch[i].dir {
			t.Errorf("%s is followed by %v, want CountOnly = %t", batch[i].path, read, want)
		}
	}
}
