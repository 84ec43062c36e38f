package keys

import (
	"cmp"
	"context"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/dlock-io/dlock/api/v1alpha1"
	"github.com/dlock-io/dlock/backends"
	"github.com/dlock-io/dlock/controllers/stores"
)

const (
	apiTimeout    = 10 * time.Second
	callsInFlight = 16
	// batch bounds the grants, or the stamps, between two looks at the inbox.
	batch = 256
)

// pass is one reconciliation of one key. Any step may be the last before a
// crash. A step that fails leaves the key in a state that the later ones respect.
type pass struct {
	*engine
	*key
	tokens *tokens

	spec  *v1alpha1.LockBackend // nil if it is missing
	store *stores.Store         // nil if there is none
	state stores.State

	// obstacle is why the first admitted claim that was not granted must wait, and blocked is that claim.
	obstacle verdict
	blocked  *claim

	offers map[*entry]backends.Result // grants from the store that await their claims' turns

	next alarm // for the next pass

	failure sync.Mutex
	err     error
}

func (p *pass) run(news inbox) {
	p.observe(news)
	if !p.lookAtBackend() {
		return
	}
	p.judge()
	p.endHolds()
	settled := p.settleRecords()
	line := p.admit()
	p.releaseEntries(line)
	p.clearOrphans()
	p.forgetDeleted()
	if settled && p.grant(line) == reshuffled {
		p.again()
		return
	}
	p.explain()
	p.doChores()
}

// lookAtBackend reports false if the key was filed under another scope than
// the backend's. The term is then about to end.
func (p *pass) lookAtBackend() bool {
	p.spec, p.store = p.View.Backends.Get("", p.backend), p.Stores.Get(p.backend)
	if p.store != nil && p.spec != nil && p.store.UID != p.spec.UID {
		p.store = nil
	}
	if p.store != nil {
		p.state = p.store.State()
	}
	return p.spec == nil || (p.spec.Spec.KeyScope == v1alpha1.ScopeGlobal) == (p.Space == "")
}

// again asks for another pass at once.
func (p *pass) again() { p.next.at(time.Now()) }

// ok reports whether err is nil. If not, the key gets another pass soon.
func (p *pass) ok(err error) bool {
	if err == nil {
		return true
	}
	p.failure.Lock()
	defer p.failure.Unlock()
	p.err = cmp.Or(p.err, err)
	return false
}

// api makes one call to the API server.
func (p *pass) api(call func(context.Context) error) error {
	ctx, cancel := context.WithTimeout(p.ctx, apiTimeout)
	defer cancel()
	return call(ctx)
}

// get reads an object live.
func (p *pass) get(namespace, name string, into client.Object) error {
	return p.api(func(ctx context.Context) error {
		return p.Client.Get(ctx, client.ObjectKey{Namespace: namespace, Name: name}, into)
	})
}

// inParallel calls do for every item, and waits.
func inParallel[T any](items []T, do func(T)) {
	if len(items) == 1 {
		do(items[0])
		return
	}
	var calls errgroup.Group
	calls.SetLimit(callsInFlight)
	for _, item := range items {
		calls.Go(func() error { do(item); return nil })
	}
	_ = calls.Wait() // no call returns an error
}
