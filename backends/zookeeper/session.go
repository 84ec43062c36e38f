package zookeeper

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log"
	"sync"
	"sync/atomic"
	"time"

	"github.com/go-zookeeper/zk"
	"golang.org/x/sync/singleflight"

	"github.com/dlock-io/dlock/backends"
)

var errSessionOver = errors.New("the session is over")

// session is one ZooKeeper session, over any number of connections.
type session struct {
	settings
	conn *zk.Conn
	life context.Context
	end  context.CancelCauseFunc

	state     atomic.Pointer[state]
	dialed    atomic.Int64 // when the latest connection began, in Unix microseconds
	loggedIn  chan struct{}
	lease     lease
	writes    chan *write
	handedOff atomic.Pointer[time.Time] // when a release last made an offer
	offset    atomic.Pointer[offset]
	mending   singleflight.Group
	sweeps    chan time.Time // the servers' time, whenever it is learnt
	acls      sync.Map       // path to []zk.ACL

	reconnected atomic.Bool // since the last catchUp

	mu     sync.Mutex // also guards the queues and their entries
	queues map[string]*queue
	weight int // of all entries; see maxWeight
}

// state is the connection's.
type state struct {
	up      bool
	err     error // why the last round of attempts failed
	changed chan struct{}
}

func openSession(ctx context.Context, settings settings) (*session, error) {
	s := &session{
		settings: settings,
		loggedIn: make(chan struct{}),
		writes:   make(chan *write, 1024),
		sweeps:   make(chan time.Time, 1),
		queues:   map[string]*queue{},
	}
	s.life, s.end = context.WithCancelCause(ctx)
	s.state.Store(&state{changed: make(chan struct{})})
	d := &dialer{s: s}
	var err error
	s.conn, _, err = zk.Connect(s.endpoints.Hosts, s.wanted,
		zk.WithHostProvider(d), zk.WithDialer(d.dial), zk.WithLogger(log.New(io.Discard, "", 0)))
	return s, err
}

// run does the session's background work until it ends.
func (s *session) run() {
	context.AfterFunc(s.life, s.conn.Close) // which only stops the client: see link.Write
	var workers sync.WaitGroup
	defer workers.Wait()
	workers.Go(s.endWhenLongDown)
	if err := s.logIn(); err != nil {
		s.end(err)
		return
	}
	close(s.loggedIn)
	workers.Go(s.sendWrites)
	workers.Go(s.sweepRecords)
	workers.Go(func() { s.every(s.lease.timeout()/beatsPerLease, s.beat) })
	workers.Go(func() { s.every(idleTime, s.keepHouse) })
}

// logIn succeeds with any password: a wrong one shows as a lack of rights. The
// client repeats it on each new connection.
func (s *session) logIn() error {
	for {
		if err := s.awaitConnection(s.life); err != nil || s.login == "" {
			return err
		}
		if err := s.conn.AddAuth("digest", []byte(s.login)); !isAny(err, zk.ErrConnectionClosed, backends.ErrUnreachable) {
			return err
		}
	}
}

func (s *session) every(interval time.Duration, step func()) {
	for s.sleep(interval) {
		if s.state.Load().up {
			step()
		}
	}
}

// sleep reports whether the session is still live.
func (s *session) sleep(d time.Duration) bool {
	select {
	case <-s.life.Done():
		return false
	case <-time.After(d):
		return true
	}
}

func (s *session) connected(sent time.Time, timeout time.Duration) {
	if s.dialed.Swap(sent.UnixMicro()) != 0 {
		s.doubtCopies()
		s.reconnected.Store(true)
	}
	s.lease.start(sent, timeout)
	s.announce(true, nil)
}

func (s *session) announce(up bool, err error) {
	close(s.state.Swap(&state{up: up, err: err, changed: make(chan struct{})}).changed)
}

// endWhenLongDown gives the session up when it has been away for its timeout,
// since servers that no longer know it may never say so.
func (s *session) endWhenLongDown() {
	var tooLong <-chan time.Time
	for {
		state := s.state.Load()
		if state.up {
			tooLong = nil
		} else if timeout := s.lease.timeout(); tooLong == nil && timeout > 0 {
			tooLong = time.After(timeout)
		}
		select {
		case <-state.changed:
		case <-tooLong:
			s.end(errSessionOver)
		case <-s.life.Done():
			return
		}
	}
}

// ready waits until the session takes requests, or a round of attempts to connect has failed.
func (s *session) ready(ctx context.Context) error {
	for state := s.state.Load(); ; {
		var loggedIn chan struct{}
		if state.up {
			loggedIn = s.loggedIn
		}
		select {
		case <-loggedIn:
			return nil
		case <-state.changed:
			if state = s.state.Load(); state.err != nil && s.life.Err() == nil {
				return state.err
			}
		case <-s.life.Done():
			return context.Cause(s.life)
		case <-ctx.Done():
			if state.err != nil {
				return fmt.Errorf("%w (%w)", state.err, ctx.Err())
			}
			return ctx.Err()
		}
	}
}

// awaitConnection waits through any number of failed attempts.
func (s *session) awaitConnection(ctx context.Context) error {
	for state := s.state.Load(); !state.up; state = s.state.Load() {
		select {
		case <-state.changed:
		case <-s.life.Done():
			return context.Cause(s.life)
		case <-ctx.Done():
			return ctx.Err()
		}
	}
	return context.Cause(s.life)
}

func (s *session) name() string { return sessionName(s.conn.SessionID()) }
