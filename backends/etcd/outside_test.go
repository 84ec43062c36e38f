package etcd

import (
	"errors"
	"path/filepath"
	"strings"
	"testing"

	"go.etcd.io/etcd/client/v3/concurrency"
	"golang.org/x/sync/errgroup"

	"github.com/dlock-io/dlock/backends"
	"github.com/dlock-io/dlock/test/servers"
)

func verbatim(name string) backends.Entry {
	e := exclusive(name)
	e.Key.Space = ""
	return e
}

// outsider is another program's lock on one name.
type outsider struct {
	lock   func()      // begins to wait
	holds  func() bool // now
	unlock func()
}

func (s *scene) mutex(name string) outsider {
	session, err := concurrency.NewSession(s.server.Client())
	s.must(err)
	s.Cleanup(session.Orphan)
	mutex, locked := concurrency.NewMutex(session, name), make(chan error, 1)
	return outsider{
		lock:   func() { go func() { locked <- mutex.Lock(s.ctx) }() },
		holds:  func() bool { return len(locked) > 0 },
		unlock: func() { s.must(errors.Join(<-locked, mutex.Unlock(s.ctx))) },
	}
}

func (s *scene) etcdctl(name string) outsider {
	program, err := servers.Program("etcdctl")
	s.must(err)
	p := &servers.Process{
		Path: program, Args: []string{"--endpoints", s.server.URLs()[0], "lock", "--ttl=120", name},
		Log: filepath.Join(s.TempDir(), "log"),
	}
	s.Cleanup(p.Kill)
	return outsider{
		lock:   func() { s.must(p.Start()) },
		holds:  func() bool { return strings.Contains(p.LogTail(), name+"/") }, // it prints its key
		unlock: func() { s.must(p.Terminate(s.ctx)) },
	}
}

func (s *scene) awaitOutsider(o outsider) {
	s.Helper()
	s.eventually("the outsider's grant", func() error {
		if !o.holds() {
			return errors.New("it waits")
		}
		return nil
	})
}

// Nothing here polls the store, and no lease ends, so only a watch can wake a waiter.
func TestOutsideProgramsAndDlockTakeTurns(t *testing.T) {
	inBothModes(t, func(t *testing.T, o Options) {
		server := start(t, servers.EtcdOptions{})
		for program, newOutsider := range map[string]func(*scene, string) outsider{"Mutex": (*scene).mutex, "etcdctl": (*scene).etcdctl} {
			t.Run(program, func(t *testing.T) {
				s := newScene(t, server, o)
				s.config.Prefix = ""
				name := "/locks/" + program + ":{1042}"
				d, first, second, ours := s.open(), newOutsider(s, name), newOutsider(s, name), verbatim(name)
				if o.SharedLease {
					ours.Limit = backends.Unlimited // an outsider shares with no reader
				}

				first.lock()
				s.awaitOutsider(first)
				want := backends.Outsider(ours.Key, "etcd key "+string(s.stored(name+"/", 1)[0].Key))
				if ahead := s.waits(d, ours).Ahead; len(ahead) != 1 || ahead[0] != want {
					t.Errorf("Ahead is %+v, want %+v", ahead, want)
				}
				var waiting errgroup.Group
				waiting.Go(func() error { return d.Wait(s.ctx, ours) })
				second.lock()
				s.stored(name+"/", 3)

				first.unlock()
				s.must(waiting.Wait())
				s.holds(d, ours)
				successor := d
				if !o.SharedLease {
					successor = s.open()
				}
				s.holds(successor, ours)
				s.must(s.renew(successor, ours))
				if second.holds() {
					t.Fatal("the outsider holds the lock beside dlock")
				}

				s.must(successor.Release(s.ctx, ours))
				s.awaitOutsider(second)
				second.unlock()
				s.stored(name+"/", 0)
			})
		}
	})
}

func TestVerbatimNamesBelowOneAnotherAreLocksOfTheirOwn(t *testing.T) {
	t.Parallel()
	s := newScene(t, start(t, servers.EtcdOptions{}), Options{})
	s.config.Prefix = ""
	d, below := s.open(), s.mutex("a/c")
	below.lock()
	s.awaitOutsider(below)
	names := []string{"a/b", "a/", "a", "/", "_dlock"}
	for _, name := range names {
		s.holds(d, verbatim(name))
	}
	for _, name := range append(names, "a/c") {
		if ahead := s.waits(d, verbatim(name)).Ahead; len(ahead) != 1 {
			t.Errorf("%q waits behind %+v, want only its holder", name, ahead)
		}
	}
}
