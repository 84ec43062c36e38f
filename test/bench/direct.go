package main

import (
	"context"
	"fmt"
	"math/rand/v2"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/go-redsync/redsync/v4"
	redsyncpool "github.com/go-redsync/redsync/v4/redis/goredis/v9"
	"github.com/go-zookeeper/zk"
	clientv3 "go.etcd.io/etcd/client/v3"
	"go.etcd.io/etcd/client/v3/concurrency"

	"github.com/dlock-io/dlock/api/v1alpha1"
	"github.com/dlock-io/dlock/backends"
	"github.com/dlock-io/dlock/backends/etcd"
	"github.com/dlock-io/dlock/backends/redis"
	"github.com/dlock-io/dlock/backends/zookeeper"
	dlock "github.com/dlock-io/dlock/client"
	"github.com/dlock-io/dlock/test/servers"
)

// A library connects once for each client. A client makes a cycle, of lock and
// unlock, for each contender. All of it ends with ctx.
type (
	library     func(ctx context.Context) storeClient
	storeClient func(key string) (cycle func())
)

func direct(ctx context.Context, o options) {
	t := newTable("store", "case", "peer, cycles/s", "dlock, cycles/s", "peer's longest cycle, ms", "dlock's")
	for _, kind := range o.backends {
		if kind == v1alpha1.DefaultBackend {
			continue
		}
		store, _ := startStore(ctx, kind)
		libraries := librariesOn(store)
		for _, c := range []struct {
			name                   string
			workers, keys, clients int
		}{{"1 worker", 1, 1, 1}, {"8 workers, own keys", 8, 8, 1}, {"32 workers, own keys", 32, 32, 1}, {"32 workers, one key", 32, 1, 1}, {"32 clients, one key", 32, 1, 32}} {
			longest := make([][]float64, len(libraries))
			rates := interleave(o.repeats, len(libraries), func(i int) float64 {
				ctx, disconnect := context.WithCancel(ctx)
				defer disconnect()
				clients, cycles := make([]storeClient, c.clients), make([]func(), c.workers)
				each(c.clients, func(n int) { clients[n] = libraries[i](ctx) })
				stem := fmt.Sprint("orders-", rand.Uint64()>>rand.IntN(48), "-")
				for worker := range cycles {
					cycles[worker] = clients[worker%c.clients](fmt.Sprint(stem, worker%c.keys))
				}
				made, worst := contend(cycles)
				longest[i] = append(longest[i], worst)
				return made
			})
			t.row(kind, c.name, figure(rates[0]), beside(rates[1], rates[0]), figure(median(longest[0][1:])), figure(median(longest[1][1:])))
		}
		store.Stop()
	}
	t.print()
}

// contend repeats each cycle for a second, all at once. It returns how many ended
// in that second, and the longest in milliseconds. Counting the time until the
// last has ended would wrong a library whose waiters sleep between tries.
func contend(cycles []func()) (made, longest float64) {
	var inTime atomic.Int64
	var workers sync.WaitGroup
	worst, end := make([]float64, len(cycles)), time.Now().Add(time.Second)
	for i, cycle := range cycles {
		workers.Go(func() {
			for {
				if worst[i] = max(worst[i], timed(cycle)); time.Now().After(end) {
					return
				}
				inTime.Add(1)
			}
		})
	}
	workers.Wait()
	return float64(inTime.Load()), slices.Max(worst)
}

// librariesOn returns a store's own lock library, and then dlock.
func librariesOn(store servers.Store) []library {
	config := backends.Config{Addresses: store.Addresses(), Prefix: "dlock", Lease: time.Minute}
	ours := func(open func() (backends.Driver, error)) library {
		return func(ctx context.Context) storeClient {
			locker := must(dlock.OnStore(ctx, must(open()), "bench"))
			context.AfterFunc(ctx, func() { _ = locker.Close() })
			return func(key string) func() {
				return func() { check(must(locker.Lock(ctx, key)).Unlock()) }
			}
		}
	}
	switch store := store.(type) {
	case *servers.Etcd:
		return []library{etcdMutex(store), ours(func() (backends.Driver, error) { return etcd.Open(config, etcd.Options{SharedLease: true}) })}
	case *servers.Redis:
		return []library{redsyncMutex(store), ours(func() (backends.Driver, error) { return redis.Open(config, redis.Options{}) })}
	case *servers.ZooKeeper:
		return []library{zookeeperLock(store), ours(func() (backends.Driver, error) { return zookeeper.Open(config) })}
	}
	return nil
}

func etcdMutex(store *servers.Etcd) library {
	return func(ctx context.Context) storeClient {
		c := must(clientv3.New(clientv3.Config{Endpoints: store.Addresses()}))
		context.AfterFunc(ctx, func() { _ = c.Close() })
		return func(key string) func() {
			mutex := concurrency.NewMutex(must(concurrency.NewSession(c)), key)
			return func() { check(mutex.Lock(ctx)); check(mutex.Unlock(ctx)) }
		}
	}
}

func redsyncMutex(store *servers.Redis) library {
	return func(ctx context.Context) storeClient {
		c := store.NewClient()
		context.AfterFunc(ctx, func() { _ = c.Close() })
		locks := redsync.New(redsyncpool.NewPool(c))
		return func(key string) func() {
			mutex := locks.NewMutex(key, redsync.WithTries(1_000_000))
			return func() { check(mutex.LockContext(ctx)); must(mutex.UnlockContext(ctx)) }
		}
	}
}

func zookeeperLock(store *servers.ZooKeeper) library {
	return func(ctx context.Context) storeClient {
		c := must(store.Connect(ctx))
		context.AfterFunc(ctx, c.Close)
		return func(key string) func() {
			lock := zk.NewLock(c, "/peer/"+key, zk.WorldACL(zk.PermAll))
			return func() { check(lock.Lock()); check(lock.Unlock()) }
		}
	}
}
