package etcd

import (
	"context"
	"errors"
	"strconv"
	"sync"
	"time"

	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"

	"github.com/dlock-io/dlock/backends"
)

// entriesPerSharedLease is bounded because each put makes etcd check the
// user's right to every key on the lease, and by the bits of lease.seats.
const entriesPerSharedLease = 64

// ledger knows which lease each of this driver's entries belongs on.
//
// A lease passes from one entry to the next, which saves two writes per lock.
// But whatever is on a lease lives as long as the lease is renewed. So a lease
// is retired as soon as it might carry a key that nobody wants: its entries move
// to other leases when they are next renewed, and it runs out with the rest.
type ledger struct {
	etcd     *cluster
	asked    time.Duration // the TTL
	capacity int           // entries to a lease; if several, they have seats
	writer   string

	mu      sync.Mutex
	tenants map[string]*tenant // by location.name
	vacant  []*lease           // leases with room; the last is the next to use
	swept   time.Time
	leases  int // how many there have been
}

// tenant is one of this driver's entries.
type tenant struct {
	lease  *lease
	seat   seat
	wanted time.Time // when it was last acquired or renewed
	last   write

	promoted     bool        // it holds, and was in the store before its grant
	confirmedVia *connection // through which a renewal last saw it among the holders
}

// write is what Acquire last learnt of an entry.
type write struct {
	path     string // the entry's key in etcd
	revision int64
	waiting  bool      // Acquire returned no grant
	answered time.Time // when it did so
}

func newLedger(etcd *cluster, ttl time.Duration, writer string, o Options) *ledger {
	l := &ledger{etcd: etcd, asked: ttl, capacity: 1, writer: writer, tenants: map[string]*tenant{}}
	if o.SharedLease {
		l.capacity = entriesPerSharedLease
	}
	return l
}

// secure returns the lease that the entry belongs on, freshly renewed.
func (l *ledger) secure(ctx context.Context, name string) (term, error) {
	for {
		lease := l.assign(name)
		t, err := lease.refresh(ctx, l.etcd, l.asked)
		if !errors.Is(err, rpctypes.ErrLeaseNotFound) {
			return t, err
		}
		l.retire(lease)
	}
}

// ttl is the TTL that etcd gives. Asking keeps a lease ready for the next entry.
func (l *ledger) ttl(ctx context.Context) (time.Duration, error) {
	const noEntry = ""
	defer l.released(noEntry, nil)
	t, err := l.secure(ctx, noEntry)
	return t.ttl, err
}

func (l *ledger) assign(name string) *lease {
	l.mu.Lock()
	defer l.mu.Unlock()
	now := time.Now()
	t := l.tenants[name]
	if t == nil {
		t = &tenant{last: write{path: name}}
		l.tenants[name] = t
	}
	t.wanted = now
	l.sweep(now)
	if t.lease == nil || t.lease.spent() {
		t.lease = l.takeVacant()
	}
	return t.lease
}

func (l *ledger) takeVacant() *lease {
	for {
		if len(l.vacant) == 0 {
			l.leases++
			l.vacant = append(l.vacant, newLease(l.writer+"-"+strconv.Itoa(l.leases)))
		}
		last := len(l.vacant) - 1
		next := l.vacant[last]
		usable := !next.spent() && !next.neglected()
		next.tenants++
		if !usable || next.tenants == l.capacity {
			l.vacant = l.vacant[:last]
		}
		if usable {
			return next
		}
	}
}

// sweep gives up the entries that nobody has renewed for a whole lease. It keeps
// those with a seat, which Release could not find otherwise.
func (l *ledger) sweep(now time.Time) {
	if now.Sub(l.swept) < l.asked/4 {
		return
	}
	l.swept = now
	for name, t := range l.tenants {
		if t.lease != nil && now.Sub(t.wanted) > max(l.asked, t.lease.current().ttl) {
			t.lease.retired = true
			if t.seat.of == nil {
				delete(l.tenants, name)
			}
		}
	}
}

// retire also drops the vacant leases, which may have met the same fate.
func (l *ledger) retire(lease *lease) {
	l.mu.Lock()
	defer l.mu.Unlock()
	lease.retired, l.vacant = true, nil
}

// released frees the place of an entry that was deleted through via.
func (l *ledger) released(name string, via *connection) {
	l.mu.Lock()
	defer l.mu.Unlock()
	t := l.tenants[name]
	if t == nil {
		return
	}
	delete(l.tenants, name)
	t.seat.vacate()
	if t.lease.vacatedVia == nil {
		t.lease.vacatedVia = via
	}
	if t.lease.tenants == l.capacity {
		l.vacant = append(l.vacant, t.lease)
	}
	t.lease.tenants--
}

// begin returns the last write of an entry that is about to be acquired, having
// seated it if need be. It no longer counts as waiting: a mirror grants at most once.
func (l *ledger) begin(at location) write {
	l.mu.Lock()
	defer l.mu.Unlock()
	t := l.tenants[at.name]
	if t == nil {
		return write{path: at.name}
	}
	if l.capacity > 1 && t.seat.of == nil {
		t.seat, t.last.path = t.lease.sit(at.dir)
	}
	last := t.last
	t.last.waiting = false
	return last
}

// unseat gives up a seat in which a restore has revived an earlier entry.
func (l *ledger) unseat(name string) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if t := l.tenants[name]; t != nil {
		t.seat.of.retired = true
		t.seat, t.last = seat{}, write{path: name}
	}
}

func (l *ledger) lastWrite(name string) write {
	l.mu.Lock()
	defer l.mu.Unlock()
	if t := l.tenants[name]; t != nil {
		return t.last
	}
	return write{path: name}
}

func (l *ledger) wrote(name string, w write) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if t := l.tenants[name]; t != nil {
		t.last = w
	}
}

// decided notes Acquire's answer.
func (l *ledger) decided(name string, result backends.Result) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if t := l.tenants[name]; t != nil {
		t.promoted, t.confirmedVia = result.Granted() && result.Adopted, nil
	}
}

// unconfirmed reports that, for all that via has shown, etcd may be back at a
// snapshot in which the holder still waits.
func (l *ledger) unconfirmed(name string, via *connection) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	t := l.tenants[name]
	return t != nil && t.promoted && t.confirmedVia != via
}

func (l *ledger) confirm(name string, via *connection) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if t := l.tenants[name]; t != nil {
		t.confirmedVia = via
	}
}
