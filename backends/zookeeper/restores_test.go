package zookeeper

import (
	"testing"

	"github.com/go-zookeeper/zk"

	"github.com/dlock-io/dlock/backends"
	"github.com/dlock-io/dlock/backends/drivertest"
	"github.com/dlock-io/dlock/test/servers"
)

// restore lets the clients behind a proxy keep their sessions, though they have
// seen what the store forgets. They need a later zxid, which in an ensemble
// comes with the election.
func (s *scene) restore(proxy *servers.Proxy) {
	proxy.Cut()
	s.must(s.store.Restore(s.ctx))
	conn := s.client()
	for range 50 {
		s.must(servers.ErrorOf(conn.Set("/", nil, anyVersion)))
	}
	proxy.Heal()
}

func TestASessionThatOutlivesARestoreFreesWhatItHadReleased(t *testing.T) {
	t.Parallel()
	s := newScene(t, start(t, servers.ZooKeeperOptions{}))
	proxy, ada, bo, witness := s.proxy(), exclusive("ada"), exclusive("bo"), drivertest.NewEntry("other", "witness", 1)
	survivor := s.open(at(proxy.Address()))
	s.holds(survivor, witness)
	first := s.holds(survivor, ada)
	s.must(s.store.BackUp(s.ctx))
	s.release(survivor, ada)

	s.restore(proxy)

	other := s.open()
	s.acquire(other, bo)
	s.rises(first, s.wakes(other, bo))
	s.renewal(survivor, witness, nil)
}

func TestASessionThatOutlivesARestoreLetsNoReaderJoinAWriter(t *testing.T) {
	t.Parallel()
	s := newScene(t, start(t, servers.ZooKeeperOptions{}))
	proxy, witness := s.proxy(), drivertest.NewEntry("other", "witness", 1)
	survivor, writer := s.open(at(proxy.Address())), exclusive("writer")
	s.holds(survivor, witness)
	s.must(servers.ErrorOf(s.client().Create(s.dir(survivor, writer), nil, zk.FlagPersistent, zk.WorldACL(zk.PermAll))))
	s.must(s.store.BackUp(s.ctx))
	s.holds(survivor, drivertest.NewEntry("orders", "forgotten", backends.Unlimited))

	s.restore(proxy)

	s.holds(s.open(), writer) // under the forgotten reader's number
	s.renewal(survivor, witness, nil)
	s.waits(survivor, drivertest.NewEntry("orders", "reader", backends.Unlimited))
}
