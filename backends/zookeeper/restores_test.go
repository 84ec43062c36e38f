package zookeeper

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"net"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"github.com/go-zookeeper/zk"

	"github.com/dlock-io/dlock/backends"
	"github.com/dlock-io/dlock/backends/drivertest"
	"github.com/dlock-io/dlock/test/servers"
)

// A story runs up to the backup, and returns its steps before and after the
// restore. Drivers opened with surviving keep their sessions.
type story func(s *scene, surviving func(*backends.Config)) (forgotten, restored func())

func TestASessionThatOutlivesARestore(t *testing.T) {
	t.Parallel()
	s := newScene(t, start(t, servers.ZooKeeperOptions{}))
	proxy := s.proxy()
	var before, after []func()
	for _, c := range []struct {
		name string
		story
	}{
		{"LowersNoToken", lowersNoToken},
		{"FreesWhatItHadReleased", freesWhatItHadReleased},
		{"LetsNoReaderJoinAWriter", letsNoReaderJoinAWriter},
		{"LosesALockToARevivedHolder", losesALockToARevivedHolder},
		{"KeepsALockThatNobodyElseCanHold", keepsALockThatNobodyElseCanHold},
		{"WaitsWithFewRequests", waitsWithFewRequests},
		{"ListsAVerbatimKeyThatItTakesAgain", listsAVerbatimKeyThatItTakesAgain},
		{"FreesAVerbatimKeyOverAFailingNetwork", freesAVerbatimKeyOverAFailingNetwork},
	} {
		own := newScene(t, s.store)
		forgotten, restored := c.story(own, at(proxy.Address()))
		before, after = append(before, forgotten), append(after, func() {
			t.Run(c.name, func(t *testing.T) {
				t.Parallel()
				own.T = t
				restored()
			})
		})
	}
	s.must(s.store.BackUp(s.ctx))
	for _, step := range before {
		step()
	}
	proxy.Cut()
	seen := s.write(s.client())
	s.must(s.store.Restore(s.ctx))
	// A client that has seen a later zxid is refused. In an ensemble, the election raises it.
	for conn, zxid := s.client(), int64(0); zxid < seen; {
		zxid = s.write(conn)
	}
	proxy.Heal()
	for _, step := range after {
		step()
	}
}

// write returns the zxid of a new transaction.
func (s *scene) write(conn *zk.Conn) int64 {
	stat, err := conn.Set("/", nil, anyVersion)
	s.must(err)
	return stat.Mzxid
}

// witness returns a function that requires d to have the session that it has now.
func (s *scene) witness(d *driver) func() {
	e := drivertest.NewEntry(s.unique+"-witness", "witness", backends.Unlimited)
	s.holds(d, e)
	return func() { s.renewal(d, e, nil) }
}

func lowersNoToken(s *scene, surviving func(*backends.Config)) (forgotten, restored func()) {
	d := s.open(surviving)
	survives := s.witness(d)
	var last backends.Result
	return func() { last = s.holds(s.open(), exclusive("ada")) }, func() {
		survives()
		s.rises(last, s.holds(d, exclusive("bo")))
	}
}

func freesWhatItHadReleased(s *scene, surviving func(*backends.Config)) (forgotten, restored func()) {
	d, ada, bo := s.open(surviving), exclusive("ada"), exclusive("bo")
	survives, first := s.witness(d), s.holds(d, ada)
	return func() { s.release(d, ada) }, func() {
		other := s.open()
		s.acquire(other, bo)
		s.rises(first, s.wakes(other, bo))
		survives()
	}
}

func letsNoReaderJoinAWriter(s *scene, surviving func(*backends.Config)) (forgotten, restored func()) {
	d, writer := s.open(surviving), exclusive("writer")
	survives := s.witness(d)
	s.must(servers.ErrorOf(s.client().Create(s.dir(d, writer), nil, zk.FlagPersistent, zk.WorldACL(zk.PermAll))))
	return func() { s.holds(d, drivertest.NewEntry("orders", "forgotten", backends.Unlimited)) }, func() {
		s.holds(s.open(), writer) // under the forgotten reader's number
		survives()
		s.waits(d, drivertest.NewEntry("orders", "reader", backends.Unlimited))
	}
}

func losesALockToARevivedHolder(s *scene, surviving func(*backends.Config)) (forgotten, restored func()) {
	d, crashed, ada, bo := s.open(surviving), s.open(), exclusive("ada"), exclusive("bo")
	survives := s.witness(d)
	s.holds(crashed, ada)
	s.waits(d, bo)
	s.must(crashed.Close())
	return func() {
			s.release(d, ada) // as the end of its session would
			s.holds(d, bo)
		}, func() {
			successor := s.open()
			revived := s.holds(successor, ada)
			s.eventually("the loss to show", func(ctx context.Context) error {
				if !errors.Is(d.Renew(ctx, []backends.Entry{bo})[0].Err, backends.ErrLost) {
					return errors.New("ada and bo both hold")
				}
				return nil
			})
			survives()
			s.waits(d, bo)
			s.release(successor, ada)
			s.rises(revived, s.wakes(d, bo))
		}
}

// Ahead of the holder are a node that its session had released, and a stray one.
func keepsALockThatNobodyElseCanHold(s *scene, surviving func(*backends.Config)) (forgotten, restored func()) {
	d, ada, bo := s.open(surviving), exclusive("ada"), exclusive("bo")
	s.holds(d, ada)
	s.waits(d, bo)
	return func() {
			s.release(d, ada)
			s.holds(d, bo)
		}, func() {
			s.must(servers.ErrorOf(s.client().Create(s.dir(d, bo)+"/stray", nil, zk.FlagPersistent, zk.WorldACL(zk.PermAll))))
			s.renewal(d, bo, nil)
			session, err := d.session()
			s.must(err)
			s.eventually("a look at the store", func(context.Context) error { return session.catchUp() })
			s.renewal(d, bo, nil)
		}
}

func waitsWithFewRequests(s *scene, surviving func(*backends.Config)) (forgotten, restored func()) {
	d, counted := s.metered(surviving)
	other, ada, bo := s.open(surviving), exclusive("ada"), exclusive("bo")
	s.holds(other, ada)
	s.waits(d, bo)
	return func() {
			// Its node is made again, under the name that it has in the backup.
			s.waits(other, bo)
			s.waits(d, bo)
		}, func() {
			s.renewal(d, bo, nil)
			counted("waiting", 50, func() {
				ctx, cancel := context.WithTimeout(s.ctx, time.Second)
				defer cancel()
				if _, err := drivertest.Await(ctx, d, bo, 0); err == nil {
					s.Error("bo holds, want it to wait")
				}
			})
			s.release(other, ada)
			s.wakes(d, bo)
		}
}

func listsAVerbatimKeyThatItTakesAgain(s *scene, surviving func(*backends.Config)) (forgotten, restored func()) {
	ada, bo := s.verbatim("orders", "ada", backends.Unlimited), s.verbatim("orders", "bo", backends.Unlimited)
	d := s.open(surviving)
	s.check(d, nil, "")
	for _, dir := range []string{"/" + s.unique, s.dir(d, ada)} {
		s.must(servers.ErrorOf(s.client().Create(dir, nil, zk.FlagPersistent, zk.WorldACL(zk.PermAll))))
	}
	return func() { s.holds(d, ada) }, func() {
		s.holds(d, bo)
		s.eventually("the entry to be listed", func(ctx context.Context) error {
			entries, err := d.Entries(ctx, bo.Owner)
			if err == nil && !slices.Contains(entries, bo) {
				return fmt.Errorf("the entries are %+v", entries)
			}
			return err
		})
	}
}

// tripwire ends its connection at a request that ends with a certain text, a few times.
type tripwire struct {
	net.Conn
	text  string
	trips *atomic.Int64
}

func (w tripwire) Write(p []byte) (int, error) {
	if bytes.HasSuffix(p, []byte(w.text)) && w.trips.Add(-1) >= 0 {
		_ = w.Close()
	}
	return w.Conn.Write(p)
}

func freesAVerbatimKeyOverAFailingNetwork(s *scene, surviving func(*backends.Config)) (forgotten, restored func()) {
	ada := s.verbatim("orders", "ada", 1)
	d := s.open(surviving)
	var trips atomic.Int64
	d.dial = func(ctx context.Context, network, address string) (net.Conn, error) {
		conn, err := new(net.Dialer).DialContext(ctx, network, address)
		return tripwire{conn, d.markers() + "\x00", &trips}, err // a listing, with no watch
	}
	s.holds(d, ada)
	return func() {
			s.release(d, ada)
			trips.Store(2) // as many rounds as it takes to forget a key
		}, func() {
			client := s.client() // a driver that waited would mark the key again
			s.eventually("the revived nodes to go", func(context.Context) error {
				paths, err := walk(client, s.dir(d, ada))
				if len(paths) > 1 {
					return fmt.Errorf("there are %q", paths)
				}
				return err
			})
		}
}
