// Package keys decides who holds each key. It writes every claim's status.
//
// The engine routes what the watches see to the key that it concerns. Each key
// is then reconciled by one pass at a time; pass.go lists a pass's steps.
package keys

import (
	"context"
	"errors"
	"maps"
	"sync"
	"time"

	"golang.org/x/time/rate"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/tools/events"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/dlock-io/dlock/api/v1alpha1"
	"github.com/dlock-io/dlock/backends"
	"github.com/dlock-io/dlock/controllers/stores"
	"github.com/dlock-io/dlock/controllers/watch"
)

// Options is what the engine works with.
type Options struct {
	Client   client.Client // reads live
	View     *watch.View   // synced
	Stores   *stores.Pool
	Recorder events.EventRecorder
	// StuckAfter is how long a gated holder may fail to start while others wait.
	StuckAfter time.Duration
}

var (
	errSuperseded = errors.New("a claim was written in a later term")
	errRewound    = errors.New("a claim has gone back to an earlier version, as when the cluster's etcd is restored")
	errRescoped   = errors.New("a backend's keyScope differs from the one assumed while it was missing")
)

// refreshesPerSecond caps the writes that only move expiresAt forward.
const refreshesPerSecond = 30

// engine is the memory of one term. None of it outlasts the term.
type engine struct {
	Options
	ctx       context.Context
	end       context.CancelCauseFunc
	epoch     int64
	refreshes *rate.Limiter
	failures  rate.Sometimes // of the log
	running   sync.WaitGroup

	mu       sync.Mutex
	sequence int64 // counts the changes to claims
	keys     map[keyID]*key
	lanes    map[laneID]*lane
	byPod    map[types.NamespacedName]map[types.UID]*key
	global   map[string]bool // whether each backend's claims were filed in one key space
	tokens   map[string]*tokens
	sweepers map[string]chan struct{}
}

// Run serves one term, with an epoch from NextEpoch. It returns when ctx ends,
// or with the reason why the term cannot go on. It is safe to run it in two
// processes at once.
func Run(ctx context.Context, o Options, epoch int64) error {
	ctx, end := context.WithCancelCause(ctx)
	defer end(nil)
	e := &engine{
		Options: o, ctx: ctx, end: end, epoch: epoch,
		refreshes: rate.NewLimiter(refreshesPerSecond, refreshesPerSecond),
		failures:  rate.Sometimes{Interval: time.Second},
		keys:      map[keyID]*key{},
		lanes:     map[laneID]*lane{},
		byPod:     map[types.NamespacedName]map[types.UID]*key{},
		global:    map[string]bool{},
		tokens:    map[string]*tokens{},
		sweepers:  map[string]chan struct{}{},
	}
	// Claims come last, so that no pass starts before it can hear of other changes.
	o.Stores.Listen(ctx, e)
	o.View.Backends.Subscribe(ctx, e.backendsChanged)
	o.View.Namespaces.Subscribe(ctx, e.namespacesChanged)
	o.View.Nodes.Subscribe(ctx, e.nodesChanged)
	o.View.Pods.Subscribe(ctx, e.podsChanged)
	o.View.Claims.Subscribe(ctx, e.claimsChanged)
	for _, store := range o.Stores.All() {
		e.StoreChanged(store.Name)
	}

	<-ctx.Done()
	e.mu.Lock() // after this, spawn starts nothing
	for _, k := range e.keys {
		k.timer.Stop()
	}
	e.mu.Unlock()
	e.running.Wait()
	return context.Cause(ctx)
}

// spawn runs work as part of the term. The caller holds mu.
func (e *engine) spawn(work func()) {
	if e.ctx.Err() == nil {
		e.running.Go(work)
	}
}

// claimsChanged delivers a whole list under one lock, so no pass sees half of it.
func (e *engine) claimsChanged(changes []watch.Change[*v1alpha1.DistributedLock]) {
	e.mu.Lock()
	defer e.mu.Unlock()
	if len(changes) == 0 || changes[0].Listed {
		clear(e.tokens) // another leader may have issued some to claims that came and went unseen
	}
	now := time.Now()
	for _, change := range changes {
		claim := change.New
		if stampOf(claim) > e.epoch {
			e.end(errSuperseded)
		}
		if change.Old != nil && claim.Version() < change.Old.Version() {
			e.end(errRewound) // this term would ignore that version, and could never write the claim again
		}
		seen := sighting{Change: change, at: now}
		if !change.Listed {
			e.sequence++
			seen.sequence = e.sequence
		}
		k := e.key(e.keyOf(claim))
		k.inbox.claims = append(k.inbox.claims, seen)
		e.indexPod(claim, k, change.Deleted)
		e.wake(k)
	}
	for _, change := range changes {
		e.tokensOf(change.New.Spec.Backend).saw(change.New.Status.FencingToken)
	}
}

func (e *engine) keyOf(claim *v1alpha1.DistributedLock) keyID {
	name := claim.Spec.Backend
	global, filed := e.global[name]
	if !filed {
		backend := e.View.Backends.Get("", name)
		global = backend != nil && backend.Spec.KeyScope == v1alpha1.ScopeGlobal
		e.global[name] = global
	}
	id := keyID{backend: name, Key: backends.Key{Name: claim.Spec.Key}}
	if !global {
		id.Space = claim.Namespace
	}
	return id
}

func (e *engine) indexPod(claim *v1alpha1.DistributedLock, k *key, deleted bool) {
	pod := types.NamespacedName{Namespace: claim.Namespace, Name: claim.PodName()}
	switch {
	case pod.Name == "":
	case deleted:
		delete(e.byPod[pod], claim.UID)
		if len(e.byPod[pod]) == 0 {
			delete(e.byPod, pod)
		}
	case e.byPod[pod] == nil:
		e.byPod[pod] = map[types.UID]*key{claim.UID: k}
	default:
		e.byPod[pod][claim.UID] = k
	}
}

func (e *engine) podsChanged(changes []watch.Change[*watch.Pod]) {
	e.mu.Lock()
	defer e.mu.Unlock()
	for _, change := range changes {
		for claim, k := range e.byPod[types.NamespacedName{Namespace: change.New.Namespace, Name: change.New.Name}] {
			k.inbox.pods = append(k.inbox.pods, podNews{claim: claim, Change: change})
			e.wake(k)
		}
	}
}

func (e *engine) nodesChanged(changes []watch.Change[*watch.Node]) {
	for _, c := range changes {
		if c.Deleted || c.Old == nil || c.Old.Ready != c.New.Ready || c.Old.Unreachable != c.New.Unreachable || c.Old.OutOfService != c.New.OutOfService {
			e.mu.Lock()
			defer e.mu.Unlock()
			for _, claims := range e.byPod {
				for claim, k := range claims {
					k.inbox.pods = append(k.inbox.pods, podNews{claim: claim})
					e.wake(k)
				}
			}
			return
		}
	}
}

func (e *engine) namespacesChanged(changes []watch.Change[*corev1.Namespace]) {
	changed := map[string]bool{}
	for _, c := range changes {
		if c.Old == nil || !maps.Equal(c.Old.Labels, c.New.Labels) {
			changed[c.New.Name], changed[""] = true, true
		}
	}
	if len(changed) > 0 {
		e.review(func(id keyID) bool { return changed[id.Space] })
	}
}

func (e *engine) backendsChanged(changes []watch.Change[*v1alpha1.LockBackend]) {
	for _, c := range changes {
		if !c.Deleted && c.Old != nil && c.Old.Generation == c.New.Generation {
			continue
		}
		e.mu.Lock()
		if global, filed := e.global[c.New.Name]; filed && !c.Deleted && global != (c.New.Spec.KeyScope == v1alpha1.ScopeGlobal) {
			e.end(errRescoped)
		}
		e.mu.Unlock()
		e.review(func(id keyID) bool { return id.backend == c.New.Name })
	}
}

// StoreChanged implements stores.Listener.
func (e *engine) StoreChanged(backend string) {
	e.review(func(id keyID) bool { return id.backend == backend })
	e.sweepSoon(backend)
}

// EntryLost implements stores.Listener.
func (e *engine) EntryLost(backend string, name backends.Key) {
	e.mu.Lock()
	defer e.mu.Unlock()
	if k := e.keys[keyID{backend: backend, Key: name}]; k != nil {
		k.inbox.review = true
		e.wake(k)
	}
}

// review has every claim on the chosen keys judged afresh.
func (e *engine) review(chosen func(keyID) bool) {
	e.mu.Lock()
	defer e.mu.Unlock()
	for id, k := range e.keys {
		if chosen(id) {
			k.inbox.review = true
			e.wake(k)
		}
	}
}
