package servers

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"
	"go.uber.org/zap"
	"google.golang.org/grpc"
	"google.golang.org/grpc/backoff"

	"github.com/dlock-io/dlock/backends"
)

// EtcdUser may read and write every key of an etcd that has a password.
const EtcdUser = "dlock"

// EtcdOptions chooses a setup. The zero value is one open server.
type EtcdOptions struct {
	Members   int      // 1 by default
	Password  string   // turns authentication on, for EtcdUser and root
	Certs     *Certs   // turns TLS on
	MutualTLS bool     // with Certs: clients must show a certificate
	Fsync     bool     // sync the disk, as in production; only a benchmark needs it
	Args      []string // more flags for every member
}

// Etcd is a running etcd cluster.
type Etcd struct {
	options EtcdOptions
	dir     string
	members []*etcdMember
	client  *clientv3.Client
}

type etcdMember struct {
	Process
	address  string
	data     string
	identity []string // the flags that a restore needs too
}

var _ Store = (*Etcd)(nil)

// StartEtcd runs bin/etcd, and returns when it takes writes. ctx bounds only the start.
func StartEtcd(ctx context.Context, o EtcdOptions) (*Etcd, error) {
	o.Members = cmp.Or(o.Members, 1)
	program, programErr := Program("etcd")
	ports, portsErr := FreePorts(2 * o.Members)
	if err := errors.Join(programErr, portsErr); err != nil {
		return nil, err
	}
	dir, err := os.MkdirTemp("", "dlock-etcd-")
	if err != nil {
		return nil, err
	}
	e := &Etcd{options: o, dir: dir}
	var peers []string
	for i, port := range ports[o.Members:] {
		peers = append(peers, fmt.Sprintf("m%d=http://%s", i, Address(port)))
	}
	for i, peer := range peers {
		name, peerURL, _ := strings.Cut(peer, "=")
		m := &etcdMember{address: Address(ports[i]), data: filepath.Join(dir, name)}
		m.identity = []string{
			"--name=" + name, "--data-dir=" + m.data,
			"--initial-advertise-peer-urls=" + peerURL, "--initial-cluster=" + strings.Join(peers, ","),
		}
		m.Path, m.Log = program, m.data+".log"
		m.Args = slices.Concat(m.identity, []string{
			"--listen-peer-urls=" + peerURL, "--listen-client-urls=" + e.url(m), "--advertise-client-urls=" + e.url(m),
		}, o.flags())
		e.members = append(e.members, m)
	}
	if err := e.Wipe(ctx); err != nil {
		e.Stop()
		return nil, err
	}
	return e, nil
}

func (o EtcdOptions) flags() []string {
	flags := []string{"--log-level=error", "--enable-grpc-gateway=false", "--bcrypt-cost=4", fmt.Sprint("--unsafe-no-fsync=", !o.Fsync)}
	if o.Members == 1 { // it has no election to lose, and so may start sooner
		flags = append(flags, "--heartbeat-interval=50", "--election-timeout=500")
	}
	if o.Certs != nil {
		flags = append(flags, "--cert-file="+o.Certs.Server.CertFile, "--key-file="+o.Certs.Server.KeyFile)
	}
	if o.MutualTLS {
		flags = append(flags, "--client-cert-auth", "--trusted-ca-file="+o.Certs.CA.CertFile)
	}
	return append(flags, o.Args...)
}

// connect logs in anew, since etcd hangs on a login from before it lost its data.
func (e *Etcd) connect() (err error) {
	if e.client != nil {
		if e.options.Password == "" {
			return nil
		}
		_ = e.client.Close() // fails only the second time
	}
	eager := backoff.Config{BaseDelay: 20 * time.Millisecond, Multiplier: 1.5, MaxDelay: 200 * time.Millisecond}
	e.client, err = clientv3.New(clientv3.Config{
		Endpoints:   e.URLs(),
		TLS:         e.Config().TLS,
		Username:    "root",
		Password:    e.options.Password,
		DialTimeout: time.Minute,
		Logger:      zap.NewNop(),
		DialOptions: []grpc.DialOption{grpc.WithConnectParams(grpc.ConnectParams{Backoff: eager, MinConnectTimeout: 20 * time.Second})},
	})
	return err
}

// Addresses implements Store.
func (e *Etcd) Addresses() []string {
	var addresses []string
	for _, m := range e.members {
		addresses = append(addresses, m.address)
	}
	return addresses
}

// URLs is Addresses with a scheme, as kube-apiserver wants them.
func (e *Etcd) URLs() []string {
	var urls []string
	for _, m := range e.members {
		urls = append(urls, e.url(m))
	}
	return urls
}

func (e *Etcd) url(m *etcdMember) string {
	if e.options.Certs != nil {
		return "https://" + m.address
	}
	return "http://" + m.address
}

// Config has the addresses and credentials for a driver, but no prefix or lease.
func (e *Etcd) Config() backends.Config {
	c := backends.Config{Addresses: e.Addresses()}
	if e.options.Password != "" {
		c.Username, c.Password = EtcdUser, e.options.Password
	}
	c.TLS = e.options.Certs.clientTLS(e.options.MutualTLS)
	return c
}

// Client is etcd's own client, with root's rights. Stop closes it, and so do
// Wipe and Restore if there is a password.
func (e *Etcd) Client() *clientv3.Client { return e.client }

// Members implements Store.
func (e *Etcd) Members() int { return len(e.members) }

// Process is member i, to pause it or to read its log.
func (e *Etcd) Process(i int) *Process { return &e.members[i].Process }

// Kill implements Store.
func (e *Etcd) Kill(i int) { e.members[i].Kill() }

// Restart implements Store.
func (e *Etcd) Restart(ctx context.Context, i int) error {
	m := e.members[i]
	if err := m.Restart(); err != nil {
		return err
	}
	return m.AwaitPort(ctx, m.address)
}

// Leader implements Store.
func (e *Etcd) Leader(ctx context.Context) (leader int, err error) {
	err = Poll(ctx, func() error {
		if leader = slices.IndexFunc(e.members, func(m *etcdMember) bool { return e.leads(ctx, m) }); leader < 0 {
			return errors.New("etcd has no leader")
		}
		return nil
	})
	return leader, err
}

func (e *Etcd) leads(ctx context.Context, m *etcdMember) bool {
	if !m.Running() {
		return false
	}
	ctx, cancel := context.WithTimeout(ctx, 2*time.Second)
	defer cancel()
	status, err := e.client.Status(ctx, m.address)
	return err == nil && status.Leader == status.Header.MemberId
}

// Wipe implements Store.
func (e *Etcd) Wipe(ctx context.Context) error {
	if err := e.rebuild(ctx, func(*etcdMember) error { return nil }); err != nil || e.options.Password == "" {
		return err
	}
	c, password := e.client, e.options.Password
	err := errors.Join(
		ErrorOf(c.UserAdd(ctx, "root", password)),
		ErrorOf(c.UserGrantRole(ctx, "root", "root")),
		ErrorOf(c.RoleAdd(ctx, EtcdUser)),
		ErrorOf(c.RoleGrantPermission(ctx, EtcdUser, "\x00", "\x00", clientv3.PermissionType(clientv3.PermReadWrite))),
		ErrorOf(c.UserAdd(ctx, EtcdUser, password)),
		ErrorOf(c.UserGrantRole(ctx, EtcdUser, EtcdUser)),
		ErrorOf(c.AuthEnable(ctx)),
	)
	if err != nil {
		return fmt.Errorf("turning on etcd's authentication: %w", err)
	}
	return e.connect()
}

// Snapshot saves the data, and returns the file to give to Restore.
func (e *Etcd) Snapshot(ctx context.Context) (string, error) {
	stream, err := e.client.Snapshot(ctx)
	if err != nil {
		return "", err
	}
	defer stream.Close()
	file, err := os.CreateTemp(e.dir, "snapshot-")
	if err != nil {
		return "", err
	}
	return file.Name(), errors.Join(ErrorOf(io.Copy(file, stream)), file.Close())
}

// Restore takes every member back to a snapshot, its revision included, and
// returns when the cluster serves again.
func (e *Etcd) Restore(ctx context.Context, snapshot string) error {
	etcdutl, err := Program("etcdutl")
	if err != nil {
		return err
	}
	return e.rebuild(ctx, func(m *etcdMember) error {
		args := append([]string{"snapshot", "restore", snapshot}, m.identity...)
		if out, err := exec.CommandContext(ctx, etcdutl, args...).CombinedOutput(); err != nil {
			return fmt.Errorf("restoring a snapshot: %w\n%s", err, out)
		}
		return nil
	})
}

// rebuild starts every member anew, on whatever fill puts in place of its data.
func (e *Etcd) rebuild(ctx context.Context, fill func(*etcdMember) error) error {
	for _, m := range e.members {
		m.Kill()
	}
	for _, m := range e.members {
		if err := errors.Join(os.RemoveAll(m.data), fill(m), m.Start()); err != nil {
			return err
		}
	}
	for _, m := range e.members {
		if err := m.AwaitPort(ctx, m.address); err != nil {
			return err
		}
	}
	if err := e.connect(); err != nil {
		return err
	}
	for _, m := range e.members {
		err := m.Await(ctx, func() error {
			ctx, cancel := context.WithTimeout(ctx, 2*time.Second)
			defer cancel()
			return ErrorOf(e.client.Status(ctx, m.address))
		})
		if err != nil {
			return err
		}
	}
	return ErrorOf(e.Leader(ctx))
}

// Stop implements Store.
func (e *Etcd) Stop() {
	if e.client != nil {
		_ = e.client.Close() // fails only the second time
	}
	for _, m := range e.members {
		m.Kill()
	}
	_ = os.RemoveAll(e.dir) // a leftover temporary directory fails no test
}
