package zookeeper

import (
	"bufio"
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/dlock-io/dlock/backends"
)

// The pause between rounds of the servers.
const minPause, maxPause = 20 * time.Millisecond, time.Second

// dialer connects one session to the servers in turn, and follows each
// handshake, of which the client tells nothing. It is the client's
// HostProvider, so that names are resolved at every attempt. Only the client's
// connecting goroutine uses it.
type dialer struct {
	s        *session
	hosts    []string
	next     int
	pause    time.Duration
	failures []error   // of this round
	upSince  time.Time // of the connection before this attempt, if there was one
}

func (d *dialer) Init(hosts []string) error {
	d.hosts = hosts
	return nil
}

func (d *dialer) Len() int { return len(d.hosts) }

// Next reports the start of a round only when the session is over: that is when
// the client looks whether it was closed.
func (d *dialer) Next() (string, bool) {
	d.next++
	return d.hosts[d.next%len(d.hosts)], d.s.life.Err() != nil
}

func (d *dialer) Connected() { d.failures, d.upSince = nil, time.Now() }

func (d *dialer) dial(_, host string, _ time.Duration) (net.Conn, error) {
	if !d.upSince.IsZero() {
		d.s.announce(false, nil)
		if time.Since(d.upSince) > maxPause {
			d.pause = 0
		}
		d.upSince = time.Time{}
	}
	if len(d.failures) == 0 {
		d.s.sleep(d.pause)
		d.pause = min(max(2*d.pause, minPause), maxPause)
	}
	conn, err := d.open(host)
	if err != nil {
		return nil, d.fail(host, err)
	}
	unhook := context.AfterFunc(d.s.life, func() { _ = conn.Close() })
	return &link{Conn: conn, reader: bufio.NewReader(conn), dialer: d, host: host, unhook: unhook, restored: make(chan struct{}, 1)}, nil
}

func (d *dialer) patience() time.Duration {
	return backends.CallTimeout(cmp.Or(d.s.lease.timeout(), d.s.wanted))
}

func (d *dialer) open(host string) (net.Conn, error) {
	ctx, cancel := context.WithTimeout(d.s.life, d.patience())
	defer cancel()
	conn, err := d.s.dial(ctx, "tcp", host)
	if err != nil || d.s.endpoints.TLS == nil {
		return conn, err
	}
	config := d.s.endpoints.TLS.Clone()
	if config.ServerName == "" {
		config.ServerName, _, _ = net.SplitHostPort(host) // Open has checked it
	}
	secure := tls.Client(conn, config)
	if err := secure.HandshakeContext(ctx); err != nil {
		_ = conn.Close()
		return nil, fmt.Errorf("starting TLS, which needs the server's secureClientPort: %w", err)
	}
	return secure, nil
}

// fail notes a failed attempt. After a round of them it reports the most telling.
func (d *dialer) fail(host string, err error) error {
	kinds := []error{backends.ErrCertificate, backends.ErrNoQuorum, backends.ErrUnreachable}
	switch {
	case isAny(err, kinds...):
	case isAboutCertificates(err):
		err = fmt.Errorf("%w: %s: %w", backends.ErrCertificate, host, err)
	default:
		err = fmt.Errorf("%w: %s: %w", backends.ErrUnreachable, host, err)
	}
	if d.failures = append(d.failures, err); len(d.failures) == len(d.hosts) {
		rank := func(err error) int {
			return slices.IndexFunc(kinds, func(kind error) bool { return errors.Is(err, kind) })
		}
		d.s.announce(false, slices.MinFunc(d.failures, func(a, b error) int { return rank(a) - rank(b) }))
		d.failures = nil
	}
	return err
}

var leaderZxid = regexp.MustCompile(`Zxid: 0x([0-9a-f]+)\s+Mode: (?:leader|standalone)`)

// diagnose asks a server why it hung up on the handshake of a client that has
// seen the transaction lastZxid.
func (d *dialer) diagnose(host string, lastZxid uint64, hangUp error) error {
	status := d.status(host)
	if match := leaderZxid.FindStringSubmatch(status); match != nil {
		if zxid, err := strconv.ParseUint(match[1], 16, 64); err == nil && zxid < lastZxid {
			d.s.end(errSessionOver) // the servers have lost data, and will never take it back
		}
	}
	switch {
	case strings.Contains(status, "not currently serving"):
		return fmt.Errorf("%w: %s is not serving; start a majority of the servers", backends.ErrNoQuorum, host)
	case strings.Contains(status, "whitelist"):
		return fmt.Errorf("%w, it seems: %s gives no session", backends.ErrNoQuorum, host)
	}
	return fmt.Errorf("the server hung up; check its TLS settings and maxClientCnxns: %w", hangUp)
}

// status is as much as the server answers to the command that is allowed by default.
func (d *dialer) status(host string) string {
	conn, err := d.open(host)
	if err != nil {
		return ""
	}
	defer conn.Close()
	defer context.AfterFunc(d.s.life, func() { _ = conn.Close() })()
	_ = conn.SetDeadline(time.Now().Add(d.patience()))
	_, _ = io.WriteString(conn, "srvr")
	status, _ := io.ReadAll(io.LimitReader(conn, 4096))
	return string(status)
}
