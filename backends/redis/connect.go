package redis

import (
	"context"
	"crypto/tls"
	"fmt"
	"net"
	"time"

	goredis "github.com/redis/go-redis/v9"
)

func (d *driver) connect(hosts []string, database int, secure *tls.Config, route func(string) string) finder {
	o := &goredis.UniversalOptions{
		Addrs: hosts, DB: database, Dialer: dialer(secure, route),
		TLSConfig: secure, // tells a Cluster's client which ports to use
		Username:  d.config.Username, Password: d.config.Password,
		// RESP3 costs a look for pushed messages around every reply.
		Protocol: 2, DisableIdentity: true, PipelinePoolSize: -1,
		DialTimeout: d.timeout(), ReadTimeout: d.timeout(), ContextTimeoutEnabled: true,
		// A connection lasts from one renewal to the next. It lasts no longer, since
		// each that has died in silence costs a renewal one timeout.
		ConnMaxIdleTime: d.config.Lease * 2 / 5,
		// One repeat replaces a stale connection. Callers make the rest.
		MaxRetries: 1, MinRetryBackoff: -1, DialerRetries: 1,
	}
	switch d.Topology {
	case Sentinel:
		return newSentinels(d, hosts, *o.Simple())
	case Cluster:
		options := o.Cluster()
		options.DisableRoutingPolicies = true
		return cluster{goredis.NewClusterClient(options)}
	case Redlock:
		// A server that has restarted meets us on a new connection first.
		o.OnConnect = func(ctx context.Context, conn *goredis.Conn) error {
			return conn.Eval(ctx, memberScript.source, []string{d.names.member()}).Err()
		}
	}
	return server{goredis.NewClient(o.Simple())}
}

// dialer resolves the name anew for each connection.
func dialer(config *tls.Config, route func(string) string) func(context.Context, string, string) (net.Conn, error) {
	return func(ctx context.Context, network, address string) (net.Conn, error) {
		conn, err := new(net.Dialer).DialContext(ctx, network, route(address))
		if err != nil {
			return nil, err
		}
		// Else an acquire that we gave up on could be sent again after its release.
		_ = conn.(*net.TCPConn).SetLinger(0) // if it fails, so does the first write
		if config == nil {
			return conn, nil
		}
		named := config.Clone()
		if named.ServerName == "" {
			named.ServerName, _, _ = net.SplitHostPort(address)
		}
		secure := tls.Client(conn, named)
		if err := secure.HandshakeContext(ctx); err != nil {
			_ = conn.Close()
			return nil, fmt.Errorf("starting TLS: %w", err) // a plain server just stays silent
		}
		return alertConn{secure}, nil
	}
}

// alertConn finds out why a write failed. In TLS 1.3 a server refuses our
// certificate after our side of the handshake is over, and hangs up.
type alertConn struct{ net.Conn }

func (c alertConn) Write(p []byte) (int, error) {
	n, err := c.Conn.Write(p)
	if err != nil && c.SetReadDeadline(time.Now().Add(100*time.Millisecond)) == nil {
		if _, alert := c.Read(make([]byte, 1)); isAlert(alert) {
			return n, alert
		}
	}
	return n, err
}
