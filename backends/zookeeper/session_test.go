package zookeeper

import (
	"context"
	"errors"
	"net"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/dlock-io/dlock/backends"
	"github.com/dlock-io/dlock/backends/drivertest"
	"github.com/dlock-io/dlock/test/servers"
)

func TestHealthHasTheNegotiatedTimeout(t *testing.T) {
	s := parallelScene(t)
	for asked, want := range map[time.Duration]time.Duration{2 * time.Minute: 40 * time.Second, 1000 * time.Hour: 40 * time.Second, 7 * time.Second: 7 * time.Second} {
		if got := s.check(s.open(leased(asked)), nil, ""); got != (backends.Health{Lease: want}) {
			t.Errorf("asking for %v gave %+v, want %v", asked, got, want)
		}
	}
}

func TestNoGrantRestsOnANodeOfAnEarlierSession(t *testing.T) {
	s := parallelScene(t)
	d, other, client := s.open(leased(2*shortLease)), s.open(), s.client()
	ada, bo, witness, next := exclusive("ada"), exclusive("bo"), drivertest.NewEntry("b", "witness", 1), drivertest.NewEntry("b", "next", 1)
	s.holds(d, ada)
	s.holds(d, witness)
	s.waits(other, bo)
	s.waits(other, next)

	// The driver gives its session up, while the server still lists its nodes.
	old, err := d.session()
	s.must(err)
	d.wanted = s.config.Lease // only the old session is to expire
	old.end(errSessionOver)
	s.renewal(d, ada, backends.ErrLost)
	if !s.holds(d, ada).Adopted {
		t.Error("the old node was not adopted")
	}
	current, err := d.session()
	s.must(err)
	paths, err := walk(client, s.dir(d, ada))
	s.must(err)
	paths = slices.DeleteFunc(paths, func(p string) bool { return !strings.Contains(p, ada.ID) })
	if len(paths) != 1 {
		t.Fatalf("the holder has the nodes %q, want one", paths)
	}
	_, stat, err := client.Exists(paths[0])
	s.must(err)
	if stat.EphemeralOwner != current.conn.SessionID() || stat.EphemeralOwner == old.conn.SessionID() {
		t.Errorf("the grant rests on session %x, want the new one, %s", stat.EphemeralOwner, current.name())
	}

	s.wakes(other, next) // the old session has expired
	s.renewal(d, ada, nil)
	s.waits(other, bo)
}

func TestAnOutagePastTheLeaseIsALossAndThenANewSession(t *testing.T) {
	s := parallelScene(t)
	network := s.proxy()
	d, other, ada, bo := s.open(at(network.Address()), leased(shortLease)), s.open(), exclusive("ada"), exclusive("bo")
	first := s.holds(d, ada)
	network.BlackHole()
	s.acquire(other, bo)
	second := s.wakes(other, bo)
	if early := time.Until(first.Deadline); early > 0 {
		t.Errorf("the lock moved on %v before its deadline", early)
	}
	s.rises(first, second)
	network.Heal()
	s.renewal(d, ada, backends.ErrLost)
	s.waits(d, ada)
	s.release(other, bo)
	s.rises(second, s.wakes(d, ada))
}

func TestTheSameNameAtANewAddressKeepsTheSession(t *testing.T) {
	s := parallelScene(t)
	before, after := s.proxy(), s.proxy()
	var address atomic.Value
	address.Store(before.Address())
	d, ada := s.open(at("zk-0.invalid")), exclusive("ada")
	d.dial = func(ctx context.Context, network, name string) (net.Conn, error) {
		if name != "zk-0.invalid:2181" {
			return nil, errors.New("asked for " + name)
		}
		return new(net.Dialer).DialContext(ctx, network, address.Load().(string))
	}
	s.holds(d, ada)
	before.Close()
	s.check(d, backends.ErrUnreachable, "refused")
	address.Store(after.Address())
	s.renewal(d, ada, nil)
}

func TestASilentServerIsPassedOver(t *testing.T) {
	s := parallelScene(t)
	silent := s.proxy()
	silent.BlackHole()
	s.check(s.open(at(silent.Address()), leased(6*time.Second)), backends.ErrUnreachable, "timeout")
	for range 3 { // the order of servers is random
		s.check(s.open(at(silent.Address(), shared.Addresses()[0]), leased(6*time.Second)), nil, "")
	}
}

func TestAServerThatFallsSilentIsLeftInTimeToRenew(t *testing.T) {
	s := parallelScene(t)
	const lease = 24 * time.Second
	proxies := []*servers.Proxy{s.proxy(), s.proxy()}
	d, ada := s.open(at(proxies[0].Address(), proxies[1].Address()), leased(lease)), exclusive("ada")
	deadline := s.holds(d, ada).Deadline
	session, err := d.session()
	s.must(err)
	for _, p := range proxies {
		if p.Address() == session.conn.Server() {
			p.BlackHole()
			break
		}
	}
	s.renewal(d, ada, nil)
	if left := time.Until(deadline); left < lease/3 {
		t.Errorf("the renewal came with only %v left", left)
	}
}

func TestAWaiterOutlastsReconnectsUnderTraffic(t *testing.T) {
	s := parallelScene(t)
	network := s.proxy()
	d, other, ada, bo := s.open(at(network.Address())), s.open(), exclusive("ada"), exclusive("bo")
	first := s.holds(other, ada)
	s.waits(d, bo)
	woken := make(chan error, 1)
	go func() { woken <- d.Wait(s.ctx, bo) }()
	ctx, stop := context.WithCancel(s.ctx)
	var traffic sync.WaitGroup
	defer traffic.Wait()
	defer stop()
	for range 4 {
		traffic.Go(func() {
			for ctx.Err() == nil {
				_, _ = d.Entries(ctx, "east") // it fails at each cut
				time.Sleep(time.Millisecond)
			}
		})
	}
	for range 5 {
		network.Cut()
		network.Heal()
		s.renewal(d, bo, nil)
	}
	select {
	case err := <-woken:
		t.Fatalf("Wait returned %v while the lock was held", err)
	default:
	}
	s.release(other, ada)
	s.must(<-woken)
	s.rises(first, s.holds(d, bo))
}

func TestAnotherKindOfServerIsNamed(t *testing.T) {
	s := parallelScene(t)
	admin := httptest.NewUnstartedServer(http.NotFoundHandler())
	admin.Config.ConnState = func(conn net.Conn, state http.ConnState) {
		if state == http.StateNew {
			_, _ = conn.Write([]byte("HTTP/1.1 400 Illegal character CNTL=0x0\r\nConnection: close\r\n\r\n"))
		}
	}
	admin.Start()
	t.Cleanup(admin.Close)
	s.check(s.open(at(admin.Listener.Addr().String())), backends.ErrUnreachable, "clientPort")
}

func TestPastedAddressesWithAChrootMeet(t *testing.T) {
	s := parallelScene(t)
	address, chroot := shared.Addresses()[0], "/"+s.unique+"/apps"
	s.config.Prefix = "dlock"
	ada := exclusive("ada")
	s.holds(s.open(at(address+chroot)), ada)
	for _, addresses := range [][]string{
		{address + "," + address + chroot},
		{" " + address, address + chroot + "/\n"},
		{"zk://" + address + chroot},
		{strings.Replace(address, "127.0.0.1", "localhost", 1) + chroot},
	} {
		if ahead := s.waits(s.open(at(addresses...)), exclusive("bo")).Ahead; ahead[0] != ada {
			t.Errorf("%q: the holder is %+v", addresses, ahead[0])
		}
	}
	s.holds(s.open(at(address+chroot+"2")), exclusive("elsewhere"))
	names, _, err := s.client().Children(chroot + "/dlock/shop/orders")
	if err != nil || len(names) != 5 {
		t.Errorf("under the chroot are %q, %v; want the 5 entries", names, err)
	}
}

func TestBadConfigurationIsRefusedWithItsCause(t *testing.T) {
	for words, config := range map[string]backends.Config{
		"empty":    {Addresses: []string{"127.0.0.1/a//b"}},
		`".."`:     {Addresses: []string{"127.0.0.1/a/.."}},
		"reserved": {Addresses: []string{"127.0.0.1"}, Prefix: "zookeeper"},
		"refuses":  {Addresses: []string{"127.0.0.1/🔒"}},
		"scheme":   {Addresses: []string{"redis://127.0.0.1"}},
		"both":     {Addresses: []string{"127.0.0.1"}, Password: password},
		"colon":    {Addresses: []string{"127.0.0.1"}, Username: "a:" + password, Password: password},
	} {
		_, err := Open(config)
		if !errors.Is(err, backends.ErrConfig) || !strings.Contains(err.Error(), words) || strings.Contains(err.Error(), password) {
			t.Errorf("got %v, want ErrConfig with %q and no password", err, words)
		}
	}
}

func TestCloseNeverEndsTheSession(t *testing.T) {
	s := parallelScene(t)
	var held []backends.Entry
	for range 30 {
		d, e := s.open(), drivertest.NewEntry("orders", "reader", backends.Unlimited)
		s.holds(d, e)
		s.must(d.Close())
		held = append(held, e)
	}
	if entries, err := s.connected().Entries(s.ctx, "east"); err != nil || len(entries) != len(held) {
		t.Errorf("%d of %d entries are left (%v)", len(entries), len(held), err)
	}
}
