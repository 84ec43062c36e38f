package stores

import (
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/dlock-io/dlock/api/v1alpha1"
	"github.com/dlock-io/dlock/backends"
	"github.com/dlock-io/dlock/backends/etcd"
	"github.com/dlock-io/dlock/backends/incluster"
	"github.com/dlock-io/dlock/backends/redis"
	"github.com/dlock-io/dlock/backends/zookeeper"
)

// Drivers opens the driver that a backend's spec asks for. namespace is the operator's,
// and onceLimit bounds the once records that each key space keeps there.
func Drivers(c client.Client, namespace string, onceLimit int) Opener {
	return func(backend *v1alpha1.LockBackend, config backends.Config) (backends.Driver, error) {
		switch spec := backend.Spec; {
		case spec.Etcd != nil:
			config.Addresses = spec.Etcd.Endpoints
			return etcd.Open(config, etcd.Options{})
		case spec.Redis != nil:
			config.Addresses = spec.Redis.Addresses
			options := redis.Options{Topology: redis.Topology(spec.Redis.Topology), MasterName: spec.Redis.MasterName}
			if replicas := spec.Redis.WaitForReplicas; replicas != nil {
				options.WaitForReplicas = new(int(*replicas))
			}
			return redis.Open(config, options)
		case spec.ZooKeeper != nil:
			config.Addresses = spec.ZooKeeper.Servers
			return zookeeper.Open(config)
		}
		return incluster.Open(c, namespace, backend.Name, onceLimit), nil
	}
}

// kindOf names a backend's store for people.
func kindOf(spec v1alpha1.LockBackendSpec) string {
	switch {
	case spec.Etcd != nil:
		return "etcd"
	case spec.Redis != nil:
		return "redis"
	case spec.ZooKeeper != nil:
		return "zookeeper"
	}
	return "kubernetes"
}
