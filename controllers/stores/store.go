package stores

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/go-logr/logr"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/dlock-io/dlock/api/v1alpha1"
	"github.com/dlock-io/dlock/backends"
)

const (
	apiTimeout     = 10 * time.Second
	checkTimeout   = 3 * time.Second
	checkWhileUp   = 2 * time.Second
	checkWhileDown = 250 * time.Millisecond
)

// Store is the connection to one backend's store, and the entries kept there.
// It has no driver until its State has been Up.
type Store struct {
	*backends.Keeper
	Name string
	UID  types.UID
	// Owner tags this cluster's entries.
	Owner string

	pool    *Pool
	stop    context.CancelFunc
	recheck chan struct{}
	state   atomic.Pointer[State]
}

// State is what the latest check found.
type State struct {
	// Backend is the backend as it was checked. It is nil until the first check.
	Backend *v1alpha1.LockBackend
	// Problem says why the store cannot grant, if it cannot.
	Problem error
	// Up says that the connection in use works. It may do so in spite of a
	// Problem with newer settings, and then goes on serving the holders.
	Up bool
	backends.Health
}

// CallTimeout bounds one call to the store.
func (s State) CallTimeout() time.Duration {
	if s.Lease == 0 { // the store is the API server
		return apiTimeout
	}
	return backends.CallTimeout(s.Lease)
}

func newStore(p *Pool, backend *v1alpha1.LockBackend, stop context.CancelFunc) *Store {
	name := backend.Name
	var cluster types.UID
	if system := p.view.Namespaces.Get("", metav1.NamespaceSystem); system != nil {
		cluster = system.UID
	}
	s := &Store{
		Name: name, UID: backend.UID, Owner: fmt.Sprintf("%s/%s", cluster, backend.UID),
		pool: p, stop: stop, recheck: make(chan struct{}, 1),
	}
	renewalFailures, releaseFailures := p.metrics.renewalFailures.WithLabelValues(name), p.metrics.releaseFailures.WithLabelValues(name)
	p.metrics.retakes.WithLabelValues(name) // so that the first one shows as an increase
	// Until the store answers, the lease that it last gave is the better guess.
	lease, _ := time.ParseDuration(backend.Status.LeaseDuration)
	lease = cmp.Or(lease, leaseOf(backend))
	s.Keeper = backends.NewKeeper(nil, lease, backends.Hooks{
		Lost:          func(e backends.Entry) { p.tell(func(l Listener) { l.EntryLost(name, e.Key) }) },
		RenewFailed:   func(entries int, _ error) { renewalFailures.Add(float64(entries)); s.Recheck() },
		ReleaseFailed: func(backends.Entry, error) { releaseFailures.Inc() },
	})
	s.state.Store(&State{Problem: errors.New("connecting"), Health: backends.Health{Lease: lease}})
	return s
}

// State returns what the latest check found.
func (s *Store) State() State { return *s.state.Load() }

// Recheck brings the next check forward.
func (s *Store) Recheck() { nudge(s.recheck) }

// CountRetake records that a lost entry was taken again.
func (s *Store) CountRetake() { s.pool.metrics.retakes.WithLabelValues(s.Name).Inc() }

// serve checks the store and renews its entries, for as long as it has a backend.
func (s *Store) serve(ctx context.Context) {
	var conns connections
	var renewing sync.WaitGroup
	defer conns.close()
	defer renewing.Wait()
	defer s.stop()
	startRenewing := sync.OnceFunc(func() { renewing.Go(func() { s.Run(ctx) }) })

	for backend := s.backend(); backend != nil && ctx.Err() == nil; backend = s.backend() {
		pause := checkWhileUp
		if !s.check(ctx, backend, &conns) {
			pause = checkWhileDown
		}
		if conns.inUse != nil {
			startRenewing()
		}
		select {
		case <-ctx.Done():
		case <-s.recheck:
		case <-time.After(pause):
		}
	}
}

// backend returns the store's backend, or nil. One that is deleted in spite of
// its finalizer is served until its last entry has gone.
func (s *Store) backend() *v1alpha1.LockBackend {
	if backend := s.pool.view.Backends.Get("", s.Name); backend != nil && backend.UID == s.UID {
		return backend
	}
	if len(s.Kept()) == 0 {
		return nil
	}
	return s.State().Backend
}

// check reports whether the backend's present settings work, moves to them if
// so, and publishes what it found.
func (s *Store) check(ctx context.Context, backend *v1alpha1.LockBackend, conns *connections) bool {
	state := s.State()
	next, err := s.connect(backend, conns.wanted)
	reconnected := conns.want(next)
	if err == nil {
		err = next.check(ctx, &state)
	}
	if err == nil && next != conns.inUse {
		s.SetDriver(s.pool.metrics.timed(s.Name, next.driver), max(state.Lease, time.Second))
		conns.inUse.close()
		conns.inUse, reconnected = next, true
	}
	state.Up = err == nil
	if older := conns.inUse; older != nil && older != next {
		state.Up = older.check(ctx, &state) == nil
	}
	// An error's text can differ each time, as by a port. Every waiter would be rewritten.
	if state.Backend == nil || reconnected || reasonFor(err) != reasonFor(state.Problem) || errors.Is(err, backends.ErrConfig) {
		state.Problem = err
	}
	state.Backend = backend
	if ctx.Err() == nil {
		s.publish(ctx, state, reconnected)
	}
	return err == nil
}

func (s *Store) publish(ctx context.Context, state State, reconnected bool) {
	old := s.state.Swap(&state)
	up := 0.0
	if state.Problem == nil {
		up = 1
	}
	s.pool.metrics.up.WithLabelValues(s.Name).Set(up)
	if !reconnected && old.Up == state.Up && fmt.Sprint(old.Problem) == fmt.Sprint(state.Problem) {
		return
	}
	log := logr.FromContextOrDiscard(ctx)
	if state.Problem != nil {
		log.Error(state.Problem, "backend is unavailable", "backend", s.Name)
	} else {
		log.Info("backend is ready", "backend", s.Name)
	}
	s.pool.tell(func(l Listener) { l.StoreChanged(s.Name) })
}

// reasonFor is the reason of a backend's Ready condition.
func reasonFor(problem error) string {
	switch {
	case problem == nil:
		return "Ready"
	case errors.Is(problem, backends.ErrConfig):
		return "BadConfiguration"
	case errors.Is(problem, backends.ErrCredentials):
		return "BadCredentials"
	case errors.Is(problem, backends.ErrCertificate):
		return "BadCertificate"
	case errors.Is(problem, backends.ErrNoQuorum):
		return "NoQuorum"
	case errors.Is(problem, backends.ErrUnreachable):
		return "Unreachable"
	}
	return "Unavailable"
}
