// Package e2e tests dlock through a real API server and real stores.
package e2e

import (
	"context"
	"fmt"
	"os"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/dlock-io/dlock/api/v1alpha1"
	"github.com/dlock-io/dlock/test/rig"
	"github.com/dlock-io/dlock/test/servers"
)

const stuckAfter = 2 * time.Second

// The tests share these. One that harms a server starts its own.
var (
	cluster         *rig.Cluster
	etcdServer      *servers.Etcd
	redisServer     *servers.Redis
	zookeeperServer *servers.ZooKeeper
)

func TestMain(m *testing.M) { os.Exit(runWithStores(m)) }

func runWithStores(m *testing.M) int {
	ctx, cancel := context.WithTimeout(context.Background(), 3*time.Minute)
	defer cancel()
	var starting errgroup.Group
	starting.Go(func() (err error) { etcdServer, err = servers.StartEtcd(ctx, servers.EtcdOptions{}); return err })
	starting.Go(func() (err error) { redisServer, err = servers.StartRedis(ctx, servers.RedisOptions{}); return err })
	starting.Go(func() (err error) {
		zookeeperServer, err = servers.StartZooKeeper(ctx, servers.ZooKeeperOptions{})
		return err
	})
	if err := starting.Wait(); err != nil {
		fmt.Fprintln(os.Stderr, err)
		return 1
	}
	defer etcdServer.Stop()
	defer redisServer.Stop()
	defer zookeeperServer.Stop()
	return rig.Main(m, &cluster, rig.Options{Replicas: 1, OperatorArgs: []string{"--stuck-after=" + stuckAfter.String(), "--leader-lease=60s", fmt.Sprint("--once-limit=", onceLimit)}})
}

// The kinds of backend.
const (
	kindKubernetes = "kubernetes"
	kindEtcd       = "etcd"
	kindRedis      = "redis"
	kindZooKeeper  = "zookeeper"
)

func storeKinds() []string { return []string{kindEtcd, kindRedis, kindZooKeeper} }

func allKinds() []string { return append(storeKinds(), kindKubernetes) }

// sharedStore returns the shared servers of a kind that has some.
func sharedStore(kind string) servers.Store {
	return map[string]servers.Store{kindEtcd: etcdServer, kindRedis: redisServer, kindZooKeeper: zookeeperServer}[kind]
}

// specAt describes a backend of a kind, at these addresses.
func specAt(kind string, addresses ...string) v1alpha1.LockBackendSpec {
	switch kind {
	case kindEtcd:
		return rig.EtcdSpec(addresses...)
	case kindRedis:
		return rig.RedisSpec(addresses...)
	case kindZooKeeper:
		return rig.ZooKeeperSpec(addresses...)
	}
	return rig.KubernetesSpec()
}

// sharedSpec describes a backend on the shared store of a kind.
func sharedSpec(kind string) v1alpha1.LockBackendSpec {
	if kind == kindKubernetes {
		return rig.KubernetesSpec()
	}
	return specAt(kind, sharedStore(kind).Addresses()...)
}

// onEach runs test in parallel for each kind.
func onEach(t *testing.T, kinds []string, test func(t *testing.T, kind string)) {
	t.Helper()
	for _, kind := range kinds {
		t.Run(kind, func(t *testing.T) {
			t.Parallel()
			test(t, kind)
		})
	}
}
