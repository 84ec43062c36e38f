// Package redis keeps locks in Redis or Valkey: on one server, under Sentinel,
// on a Cluster, or on a majority of independent servers (Redlock).
//
// All four share one layout and one set of scripts. The driver asks its voters
// and goes by their majority; Redlock has one voter per server, and the other
// topologies have one in all.
package redis

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/dlock-io/dlock/backends"
)

// Topology is how the servers are arranged.
type Topology string

// The topologies.
const (
	Standalone Topology = "Standalone"
	Sentinel   Topology = "Sentinel"
	Cluster    Topology = "Cluster"
	Redlock    Topology = "Redlock"
)

// Options are the settings that only Redis has.
type Options struct {
	// Topology is Standalone if empty.
	Topology Topology
	// MasterName is the name under which the sentinels know the master.
	MasterName string
	// WaitForReplicas is how many replicas must have a write before it counts.
	// Nil means all that are connected to the master.
	WaitForReplicas *int
}

type driver struct {
	Options
	config  backends.Config
	names   names
	session string // tells this driver's entries from those that another has adopted
	voters  []*voter
	places  places

	listening sync.Once
	admitting chan struct{} // held while Redlock's members are being admitted

	ctx     context.Context // ends at Close
	stop    context.CancelFunc
	closing sync.RWMutex // keeps new tasks from racing with Close
	tasks   sync.WaitGroup
}

// Open returns a driver. It makes no network call.
func Open(cfg backends.Config, o Options) (backends.Driver, error) {
	return open(cfg, o, func(address string) string { return address })
}

// open is Open for a driver that dials route(address) for each address.
func open(cfg backends.Config, o Options, route func(string) string) (backends.Driver, error) {
	at, err := cfg.ParseAddresses(backends.Dialect{Port: "6379", Scheme: "redis", TLSScheme: "rediss"})
	if err != nil {
		return nil, err
	}
	o.Topology = cmp.Or(o.Topology, Standalone)
	database, err := strconv.ParseUint(cmp.Or(strings.TrimPrefix(at.Path, "/"), "0"), 10, 16)
	if err != nil || database != 0 && o.Topology == Cluster {
		return nil, fmt.Errorf("%w: the path of an address must be a database number, and 0 on a Cluster", backends.ErrConfig)
	}
	if problem := o.problem(cfg, at.Hosts); problem != "" {
		return nil, fmt.Errorf("%w: %s", backends.ErrConfig, problem)
	}

	d := &driver{Options: o, config: cfg, names: newNames(cfg.Prefix, o.Topology), session: rand.Text()[:12], admitting: make(chan struct{}, 1)}
	d.ctx, d.stop = context.WithCancel(context.Background())
	groups := [][]string{at.Hosts}
	if o.Topology == Redlock {
		groups = slices.Collect(slices.Chunk(at.Hosts, 1))
	} else {
		d.session += wantsOffers // one server's word is enough
	}
	for i, hosts := range groups {
		d.voters = append(d.voters, newVoter(d, i, hosts, d.connect(hosts, int(database), at.TLS, route)))
	}
	return d, nil
}

func (o Options) problem(cfg backends.Config, hosts []string) string {
	switch {
	case !slices.Contains([]Topology{Standalone, Sentinel, Cluster, Redlock}, o.Topology):
		return fmt.Sprintf("topology %q is not Standalone, Sentinel, Cluster or Redlock", o.Topology)
	case (o.Topology == Sentinel) != (o.MasterName != ""):
		return "topology Sentinel and masterName go together; set both or neither"
	case o.Topology == Standalone && len(hosts) > 1:
		return "one server has one address; for several, set topology to Sentinel, Cluster or Redlock"
	case o.Topology == Redlock && (len(hosts) < 3 || len(hosts)%2 == 0):
		return fmt.Sprintf("Redlock needs an odd number of servers, at least 3, not %d", len(hosts))
	case o.Topology == Redlock && len(slices.Compact(slices.Sorted(slices.Values(hosts)))) < len(hosts):
		return "Redlock needs independent servers, but an address is given twice"
	case o.Topology == Cluster && strings.ContainsAny(string(cfg.Prefix), "{}"):
		return "a prefix on a Cluster cannot have braces"
	case o.WaitForReplicas != nil && *o.WaitForReplicas < 0:
		return "waitForReplicas cannot be negative"
	case cfg.Username != "" && cfg.Password == "":
		return "a user name needs a password"
	case cfg.Lease < 100*time.Millisecond:
		return "the lease must be at least 100ms"
	}
	return ""
}

// timeout bounds one exchange with a server.
func (d *driver) timeout() time.Duration { return backends.CallTimeout(d.config.Lease) + time.Second }

// spawn runs a task that Close waits for. After Close it does nothing.
func (d *driver) spawn(task func()) {
	d.closing.RLock()
	defer d.closing.RUnlock()
	if d.ctx.Err() == nil {
		d.tasks.Go(task)
	}
}

func (d *driver) Close() error {
	d.closing.Lock()
	closed := d.ctx.Err() != nil
	d.stop()
	d.closing.Unlock()
	if closed {
		return nil
	}
	var errs []error
	for _, v := range d.voters {
		errs = append(errs, v.finder.Close())
	}
	d.tasks.Wait()
	return errors.Join(errs...)
}
