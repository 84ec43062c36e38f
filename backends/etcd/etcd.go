// Package etcd keeps locks in etcd, laid out as its own concurrency.Mutex lays
// them out, so that each excludes the other:
//
//	NAME/ID, or NAME/SEAT     an entry, on a lease; the oldest key comes first
//	PREFIX/_meta/offset       what turns a revision into a token
//	PREFIX/_meta/once/DIGEST  a record, on a lease of its own
package etcd

import (
	"context"
	"crypto/rand"
	"fmt"
	"net"
	"sync/atomic"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/dlock-io/dlock/backends"
)

// Options tunes a driver for its user.
type Options struct {
	// SharedLease suits a process whose entries no other process adopts or
	// releases. Many entries then share a lease and a few names, and a waiter for
	// an exclusive lock takes its grant from a watch, with no further request.
	SharedLease bool
}

type driver struct {
	options Options
	prefix  backends.Prefix
	id      string       // marks the entries that this driver wrote last
	offset  atomic.Int64 // the store's, as last read

	etcd    *cluster
	batcher *batcher
	ledger  *ledger
	mirrors *mirrors
}

// Open returns a driver for an etcd cluster. It connects on first use.
func Open(cfg backends.Config, o Options) (backends.Driver, error) {
	return open(cfg, o, func(ctx context.Context, address string) (net.Conn, error) {
		return new(net.Dialer).DialContext(ctx, "tcp", address)
	})
}

func open(cfg backends.Config, o Options, dial dialer) (backends.Driver, error) {
	endpoints, err := cfg.ParseAddresses(backends.Dialect{Port: "2379", Scheme: "http", TLSScheme: "https"})
	switch {
	case err != nil:
		return nil, err
	case endpoints.Path != "":
		return nil, fmt.Errorf("%w: an address of etcd has no path; remove it, and set prefix to keep names apart", backends.ErrConfig)
	case (cfg.Username == "") != (cfg.Password == ""):
		return nil, fmt.Errorf("%w: etcd takes both a username and a password, or neither", backends.ErrConfig)
	case cfg.Lease <= 0:
		return nil, fmt.Errorf("%w: the lease must be longer than 0s", backends.ErrConfig)
	}
	d := &driver{options: o, prefix: cfg.Prefix, id: rand.Text()[:16], etcd: newCluster(cfg, endpoints, dial)}
	d.batcher = newBatcher(d.etcd, d.offsetPath())
	d.ledger = newLedger(d.etcd, cfg.Lease, d.id, o)
	d.mirrors = newMirrors(d.etcd)
	return d, nil
}

// Entries implements backends.Driver. With verbatim keys it reads the whole store.
func (d *driver) Entries(ctx context.Context, owner string) ([]backends.Entry, error) {
	from, end := "\x00", "\x00"
	if !d.prefix.Verbatim() {
		from = string(d.prefix) + "/"
		end = clientv3.GetPrefixRangeEnd(from)
	}
	var entries []backends.Entry
	for {
		reply, err := d.etcd.do(ctx, clientv3.OpGet(from, clientv3.WithRange(end), clientv3.WithLimit(500)))
		if err != nil {
			return nil, fmt.Errorf("listing entries: %w", err)
		}
		for _, kv := range reply.Get().Kvs {
			s, ok := parseSlot(kv), false
			if lock, _ := split(s.path); s.ID != "" && s.Owner == owner {
				if s.Key, ok = d.prefix.Key(lock); ok {
					entries = append(entries, s.Entry)
				}
			}
			from = s.path + "\x00"
		}
		if !reply.Get().More {
			return entries, nil
		}
	}
}

// Check implements backends.Driver.
func (d *driver) Check(ctx context.Context) (backends.Health, error) {
	// The put never runs, yet needs a quorum, the right to write and free space.
	never := clientv3.Compare(clientv3.Version(d.offsetPath()), "<", 0)
	if _, err := d.etcd.do(ctx, when(never, clientv3.OpPut(d.offsetPath(), ""))); err != nil {
		return backends.Health{}, err
	}
	var ttl time.Duration
	err := d.etcd.retry(ctx, func() (err error) {
		ttl, err = d.ledger.ttl(ctx)
		return err
	})
	return backends.Health{Lease: ttl}, err
}

// Close implements backends.Driver.
func (d *driver) Close() error {
	d.etcd.close()
	return nil
}

// when is a transaction that runs op if the condition holds, and otherwise the rest.
func when(condition clientv3.Cmp, op clientv3.Op, otherwise ...clientv3.Op) clientv3.Op {
	return clientv3.OpTxn([]clientv3.Cmp{condition}, []clientv3.Op{op}, otherwise)
}
