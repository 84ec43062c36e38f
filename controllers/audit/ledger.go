package audit

import (
	"cmp"
	"maps"
	"slices"
	"sync"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/dlock-io/dlock/api/v1alpha1"
)

// holdSet is one namespace's holds. A hold is replaced, never changed, so two
// pointers are equal only if the records are.
type holdSet map[types.UID]*v1alpha1.Hold

// ledger is what the history should contain: every open hold, and the latest
// ended ones up to a bound. The namespace that has the most gives up its
// oldest first, so none can push another below an equal share.
type ledger struct {
	size int

	mu      sync.Mutex
	books   map[string]*book
	ended   int             // in all books
	changed map[string]bool // namespaces
}

// book is one namespace's part of the ledger.
type book struct {
	holds holdSet
	ended []*v1alpha1.Hold // sorted byEnd
}

func byEnd(a, b *v1alpha1.Hold) int {
	return cmp.Or(cmp.Compare(a.EndedAt.UnixMicro(), b.EndedAt.UnixMicro()), cmp.Compare(a.UID, b.UID))
}

func newLedger(size int) *ledger {
	return &ledger{size: size, books: map[string]*book{}, changed: map[string]bool{}}
}

// record takes a hold as the watch shows it. The watch can lag behind what
// another leader stored, so an observed end stands.
func (l *ledger) record(namespace string, hold *v1alpha1.Hold) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if known := l.find(namespace, hold.UID); known == nil || !known.EndObserved() {
		l.put(namespace, hold)
	}
}

// lacks reports whether the ledger keeps holds, but not this one.
func (l *ledger) lacks(namespace string, uid types.UID) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.size > 0 && l.find(namespace, uid) == nil
}

// adopt takes a hold as it is stored, and returns the best record of it. An open
// hold that the ledger lacks has ended unseen, as the caller has confirmed.
// Should a late watch yet show the hold, record takes its word.
func (l *ledger) adopt(namespace string, stored *v1alpha1.Hold, now time.Time) *v1alpha1.Hold {
	l.mu.Lock()
	defer l.mu.Unlock()
	best := stored
	switch known := l.find(namespace, stored.UID); {
	case stored.EndObserved():
	case known == nil && stored.Open():
		best = new(*stored)
		best.EndedAt, best.Reason = metav1.NewMicroTime(now), v1alpha1.ReasonUnobserved
	case known != nil && known.Reason != stored.Reason:
		best = known
	}
	l.put(namespace, best)
	return best
}

// forget drops a deleted namespace, so that a later one of that name inherits nothing.
func (l *ledger) forget(namespace string) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if b := l.books[namespace]; b != nil {
		l.ended -= len(b.ended)
		delete(l.books, namespace)
		l.changed[namespace] = true
	}
}

// touch marks a namespace as changed.
func (l *ledger) touch(namespace string) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.changed[namespace] = true
}

// changes lists the namespaces that have changed since their last snapshot.
func (l *ledger) changes() []string {
	l.mu.Lock()
	defer l.mu.Unlock()
	return slices.Collect(maps.Keys(l.changed))
}

// snapshot returns a copy of a namespace's holds.
func (l *ledger) snapshot(namespace string) holdSet {
	l.mu.Lock()
	defer l.mu.Unlock()
	delete(l.changed, namespace)
	if b := l.books[namespace]; b != nil {
		return maps.Clone(b.holds)
	}
	return nil
}

func (l *ledger) find(namespace string, uid types.UID) *v1alpha1.Hold {
	if b := l.books[namespace]; b != nil {
		return b.holds[uid]
	}
	return nil
}

func (l *ledger) put(namespace string, hold *v1alpha1.Hold) {
	if l.size <= 0 {
		return
	}
	b := l.books[namespace]
	if b == nil {
		b = &book{holds: holdSet{}}
		l.books[namespace] = b
	}
	if old := b.holds[hold.UID]; old != nil && !old.Open() {
		i, _ := slices.BinarySearchFunc(b.ended, old, byEnd)
		b.ended = slices.Delete(b.ended, i, i+1)
		l.ended--
	}
	b.holds[hold.UID], l.changed[namespace] = hold, true
	if !hold.Open() {
		i, _ := slices.BinarySearchFunc(b.ended, hold, byEnd)
		b.ended = slices.Insert(b.ended, i, hold)
		l.ended++
	}
	if l.ended > l.size {
		l.evict()
	}
}

// evict drops the oldest ended hold of the namespace that has the most.
func (l *ledger) evict() {
	namespace, fullest := "", &book{}
	for name, b := range l.books {
		if more := len(b.ended) - len(fullest.ended); more > 0 || more == 0 && len(b.ended) > 0 && byEnd(b.ended[0], fullest.ended[0]) < 0 {
			namespace, fullest = name, b
		}
	}
	delete(fullest.holds, fullest.ended[0].UID)
	fullest.ended[0] = nil
	fullest.ended = fullest.ended[1:]
	l.ended--
	l.changed[namespace] = true
}
