package main

import (
	"context"
	"fmt"
	"strings"
	"time"

	"github.com/prometheus/common/expfmt"
	"github.com/prometheus/common/model"

	"github.com/dlock-io/dlock/api/v1alpha1"
	"github.com/dlock-io/dlock/test/rig"
	"github.com/dlock-io/dlock/test/servers"
)

// lab is an API server with the operator as it is shipped, and the floor.
type lab struct {
	*rig.Cluster
	ctx    context.Context
	cancel context.CancelFunc
	floor  servers.Process
	stores []servers.Store
}

func newLab(ctx context.Context) *lab {
	l := &lab{Cluster: must(rig.Start(ctx, rig.Options{Replicas: 1, Fsync: true}))}
	l.ctx, l.cancel = context.WithCancel(ctx)
	l.startFloor()
	must(l.AwaitBackend(ctx, v1alpha1.DefaultBackend))
	return l
}

func (l *lab) stop() {
	l.cancel()
	l.floor.Kill()
	check(l.Stop())
	for _, store := range l.stores {
		store.Stop()
	}
}

// subjects returns the floor, and then the operator on each backend.
func (l *lab) subjects(backends ...string) []*subject {
	all := []*subject{l.newSubject("floor", floorClient(l.Config), v1alpha1.DefaultBackend)}
	for _, name := range backends {
		if name != v1alpha1.DefaultBackend {
			store, spec := startStore(l.ctx, name)
			l.stores = append(l.stores, store)
			must(l.CreateBackend(l.ctx, name, spec))
		}
		all = append(all, l.newSubject(name, l.Client, name))
	}
	return all
}

func startStore(ctx context.Context, kind string) (servers.Store, v1alpha1.LockBackendSpec) {
	switch kind {
	case "etcd":
		store := must(servers.StartEtcd(ctx, servers.EtcdOptions{Fsync: true}))
		return store, rig.EtcdSpec(store.Addresses()...)
	case "redis":
		store := must(servers.StartRedis(ctx, servers.RedisOptions{}))
		return store, rig.RedisSpec(store.Addresses()...)
	case "zookeeper":
		store := must(servers.StartZooKeeper(ctx, servers.ZooKeeperOptions{Fsync: true}))
		warmUp(ctx, store)
		return store, rig.ZooKeeperSpec(store.Addresses()...)
	}
	panic("there is no backend " + kind)
}

// warmUp lets a new JVM do its compiling, as one in service has, on the peer's traffic.
func warmUp(ctx context.Context, store *servers.ZooKeeper) {
	ctx, disconnect := context.WithCancel(ctx)
	defer disconnect()
	peer := zookeeperLock(store)(ctx)
	rate(8, 15*time.Second, func(worker int) { peer(fmt.Sprint("warm-", worker%4))() })
}

// metric adds up an operator's series of one name, or those with a label of this value.
func (l *lab) metric(operator *rig.Operator, name, label string) (sum float64) {
	parser := expfmt.NewTextParser(model.UTF8Validation)
	for _, series := range must(parser.TextToMetricFamilies(strings.NewReader(must(operator.Metrics(l.ctx)))))[name].GetMetric() {
		wanted := label == ""
		for _, pair := range series.GetLabel() {
			wanted = wanted || pair.GetValue() == label
		}
		if wanted {
			sum += series.GetGauge().GetValue() + series.GetCounter().GetValue() + float64(series.GetHistogram().GetSampleCount())
		}
	}
	return sum
}

func (l *lab) mebibytes(operator *rig.Operator) float64 {
	return l.metric(operator, "process_resident_memory_bytes", "") / (1 << 20)
}
