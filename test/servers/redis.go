package servers

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	goredis "github.com/redis/go-redis/v9"

	"github.com/dlock-io/dlock/backends"
)

// RedisMasterName is the name under which the sentinels know their master.
const RedisMasterName = "locks"

// RedisOptions chooses a setup. The zero value is one open server.
type RedisOptions struct {
	// Topology is as a LockBackend spells it: Standalone (also ""), Sentinel (a
	// master, two replicas, three sentinels), Cluster (three masters, each with a
	// replica) or Redlock.
	Topology  string
	Members   int      // for Redlock: 3 by default
	Username  string   // with Password: the only user; empty for the default one
	Password  string   // turns authentication on
	Certs     *Certs   // turns TLS on
	MutualTLS bool     // with Certs: clients must show a certificate
	Args      []string // more flags for every member
	// FailAfter is how long a master must be silent to be replaced. The default,
	// a minute, keeps a busy machine from causing a failover.
	FailAfter time.Duration
}

// Redis is the running servers of one topology. They save nothing unless told to.
type Redis struct {
	options   RedisOptions
	dir       string
	members   []*redisServer
	sentinels []*redisServer
}

type redisServer struct {
	Process
	port, bus int
	client    *goredis.Client
}

var _ Store = (*Redis)(nil)

// StartRedis runs bin/redis-server, or the program that DLOCK_REDIS_SERVER
// names, such as Valkey's. It returns when the store takes writes and its
// replicas follow. ctx bounds only the start.
func StartRedis(ctx context.Context, o RedisOptions) (*Redis, error) {
	o.Topology, o.FailAfter = cmp.Or(o.Topology, "Standalone"), cmp.Or(o.FailAfter, time.Minute)
	dir, err := os.MkdirTemp("", "dlock-redis-")
	if err != nil {
		return nil, err
	}
	r := &Redis{options: o, dir: dir}
	switch o.Topology {
	case "Standalone":
		r.members, err = r.start(ctx, 1, r.memberConfig)
	case "Redlock":
		r.members, err = r.start(ctx, cmp.Or(o.Members, 3), r.memberConfig)
	case "Sentinel":
		err = r.startSentinel(ctx)
	case "Cluster":
		err = r.startCluster(ctx)
	default:
		err = fmt.Errorf("unknown Redis topology %q", o.Topology)
	}
	if err != nil {
		r.Stop()
		return nil, err
	}
	return r, nil
}

// start runs n servers. It returns those that it began, also with an error.
func (r *Redis) start(ctx context.Context, n int, config func(*redisServer) (lines, args []string)) ([]*redisServer, error) {
	program, err := os.Getenv("DLOCK_REDIS_SERVER"), error(nil)
	if program == "" {
		program, err = Program("redis-server")
	}
	ports, portsErr := FreePorts(2 * n)
	if err := errors.Join(err, portsErr); err != nil {
		return nil, err
	}
	var started []*redisServer
	for i := range n {
		s := &redisServer{port: ports[i], bus: ports[n+i]}
		dir := filepath.Join(r.dir, strconv.Itoa(s.port))
		lines, args := config(s)
		file := filepath.Join(dir, "redis.conf")
		text := strings.Join(slices.Concat(r.commonConfig(s, dir), lines, []string{""}), "\n")
		s.Path, s.Args, s.Log = program, append([]string{file}, args...), dir+".log"
		if err := errors.Join(os.Mkdir(dir, 0o700), os.WriteFile(file, []byte(text), 0o600), s.Start()); err != nil {
			return started, err
		}
		s.client = goredis.NewClient(r.clientOptions(Address(s.port)).Simple())
		started = append(started, s)
	}
	for _, s := range started {
		if err := s.await(ctx); err != nil {
			return started, err
		}
	}
	return started, nil
}

func (s *redisServer) await(ctx context.Context) error {
	if err := s.AwaitPort(ctx, Address(s.port)); err != nil {
		return err
	}
	return s.Await(ctx, func() error { return s.client.Ping(ctx).Err() })
}

func (r *Redis) commonConfig(s *redisServer, dir string) []string {
	o := r.options
	lines := []string{"bind 127.0.0.1", fmt.Sprintf("dir %q", dir)}
	if o.Certs == nil {
		lines = append(lines, fmt.Sprint("port ", s.port))
	} else {
		lines = append(lines, "port 0", fmt.Sprint("tls-port ", s.port), "tls-replication yes", "tls-cluster yes",
			fmt.Sprintf("tls-cert-file %q", o.Certs.Server.CertFile), fmt.Sprintf("tls-key-file %q", o.Certs.Server.KeyFile),
			fmt.Sprintf("tls-ca-cert-file %q", o.Certs.CA.CertFile), "tls-auth-clients "+map[bool]string{true: "yes", false: "no"}[o.MutualTLS])
	}
	switch {
	case o.Username != "":
		lines = append(lines, "user default off", fmt.Sprintf("user %q on %q ~* &* +@all", o.Username, ">"+o.Password))
	case o.Password != "":
		lines = append(lines, fmt.Sprintf("requirepass %q", o.Password))
	}
	return lines
}

func (r *Redis) memberConfig(*redisServer) (lines, args []string) {
	o := r.options
	return []string{
		`save ""`, "repl-diskless-sync no",
		fmt.Sprintf("masteruser %q", o.Username), fmt.Sprintf("masterauth %q", o.Password),
	}, o.Args
}

func (r *Redis) clientOptions(addresses ...string) *goredis.UniversalOptions {
	c := r.Config()
	return &goredis.UniversalOptions{
		Addrs: addresses, TLSConfig: c.TLS, Username: c.Username, Password: c.Password,
		SentinelUsername: c.Username, SentinelPassword: c.Password,
		Protocol: 2, DialerRetries: 1, ContextTimeoutEnabled: true,
	}
}

// Config has the addresses and credentials for a driver.
func (r *Redis) Config() backends.Config {
	c := backends.Config{Addresses: r.Addresses(), Username: r.options.Username, Password: r.options.Password}
	c.TLS = r.options.Certs.clientTLS(r.options.MutualTLS)
	return c
}

// Addresses lists the sentinels, or else the members.
func (r *Redis) Addresses() []string {
	servers := r.members
	if r.options.Topology == "Sentinel" {
		servers = r.sentinels
	}
	var addresses []string
	for _, s := range servers {
		addresses = append(addresses, Address(s.port))
	}
	return addresses
}

// NewClient returns a client that finds each key's master, or on Redlock the
// first server. The caller closes it.
func (r *Redis) NewClient() goredis.UniversalClient {
	o := r.clientOptions(r.Addresses()...)
	switch r.options.Topology {
	case "Sentinel":
		o.MasterName = RedisMasterName
	case "Redlock":
		o.Addrs = o.Addrs[:1]
	}
	return goredis.NewUniversalClient(o)
}

// Client returns the client of member i. Stop closes it.
func (r *Redis) Client(i int) *goredis.Client { return r.members[i].client }

// Process returns member i's process.
func (r *Redis) Process(i int) *Process { return &r.members[i].Process }

// Members is the number of servers that keep data.
func (r *Redis) Members() int { return len(r.members) }

// Kill ends member i without warning.
func (r *Redis) Kill(i int) { r.members[i].Kill() }

// Restart starts member i again.
func (r *Redis) Restart(ctx context.Context, i int) error {
	if err := r.members[i].Restart(); err != nil {
		return err
	}
	return r.members[i].await(ctx)
}

// DropSnapshot removes the snapshot that a first copy left with member i, and
// that a Restart would load.
func (r *Redis) DropSnapshot(i int) error {
	return os.RemoveAll(filepath.Join(r.dir, strconv.Itoa(r.members[i].port), "dump.rdb"))
}

// Leader returns the master that the sentinels name, on a Cluster that of the
// first slot, and otherwise the first member that runs.
func (r *Redis) Leader(ctx context.Context) (int, error) { return r.MasterOf(ctx, "") }

// MasterOf is Leader, but on a Cluster for this key's slot.
func (r *Redis) MasterOf(ctx context.Context, key string) (int, error) {
	var master int
	err := Poll(ctx, func() (err error) {
		port := 0
		switch r.options.Topology {
		case "Sentinel":
			port, err = r.sentinels[0].namedMaster(ctx)
		case "Cluster":
			port, err = r.clusterMaster(ctx, key)
		}
		master = slices.IndexFunc(r.members, func(s *redisServer) bool { return s.Running() && (port == 0 || s.port == port) })
		if err == nil && master < 0 {
			return errors.New("the master is down")
		}
		return err
	})
	return master, err
}

// Masters returns the clients of the running members that take writes.
func (r *Redis) Masters(ctx context.Context) ([]*goredis.Client, error) {
	var masters []*goredis.Client
	for _, s := range r.members {
		if !s.Running() {
			continue
		}
		info, err := s.client.Info(ctx, "replication").Result()
		if err != nil {
			return nil, err
		}
		if strings.Contains(info, "role:master") {
			masters = append(masters, s.client)
		}
	}
	return masters, nil
}

// Wipe flushes the data and the scripts of every master that runs.
func (r *Redis) Wipe(ctx context.Context) error {
	masters, err := r.Masters(ctx)
	for _, client := range masters {
		err = errors.Join(err, client.FlushAll(ctx).Err(), client.ScriptFlush(ctx).Err())
	}
	return err
}

// Stop ends every server and removes its files.
func (r *Redis) Stop() {
	for _, s := range slices.Concat(r.sentinels, r.members) {
		_ = s.client.Close() // fails only the second time
		s.Kill()
	}
	_ = os.RemoveAll(r.dir) // a temporary directory
}
