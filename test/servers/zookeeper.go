package servers

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"log"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/go-zookeeper/zk"

	"github.com/dlock-io/dlock/backends"
)

// ZooKeeperUser alone has rights on the root of a ZooKeeper that has a password.
const ZooKeeperUser = "dlock"

// ZooKeeperOptions chooses a setup. The zero value is one open server, which
// gives sessions of up to 40 s, as a server does by default.
type ZooKeeperOptions struct {
	Members   int    // 1 by default
	Password  string // protects the root, for ZooKeeperUser
	Certs     *Certs // turns TLS on
	MutualTLS bool   // with Certs: clients must show a certificate
	// Fsync runs the servers as in production: they sync the disk, compile hot
	// code fully, and remove empty directories once a minute. Only a benchmark needs it.
	Fsync    bool
	Settings []string // more lines for zoo.cfg
}

// ZooKeeper is a running ensemble, or one server.
type ZooKeeper struct {
	options ZooKeeperOptions
	dir     string
	members []*zooKeeperMember
}

type zooKeeperMember struct {
	Process
	address string // for clients
	plain   string // never with TLS
	dir     string
}

var _ Store = (*ZooKeeper)(nil)

// Java returns a process that runs java, with Debian's jars of these names.
func Java(jars []string, args ...string) (*Process, error) {
	const fix = "run `sudo apt-get install zookeeper libcurator-recipes-java default-jdk-headless`"
	program, err := exec.LookPath("java")
	var classPath []string
	for _, jar := range jars {
		classPath = append(classPath, "/usr/share/java/"+jar+".jar")
		_, statErr := os.Stat(classPath[len(classPath)-1])
		err = errors.Join(err, statErr)
	}
	if err != nil {
		return nil, fmt.Errorf("%s: %w", fix, err)
	}
	flags := []string{"-XX:+UseSerialGC", "-XX:-UsePerfData", "-Xmx512m", "-cp", strings.Join(classPath, ":")}
	return &Process{Path: program, Args: append(flags, args...)}, nil
}

// QuickJava is the flag that trades a JVM's top speed for a cheap start.
const QuickJava = "-XX:TieredStopAtLevel=1"

// StartZooKeeper returns when the servers take writes. ctx bounds only the start.
func StartZooKeeper(ctx context.Context, o ZooKeeperOptions) (*ZooKeeper, error) {
	o.Members = cmp.Or(o.Members, 1)
	dir, err := os.MkdirTemp("", "dlock-zookeeper-")
	if err != nil {
		return nil, err
	}
	z := &ZooKeeper{options: o, dir: dir}
	if err = z.configure(); err == nil {
		err = z.Wipe(ctx)
	}
	if err != nil {
		z.Stop()
		return nil, err
	}
	return z, nil
}

func (z *ZooKeeper) configure() error {
	const portsEach = 4 // plain, TLS, quorum, election
	o := z.options
	ports, err := FreePorts(portsEach * o.Members)
	if err != nil {
		return err
	}
	flags, settings, err := z.common()
	if err != nil {
		return err
	}
	for i := 0; i < o.Members && o.Members > 1; i++ {
		settings = append(settings, fmt.Sprintf("server.%d=%s:%d", i+1, Address(ports[portsEach*i+2]), ports[portsEach*i+3]))
	}
	for i := range o.Members {
		plain, secure := ports[portsEach*i], ports[portsEach*i+1]
		m := &zooKeeperMember{address: Address(plain), plain: Address(plain), dir: filepath.Join(z.dir, strconv.Itoa(i))}
		own := []string{"dataDir=" + m.dir, "clientPortAddress=127.0.0.1", fmt.Sprint("clientPort=", plain)}
		if o.Certs != nil {
			m.address, own = Address(secure), append(own, "secureClientPortAddress=127.0.0.1", fmt.Sprint("secureClientPort=", secure))
		}
		java, err := Java([]string{"zookeeper", "netty-codec", "netty-resolver", "slf4j-simple"}, append(flags, "org.apache.zookeeper.server.quorum.QuorumPeerMain", m.dir+".cfg")...)
		if err != nil {
			return err
		}
		m.Path, m.Args, m.Log = java.Path, java.Args, m.dir+".log"
		z.members = append(z.members, m)
		if err := errors.Join(
			os.Mkdir(m.dir, 0o700),
			os.WriteFile(filepath.Join(m.dir, "myid"), []byte(strconv.Itoa(i+1)), 0o600),
			os.WriteFile(m.dir+".cfg", []byte(strings.Join(slices.Concat(settings, own, o.Settings), "\n")), 0o600),
		); err != nil {
			return err
		}
	}
	return nil
}

// common is the flags and settings that all members share.
func (z *ZooKeeper) common() (flags, settings []string, err error) {
	o := z.options
	flags = []string{"-Dorg.slf4j.simpleLogger.defaultLogLevel=warn", "-Dzookeeper.jmx.log4j.disable=true"}
	settings = []string{
		"tickTime=200", "initLimit=20", "syncLimit=50", "maxSessionTimeout=40000", "maxClientCnxns=0",
		"admin.enableServer=false", "4lw.commands.whitelist=srvr",
	}
	if !o.Fsync {
		flags = append(flags, QuickJava, "-Dznode.container.checkIntervalMs=500", "-Dznode.container.maxPerMinute=6000000")
		settings = append(settings, "preAllocSize=1024", "fastleader.maxNotificationInterval=1000")
	}
	// In ZooKeeper 3.8.0 a follower that logs too fast can spoil an election, which
	// is held again after initLimit. So members of an ensemble always sync.
	if !o.Fsync && o.Members == 1 {
		settings = append(settings, "forceSync=no")
	}
	if o.Certs == nil {
		return flags, settings, nil
	}
	keys, clientAuth := filepath.Join(z.dir, "server.pem"), "none"
	if o.MutualTLS {
		clientAuth = "need"
	}
	settings = append(settings,
		"serverCnxnFactory=org.apache.zookeeper.server.NettyServerCnxnFactory", "ssl.clientAuth="+clientAuth,
		"ssl.keyStore.type=PEM", "ssl.keyStore.location="+keys,
		"ssl.trustStore.type=PEM", "ssl.trustStore.location="+o.Certs.CA.CertFile, "ssl.hostnameVerification=false",
	)
	return flags, settings, os.WriteFile(keys, slices.Concat(o.Certs.Server.Key, o.Certs.Server.Cert), 0o600)
}

// Addresses implements Store.
func (z *ZooKeeper) Addresses() (addresses []string) {
	for _, m := range z.members {
		addresses = append(addresses, m.address)
	}
	return addresses
}

// PlainAddress is where member i takes clients without TLS, even if it has Certs.
func (z *ZooKeeper) PlainAddress(i int) string { return z.members[i].plain }

// Config has the addresses and credentials for a driver.
func (z *ZooKeeper) Config() backends.Config {
	c := backends.Config{Addresses: z.Addresses()}
	if z.options.Password != "" {
		c.Username, c.Password = ZooKeeperUser, z.options.Password
	}
	c.TLS = z.options.Certs.clientTLS(z.options.MutualTLS)
	return c
}

// Connect opens a session of ZooKeeper's own client, as ZooKeeperUser if there
// is a password. The caller closes it.
func (z *ZooKeeper) Connect(ctx context.Context) (*zk.Conn, error) {
	var addresses []string
	for _, m := range z.members {
		addresses = append(addresses, m.plain)
	}
	conn, _, err := zk.Connect(addresses, 40*time.Second, zk.WithLogger(log.New(io.Discard, "", 0)))
	if err != nil {
		return nil, err
	}
	defer context.AfterFunc(ctx, conn.Close)()
	if err := Poll(ctx, func() error {
		if z.options.Password != "" {
			return conn.AddAuth("digest", []byte(ZooKeeperUser+":"+z.options.Password))
		}
		_, _, err := conn.Exists("/")
		return err
	}); err != nil {
		return nil, err
	}
	return conn, nil
}

// Members implements Store.
func (z *ZooKeeper) Members() int { return len(z.members) }

// Process returns member i's, to pause it or read its log.
func (z *ZooKeeper) Process(i int) *Process { return &z.members[i].Process }

// Kill implements Store.
func (z *ZooKeeper) Kill(i int) { z.members[i].Kill() }

// Restart implements Store.
func (z *ZooKeeper) Restart(ctx context.Context, i int) error {
	m := z.members[i]
	if err := m.Restart(); err != nil {
		return err
	}
	return m.AwaitPort(ctx, m.address)
}

// Leader implements Store.
func (z *ZooKeeper) Leader(ctx context.Context) (leader int, err error) {
	err = Poll(ctx, func() error {
		leader = slices.IndexFunc(z.members, func(m *zooKeeperMember) bool {
			mode := m.mode()
			return mode == "leader" || mode == "standalone"
		})
		if leader < 0 {
			return errors.New("no ZooKeeper server leads")
		}
		return nil
	})
	return leader, err
}

// mode is leader, follower or standalone, or "" while the member does not serve.
func (m *zooKeeperMember) mode() string {
	conn, err := net.DialTimeout("tcp", m.plain, time.Second)
	if err != nil {
		return ""
	}
	defer conn.Close()
	_ = conn.SetDeadline(time.Now().Add(time.Second))
	_, _ = io.WriteString(conn, "srvr")
	status, _ := io.ReadAll(conn) // any failure leaves no mode
	_, rest, _ := strings.Cut(string(status), "Mode: ")
	mode, _, _ := strings.Cut(rest, "\n")
	return mode
}

// Wipe implements Store.
func (z *ZooKeeper) Wipe(ctx context.Context) error {
	for _, m := range z.members {
		m.Kill()
	}
	for _, m := range z.members {
		if err := errors.Join(os.RemoveAll(filepath.Join(m.dir, "version-2")), m.Start()); err != nil {
			return err
		}
	}
	for _, m := range z.members {
		serves := func() error {
			if m.mode() == "" {
				return errors.New("ZooKeeper does not serve")
			}
			return nil
		}
		if err := cmp.Or(m.Await(ctx, serves), m.AwaitPort(ctx, m.address)); err != nil {
			return err
		}
	}
	if z.options.Password == "" {
		return nil
	}
	conn, err := z.Connect(ctx)
	if err != nil {
		return err
	}
	defer conn.Close()
	_, err = conn.SetACL("/", zk.AuthACL(zk.PermAll), -1)
	return err
}

// Stop implements Store.
func (z *ZooKeeper) Stop() {
	for _, m := range z.members {
		m.Kill()
	}
	_ = os.RemoveAll(z.dir) // it is temporary
}
