package etcd

import (
	"context"
	"errors"
	"fmt"
	"net"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"
	"golang.org/x/sync/errgroup"

	"github.com/dlock-io/dlock/backends"
	"github.com/dlock-io/dlock/test/servers"
)

// failsWith waits until Check gives an error with these words, and no password.
func (s *scene) failsWith(d backends.Driver, want error, words string) {
	s.Helper()
	s.eventually(fmt.Sprintf("%q with %q", want, words), func() error {
		ctx, cancel := context.WithTimeout(s.ctx, time.Second)
		defer cancel()
		_, err := d.Check(ctx)
		if strings.Contains(fmt.Sprint(err), password) {
			s.Errorf("the error has the password: %v", err)
		}
		if !errors.Is(err, want) || !strings.Contains(err.Error(), words) {
			return fmt.Errorf("got %v", err) //nolint:errorlint // it may be nil
		}
		s.Log(err)
		return nil
	})
}

func TestARefusalNamesItsCause(t *testing.T) {
	t.Parallel()
	certs, strangers := newCerts(t), newCerts(t)
	plain := start(t, servers.EtcdOptions{Password: password})
	secure := start(t, servers.EtcdOptions{Certs: certs})
	mutual := start(t, servers.EtcdOptions{Certs: certs, MutualTLS: true})
	ports, err := servers.FreePorts(1)
	if err != nil {
		t.Fatal(err)
	}
	type config = *backends.Config
	for _, c := range []struct {
		name   string
		server *servers.Etcd
		change func(config)
		want   error
		words  string
	}{
		{"nothing listens", plain, withAddresses(servers.Address(ports[0])), backends.ErrUnreachable, "connection refused"},
		{"wrong password", plain, func(c config) { c.Password += "!" }, backends.ErrCredentials, "authentication failed"},
		{"user and password swapped", plain, func(c config) { c.Username, c.Password = c.Password, c.Username }, backends.ErrCredentials, "authentication failed"},
		{"no password", plain, func(c config) { c.Username, c.Password = "", "" }, backends.ErrCredentials, "wants a username and password"},
		{"TLS to a plain port", plain, func(c config) { c.TLS = certs.TLS() }, backends.ErrUnreachable, "does this port serve TLS?"},
		{"no TLS", secure, func(c config) { c.TLS = nil }, backends.ErrUnreachable, "https://"},
		{"https without the authority", secure, func(c config) { c.TLS, c.Addresses = nil, secure.URLs() }, backends.ErrCertificate, "x509"},
		{"another authority", secure, func(c config) { c.TLS = strangers.TLS() }, backends.ErrCertificate, "unknown authority"},
		{"no client certificate", mutual, func(c config) { c.TLS = certs.TLS() }, backends.ErrCertificate, "certificate required"},
		{"a stranger's certificate", mutual, func(c config) {
			c.TLS = certs.TLS()
			c.TLS.Certificates = strangers.MutualTLS().Certificates
		}, backends.ErrCertificate, "remote error"},
	} {
		t.Run(c.name, func(t *testing.T) {
			s := newScene(t, c.server, Options{})
			s.failsWith(s.open(c.change), c.want, c.words)
			s.holds(s.open(), exclusive(c.name))
		})
	}
}

func TestAddressesWorkAsPasted(t *testing.T) {
	t.Parallel()
	s := newScene(t, start(t, servers.EtcdOptions{Certs: newCerts(t)}), Options{})
	address := s.server.Addresses()[0]
	ports, err := servers.FreePorts(1)
	s.must(err)
	for _, pasted := range []string{
		address, " https://" + address + "/\n", "HTTPS://" + address, strings.Replace(address, "127.0.0.1", "localhost", 1),
		"https://" + servers.Address(ports[0]) + ", https://" + address,
	} {
		s.holds(s.open(withAddresses(pasted)), exclusive(pasted))
	}
	// A password does no harm where none is needed.
	s.holds(s.open(func(c *backends.Config) { c.Username, c.Password = "dlock", password }), exclusive("open"))
}

func TestABadConfigIsRefusedWithItsFix(t *testing.T) {
	for words, c := range map[string]backends.Config{
		"has no path":             {Addresses: []string{"http://127.0.0.1:1/v3"}, Lease: longLease},
		"scheme":                  {Addresses: []string{"redis://127.0.0.1:1"}, Lease: longLease},
		"put them in the Secret":  {Addresses: []string{"https://root:" + password + "@127.0.0.1:1"}, Lease: longLease},
		"username and a password": {Addresses: []string{"127.0.0.1:1"}, Password: password, Lease: longLease},
		"lease":                   {Addresses: []string{"127.0.0.1:1"}},
	} {
		_, err := Open(c, Options{})
		if !errors.Is(err, backends.ErrConfig) || !strings.Contains(err.Error(), words) || strings.Contains(err.Error(), password) {
			t.Errorf("got %v, want ErrConfig with %q and no password", err, words)
		}
	}
}

func TestANameIsLookedUpAgainWhenItsAddressChanges(t *testing.T) {
	t.Parallel()
	s := newScene(t, start(t, servers.EtcdOptions{}), Options{})
	before, after, ada := s.proxy(), s.proxy(), exclusive("orders")
	var resolved atomic.Pointer[servers.Proxy]
	resolved.Store(before)
	s.config.Addresses = []string{"etcd.test"}
	d, err := open(s.config, s.options, func(ctx context.Context, address string) (net.Conn, error) {
		if address != "etcd.test:2379" {
			return nil, fmt.Errorf("dialed %s, want the name", address)
		}
		return new(net.Dialer).DialContext(ctx, "tcp", resolved.Load().Address())
	})
	s.must(err)
	defer func() { s.must(d.Close()) }()
	s.holds(d, ada)

	resolved.Store(after)
	before.Close()

	s.must(s.renew(d, ada))
}

func TestANewPasswordDropsNoLock(t *testing.T) {
	t.Parallel()
	s := newScene(t, start(t, servers.EtcdOptions{Password: password}), Options{})
	old, ada := s.open(), exclusive("orders")
	s.holds(old, ada)

	s.must(servers.ErrorOf(s.server.Client().UserChangePassword(s.ctx, servers.EtcdUser, password+"-2")))
	s.failsWith(old, backends.ErrCredentials, "authentication failed")

	if !s.holds(s.open(func(c *backends.Config) { c.Password += "-2" }), ada).Adopted {
		t.Error("the lock was dropped")
	}
}

func TestAnExpiredLoginIsMadeAgain(t *testing.T) {
	t.Parallel()
	s := newScene(t, start(t, servers.EtcdOptions{Password: password}), Options{})
	a, b, ada, bo := s.open(), s.open(), exclusive("orders"), exclusive("orders")
	s.holds(a, ada)
	s.waits(b, bo)

	// Setting the same password ends the user's logins.
	s.must(servers.ErrorOf(s.server.Client().UserChangePassword(s.ctx, servers.EtcdUser, password)))

	s.must(s.renew(a, ada))
	s.must(a.Release(s.ctx, ada))
	s.must(b.Wait(s.ctx, bo))
	s.holds(b, bo)
}

func TestAForbiddenKeyFailsAlone(t *testing.T) {
	t.Parallel()
	s := newScene(t, start(t, servers.EtcdOptions{Password: password}), Options{SharedLease: true})
	root := s.server.Client()
	s.must(servers.ErrorOf(root.RoleRevokePermission(s.ctx, servers.EtcdUser, "\x00", "\x00")))
	for _, prefix := range []string{"dlock/shop/", "dlock/_meta/"} {
		end, right := clientv3.GetPrefixRangeEnd(prefix), clientv3.PermissionType(clientv3.PermReadWrite)
		s.must(servers.ErrorOf(root.RoleGrantPermission(s.ctx, servers.EtcdUser, prefix, end, right)))
	}
	s.failsWith(s.open(func(c *backends.Config) { c.Prefix = "other" }), backends.ErrCredentials, "needs readwrite")

	d := s.open()
	var calls errgroup.Group
	for i := range 40 {
		calls.Go(func() error {
			e, want := exclusive(fmt.Sprint(i)), error(nil)
			if i%4 == 0 {
				e.Key.Space, want = "bank", backends.ErrCredentials
			}
			if _, err := d.Acquire(s.ctx, e, 0); !errors.Is(err, want) {
				return fmt.Errorf("acquiring %v: %v, want %v", e.Key, err, want) //nolint:errorlint // they may be nil
			}
			return nil
		})
	}
	s.must(calls.Wait())
}
