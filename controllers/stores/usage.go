package stores

import (
	"sync"
	"time"

	"github.com/dlock-io/dlock/api/v1alpha1"
	"github.com/dlock-io/dlock/controllers/watch"
)

// An idle backend has no finalizer, so that it can be deleted without an
// operator. The delay spares a busy one two writes for each claim.
const finalizerLingers = 10 * time.Second

// usage counts a backend's claims.
type usage struct {
	live, holders int
	idleSince     time.Time
}

func (u usage) inUse() bool { return u.live > 0 || time.Since(u.idleSince) < finalizerLingers }

// usages follows every backend's usage.
type usages struct {
	firstUse chan struct{} // nudged when an idle backend gets a claim

	mu        sync.Mutex
	byBackend map[string]usage
}

func (all *usages) of(backend string) usage {
	all.mu.Lock()
	defer all.mu.Unlock()
	return all.byBackend[backend]
}

func (all *usages) claimsChanged(changes []watch.Change[*v1alpha1.DistributedLock]) {
	all.mu.Lock()
	defer all.mu.Unlock()
	for _, change := range changes {
		all.count(change.Old, -1)
		if !change.Deleted {
			all.count(change.New, +1)
		}
	}
}

func (all *usages) count(claim *v1alpha1.DistributedLock, by int) {
	if claim == nil || claim.Phase().Final() {
		return
	}
	u := all.byBackend[claim.Spec.Backend]
	if !u.inUse() {
		nudge(all.firstUse)
	}
	u.live, u.idleSince = u.live+by, time.Now()
	if claim.Phase().Holding() {
		u.holders += by
	}
	all.byBackend[claim.Spec.Backend] = u
}
