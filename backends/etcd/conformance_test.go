package etcd

import (
	"context"
	"slices"
	"testing"

	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/dlock-io/dlock/backends"
	"github.com/dlock-io/dlock/backends/drivertest"
	"github.com/dlock-io/dlock/test/servers"
)

func TestConformanceOnOneServer(t *testing.T) {
	inBothModes(t, func(t *testing.T, o Options) {
		server := start(t, servers.EtcdOptions{})
		h := harness(server, o)
		h.Wipe = server.Wipe
		drivertest.Run(t, h)
	})
}

func TestConformanceOnAnEnsembleWithMutualTLSAndAPassword(t *testing.T) {
	t.Parallel()
	server := start(t, servers.EtcdOptions{Members: 3, Password: password, Certs: newCerts(t), MutualTLS: true})
	drivertest.Run(t, harness(server, Options{}))
}

func harness(server *servers.Etcd, o Options) drivertest.Harness {
	return drivertest.Harness{
		Config: server.Config(), NoTakeover: o.SharedLease,
		Open: func(c backends.Config) (backends.Driver, error) { return Open(c, o) },
		Expire: func(ctx context.Context, prefix backends.Prefix, e backends.Entry) error {
			name, err := prefix.Name(e.Key)
			if err != nil {
				return err
			}
			reply, err := server.Client().Get(ctx, name+"/", clientv3.WithPrefix())
			if err != nil {
				return err
			}
			q := parseQueue(name+"/", reply.Kvs)
			return servers.ErrorOf(server.Client().Delete(ctx, q[slices.IndexFunc(q, func(s slot) bool { return s.ID == e.ID })].path))
		},
		Residue: func(ctx context.Context, prefix backends.Prefix) ([]string, error) {
			reply, err := server.Client().Get(ctx, string(prefix)+"/", clientv3.WithPrefix(), clientv3.WithKeysOnly())
			if err != nil {
				return nil, err
			}
			var names []string
			for _, kv := range reply.Kvs {
				if name := string(kv.Key); name != prefix.Meta("offset") {
					names = append(names, name)
				}
			}
			return names, nil
		},
	}
}
