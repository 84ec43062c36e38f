package node

import (
	"context"
	"errors"
	"io"
	"net"
	"sync"

	"github.com/dlock-io/dlock/api/v1alpha1"
	"github.com/dlock-io/dlock/test/rig"
	"github.com/dlock-io/dlock/test/servers"
)

// Store is a kind of backend.
type Store string

// The stores.
const (
	Default   Store = v1alpha1.DefaultBackend
	Etcd      Store = "etcd"
	Redis     Store = "redis"
	ZooKeeper Store = "zookeeper"
)

// Stores lists every kind of backend.
func Stores() []Store { return []Store{Default, Etcd, Redis, ZooKeeper} }

// Backend returns the name of a Ready backend on that store. The first call
// starts its server, on this machine, and all callers share it.
func (c *Cluster) Backend(store Store) (string, error) { return c.stores[store]() }

func (c *Cluster) lazyStores() map[Store]func() (string, error) {
	stores := map[Store]func() (string, error){}
	for _, store := range Stores() {
		stores[store] = sync.OnceValues(func() (string, error) { return string(store), c.createBackend(store) })
	}
	return stores
}

func (c *Cluster) createBackend(store Store) error {
	ctx, cancel := context.WithTimeout(context.Background(), rig.Patience)
	defer cancel()
	var (
		server servers.Store
		spec   func(...string) v1alpha1.LockBackendSpec
		err    error
	)
	switch store {
	case Default:
		return nil
	case Etcd:
		spec = rig.EtcdSpec
		server, err = servers.StartEtcd(ctx, servers.EtcdOptions{})
	case Redis:
		spec = rig.RedisSpec
		server, err = servers.StartRedis(ctx, servers.RedisOptions{})
	case ZooKeeper:
		spec = rig.ZooKeeperSpec
		server, err = servers.StartZooKeeper(ctx, servers.ZooKeeperOptions{})
	}
	if err != nil {
		return err
	}
	c.onStop(server.Stop)
	address, err := c.expose(server.Addresses()[0])
	if err != nil {
		return err
	}
	_, err = c.CreateBackend(ctx, string(store), spec(address))
	return err
}

// expose returns an address at which pods reach a server on this machine's loopback.
func (c *Cluster) expose(target string) (string, error) {
	if c.host == "" {
		return "", errors.New("set DLOCK_TEST_HOST to an address of this machine that the cluster's pods can reach; " +
			"the tests will serve empty stores there, with no password")
	}
	listener, err := net.Listen("tcp", net.JoinHostPort(c.host, "0"))
	if err != nil {
		return "", err
	}
	c.onStop(func() { _ = listener.Close() })
	go func() {
		for {
			pod, err := listener.Accept()
			if err != nil {
				return
			}
			go splice(pod, target)
		}
	}()
	return listener.Addr().String(), nil
}

// splice ends when either side does.
func splice(pod net.Conn, target string) {
	defer pod.Close()
	server, err := net.Dial("tcp", target)
	if err != nil {
		return
	}
	go func() {
		defer server.Close()
		_, _ = io.Copy(server, pod)
	}()
	_, _ = io.Copy(pod, server)
}

func (c *Cluster) onStop(stop func()) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.stops = append(c.stops, stop)
}
