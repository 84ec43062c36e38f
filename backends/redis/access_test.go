package redis

import (
	"context"
	"errors"
	"io"
	"net"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/dlock-io/dlock/backends"
	"github.com/dlock-io/dlock/test/servers"
)

func newCerts(t *testing.T) *servers.Certs {
	t.Helper()
	certs, err := servers.NewCerts(t.TempDir())
	if err != nil {
		t.Fatal(err)
	}
	return certs
}

// works requires a good check, and a hand-off from one driver to another.
func (s *scene) works(c backends.Config) {
	s.Helper()
	a, b := s.closing(Open(c, s.options)), s.closing(Open(c, s.options))
	s.must(servers.ErrorOf(a.Check(s.ctx)))
	ada := exclusive(unique(), "ada")
	bo := exclusive(ada.Key.Name, "bo")
	token := s.holds(a, ada).Token
	s.waits(b, bo)
	s.release(a, ada)
	s.served(b, bo, token)
	s.must(renew(s.ctx, b, bo))
	s.must(servers.ErrorOf(b.Entries(s.ctx, "east")))
	s.must(servers.ErrorOf(b.Record(s.ctx, backends.Record{Key: bo.Key, ID: "1", Claim: bo.ID}, time.Hour)))
	s.must(b.Settle(s.ctx, backends.Record{Key: bo.Key, ID: "1", Claim: bo.ID}))
}

func (s *scene) tellsNo(text string, secrets ...string) {
	s.Helper()
	for _, secret := range secrets {
		if strings.Contains(text, secret) || strings.Contains(clientLog.String(), secret) {
			s.Errorf("%q is in the client's log, or in the errors:\n%s", secret, text)
		}
	}
}

func TestCredentialsAndMutualTLS(t *testing.T) {
	t.Parallel()
	const user, password, wrong = "the-locksmith", `open "sesame" 42`, "not-the-password"
	certs, strangers := newCerts(t), newCerts(t)
	for _, topology := range topologies {
		t.Run(topology, func(t *testing.T) {
			t.Parallel()
			s := start(t, servers.RedisOptions{Topology: topology, Username: user, Password: password, Certs: certs, MutualTLS: true})
			s.works(s.config(longLease))
			for name, c := range map[string]struct {
				change func(*backends.Config)
				want   error
			}{
				"WrongPassword":       {func(c *backends.Config) { c.Password = wrong }, backends.ErrCredentials},
				"NoUser":              {func(c *backends.Config) { c.Username = "" }, backends.ErrCredentials},
				"NoCredentials":       {func(c *backends.Config) { c.Username, c.Password = "", "" }, backends.ErrCredentials},
				"UntrustedServer":     {func(c *backends.Config) { c.TLS.RootCAs = strangers.TLS().RootCAs }, backends.ErrCertificate},
				"WrongServerName":     {func(c *backends.Config) { c.TLS.ServerName = "other.test" }, backends.ErrCertificate},
				"NoClientCertificate": {func(c *backends.Config) { c.TLS.Certificates = nil }, backends.ErrCertificate},
				"UntrustedClient":     {func(c *backends.Config) { c.TLS.Certificates = strangers.MutualTLS().Certificates }, backends.ErrCertificate},
			} {
				t.Run(name, func(t *testing.T) {
					s, config := s.in(t), s.config(longLease)
					c.change(&config)
					s.tellsNo(s.failsWith(c.want, s.closing(Open(config, s.options))), user, password, wrong)
				})
			}
		})
	}
}

// In protected mode Redis hangs up on other machines, often before they can read why.
func TestAHangUpPointsToProtectedMode(t *testing.T) {
	t.Parallel()
	for _, hangUp := range []error{io.EOF, syscall.ECONNRESET, syscall.EPIPE} {
		if err := new(driver).explain(hangUp); !errors.Is(err, backends.ErrUnreachable) || !strings.Contains(err.Error(), "protected mode") {
			t.Errorf("%v is explained as %q, want a hint", hangUp, err)
		}
	}
}

func TestTLSOnOneSideOnly(t *testing.T) {
	t.Parallel()
	certs := newCerts(t)
	s := start(t, servers.RedisOptions{Certs: certs})
	c := s.config(longLease)
	c.Addresses[0] = "rediss://" + c.Addresses[0]
	s.works(c)

	c.TLS = nil // the scheme asks for TLS, and the system does not know the authority
	s.failsWith(backends.ErrCertificate, s.closing(Open(c, s.options)))
	c.Addresses = s.Addresses()
	if text := s.failsWith(backends.ErrUnreachable, s.closing(Open(c, s.options))); !strings.Contains(text, "rediss://") {
		t.Errorf("without TLS, the errors give no hint:\n%s", text)
	}

	c = start(t, servers.RedisOptions{}).config(time.Second)
	c.TLS = certs.TLS()
	if _, err := s.closing(Open(c, s.options)).Check(s.ctx); err == nil || !strings.Contains(err.Error(), "TLS") {
		t.Errorf("TLS to a plain server: %v, want a hint", err)
	}
}

func TestAServerThatEchoesThePasswordDoesNotGetItIntoAnError(t *testing.T) {
	t.Parallel()
	s := start(t, servers.RedisOptions{Args: []string{"--rename-command", "auth", "", "--rename-command", "hello", ""}})
	c := s.config(longLease)
	c.Username, c.Password = "echoed-user", "echoed-"+strings.Repeat("password", 30)
	s.tellsNo(s.failsWith(backends.ErrCredentials, s.closing(Open(c, s.options))), "echoed-")
}

func TestTheRightsThatAUserNeeds(t *testing.T) {
	t.Parallel()
	s := start(t, servers.RedisOptions{})
	c := s.config(longLease)
	c.Username, c.Password = "least-rights", "least-password"
	s.must(s.Client(0).ACLSetUser(s.ctx, c.Username, "on", ">"+c.Password, "~dlock/*", "+@all", "-@dangerous").Err())
	s.tellsNo(s.failsWith(backends.ErrCredentials, s.closing(Open(c, s.options))), c.Username, c.Password)
	s.must(s.Client(0).ACLSetUser(s.ctx, c.Username, "+info").Err())
	s.works(c) // without a channel, by polling
	s.must(s.Client(0).ACLSetUser(s.ctx, c.Username, "&dlock:*").Err())
	s.works(c)

	c.Prefix = "other"
	s.failsWith(backends.ErrCredentials, s.closing(Open(c, s.options)))
}

func TestAddressesAsPeoplePasteThem(t *testing.T) {
	t.Parallel()
	s := start(t, servers.RedisOptions{})
	address := s.Addresses()[0]
	_, port, _ := net.SplitHostPort(address)
	c := s.config(longLease)
	for _, pasted := range []string{" " + address + "\n", "localhost:" + port, "redis://" + address, "REDIS://" + address + "/", "redis://" + address + "/0"} {
		c.Addresses = []string{pasted}
		s.works(c)
	}

	c.Addresses = []string{"redis://" + address + "/3"}
	s.holds(s.closing(Open(c, s.options)), exclusive("orders", "ada"))
	s.holds(s.open(longLease), exclusive("orders", "bo")) // another database
}

func TestOpenNamesWhatIsWrong(t *testing.T) {
	t.Parallel()
	for _, c := range []struct {
		addresses string
		options   Options
		want      string
	}{
		{"redis://:hunter2@a.test", Options{}, "Secret"},
		{"https://a.test", Options{}, "scheme"},
		{"redis://a.test/locks", Options{}, "database"},
		{"redis://a.test/1", Options{Topology: Cluster}, "database"},
		{"a.test,b.test", Options{}, "topology"},
		{"a.test", Options{Topology: "ring"}, "Standalone, Sentinel"},
		{"a.test", Options{Topology: Sentinel}, "masterName"},
		{"a.test", Options{MasterName: "locks"}, "masterName"},
		{"a.test", Options{Topology: Redlock}, "odd number"},
		{"a.test,b.test,c.test,d.test", Options{Topology: Redlock}, "odd number"},
		{"a.test,b.test,redis://a.test:6379", Options{Topology: Redlock}, "twice"},
		{"a.test", Options{WaitForReplicas: new(-1)}, "negative"},
	} {
		_, err := Open(backends.Config{Addresses: []string{c.addresses}, Lease: longLease}, c.options)
		if !errors.Is(err, backends.ErrConfig) || !strings.Contains(err.Error(), c.want) || strings.Contains(err.Error(), "hunter2") {
			t.Errorf("opening %s with %+v: %v, want ErrConfig that mentions %s", c.addresses, c.options, err, c.want)
		}
	}
}

func TestTheWrongTopologyIsNamed(t *testing.T) {
	t.Parallel()
	for topology, mistakes := range map[string][]Options{
		"Standalone": {{Topology: Cluster}, {Topology: Sentinel, MasterName: "locks"}},
		"Sentinel":   {{}, {Topology: Cluster}, {Topology: Sentinel, MasterName: "other"}},
		"Cluster":    {{}, {Topology: Sentinel, MasterName: "locks"}},
	} {
		t.Run(topology, func(t *testing.T) {
			t.Parallel()
			s := start(t, servers.RedisOptions{Topology: topology})
			c := s.config(longLease)
			c.Addresses = c.Addresses[:1]
			for _, options := range mistakes {
				s.failsWith(backends.ErrConfig, s.closing(Open(c, options)))
			}
		})
	}
}

func TestCheckReportsSettingsThatHarmLocks(t *testing.T) {
	t.Parallel()
	for _, topology := range []string{"Standalone", "Cluster", "Redlock"} {
		t.Run(topology, func(t *testing.T) {
			t.Parallel()
			s := start(t, servers.RedisOptions{Topology: topology})
			d, server := s.open(longLease), s.Client(min(2, s.Members()-1))
			for _, policy := range []string{"volatile-lru", "allkeys-random", "noeviction"} {
				s.must(server.ConfigSet(s.ctx, "maxmemory-policy", policy).Err())
				s.eventually("a word on "+policy, func(ctx context.Context) error {
					health, err := d.Check(ctx)
					return errors.Join(err, errorIf(strings.Contains(health.Warning, `"`+policy) == (policy == "noeviction"), health.Warning))
				})
			}
		})
	}
}

func TestAFullServerRefusesGrantsButReleases(t *testing.T) {
	t.Parallel()
	s := start(t, servers.RedisOptions{})
	q := s.queue("orders")
	s.must(s.Client(0).ConfigSet(s.ctx, "maxmemory", "1").Err())
	if _, err := q.drivers[0].Check(s.ctx); err == nil || !strings.Contains(err.Error(), "maxmemory") {
		t.Errorf("checking a full server: %v, want the cause", err)
	}
	for i, e := range q.entries {
		s.must(q.drivers[i].Release(s.ctx, e))
	}
	if left, err := s.residue(s.ctx, s.prefix); err != nil || len(left) > 0 {
		t.Errorf("the releases left %q: %v", left, err)
	}
}
