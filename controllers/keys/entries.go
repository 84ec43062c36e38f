package keys

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/google/uuid"
	"k8s.io/apimachinery/pkg/types"

	"github.com/dlock-io/dlock/api/v1alpha1"
	"github.com/dlock-io/dlock/backends"
)

// entry is a place in the store that this cluster has, or may have. Holders
// have one for each grant, and of the waiters only the first has one.
type entry struct {
	backends.Entry
	adopted  bool // the store has answered for it in this term
	released bool
	deadline time.Time // zero if it has no lease
	behind   time.Time // when the store was found to have it waiting; zero once it is granted

	// Of a waiter's entry.
	blocked verdict
	wait    context.Context // ends when the store may have room
	endWait context.CancelFunc

	// Of a holder's entry.
	failingSince time.Time
	loss         string    // why its holders must stop
	stopBy       time.Time // and by when, if the lease has yet to run out
}

var errBehindOwn = errors.New("the store still has older entries of this cluster")

func (p *pass) entryOf(grant v1alpha1.Grant, c *claim) *entry {
	e := p.entries[grant.UID]
	if e == nil {
		e = &entry{Entry: backends.Entry{Key: p.Key, ID: string(grant.UID), Limit: int(grant.Limit), Label: c.Namespace + "/" + c.Name}}
		if claimant := c.Claimant(); claimant != c.Name {
			e.Label += " (" + claimant + ")"
		}
		p.entries[grant.UID] = e
	}
	if shown := c.Status.ExpiresAt; shown != nil && c.phase.Holding() && !e.adopted {
		e.deadline = latest(e.deadline, shown.Time) // until the store tells more
	}
	return e
}

// ask makes one call to the store for e, and notes the answer in it.
func (p *pass) ask(e *entry, floor int64) (result backends.Result, err error) {
	e.stopWatching()
	e.Owner = p.store.Owner
	err = p.inStore(func(ctx context.Context) (err error) {
		result, err = p.store.Acquire(ctx, e.Entry, floor)
		return err
	})
	if err != nil {
		return result, err
	}
	e.adopted, e.deadline = true, result.Deadline
	if result.Granted() {
		e.behind = time.Time{}
	} else {
		e.behind = cmp.Or(e.behind, time.Now())
	}
	return result, nil
}

// acquire asks for e, and clears orphans out of its way. If it is not granted,
// somebody outside is ahead.
func (p *pass) acquire(e *entry, floor int64) (backends.Result, error) {
	for {
		result, err := p.ask(e, floor)
		if err != nil || result.Granted() {
			return result, err
		}
		own := slices.DeleteFunc(slices.Clone(result.Ahead), func(ahead backends.Entry) bool { return ahead.Owner != e.Owner })
		p.suspects = append(p.suspects, own...)
		switch {
		case len(own) > 0 && p.clearOrphans():
		case len(own) > 0 && len(own) == len(result.Ahead) && len(own) < backends.MaxAhead:
			return result, errBehindOwn
		default:
			return result, nil
		}
	}
}

// outsider names who keeps an entry waiting.
func (p *pass) outsider(result backends.Result) string {
	for _, ahead := range result.Ahead {
		switch ahead.Owner {
		case p.store.Owner:
		case "":
			return v1alpha1.Plain(ahead.Label, 400)
		default:
			return v1alpha1.Plain(ahead.Label, 400) + " of " + v1alpha1.Plain(ahead.Owner, 100)
		}
	}
	return "another holder"
}

// watchEntry wakes the key when a waiter's entry may have become grantable.
func (p *pass) watchEntry(e *entry) {
	wait, endWait := context.WithCancel(p.ctx)
	e.wait, e.endWait = wait, endWait
	engine, key, driver, entry := p.engine, p.key, p.store.Driver(), e.Entry
	engine.mu.Lock()
	defer engine.mu.Unlock()
	engine.spawn(func() {
		if driver.Wait(wait, entry) != nil {
			select {
			case <-wait.Done():
				return
			case <-time.After(250 * time.Millisecond):
			}
		}
		endWait()
		engine.wakeLater(key)
	})
}

func (e *entry) watching() bool { return e.wait != nil && e.wait.Err() == nil }

func (e *entry) stopWatching() {
	if e.endWait != nil {
		e.endWait()
	}
}

// releaseEntries removes the entries that neither a holder nor the first waiter
// needs. A release can land at any later time, so none is sent while any leader
// could still make a grant with the entry's ID.
func (p *pass) releaseEntries(l line) {
	var unwanted []*entry
	for uid, e := range p.entries {
		if l.grants[uid] == nil && (len(l.admitted) == 0 || l.admitted[0].grant.UID != uid) {
			unwanted = append(unwanted, e)
		}
	}
	if len(unwanted) == 0 || slices.ContainsFunc(p.claims, (*claim).strayReentry) {
		return
	}
	slices.SortFunc(unwanted, func(a, b *entry) int { return strings.Compare(a.ID, b.ID) })
	waiters := map[string]*claim{}
	for _, c := range p.claims {
		if c.waits() && p.entries[c.grant.UID] != nil {
			waiters[string(c.grant.UID)] = c
		}
	}
	inParallel(unwanted, func(e *entry) {
		e.stopWatching()
		if c := waiters[e.ID]; c == nil || p.giveUpPlace(c) {
			e.released = true
			p.release(e.Entry)
		}
	})
	maps.DeleteFunc(p.entries, func(_ types.UID, e *entry) bool { return e.released })
}

// giveUpPlace retires a waiter's ID in the store, by giving it another.
func (p *pass) giveUpPlace(c *claim) bool {
	status := p.status(c, c.shown)
	status.Entry = types.UID(uuid.NewSHA1(uuid.Nil, []byte(c.grant.UID)).String())
	return p.write(c, status)
}

// release reports whether the entry is gone. If not, the keeper goes on trying.
func (p *pass) release(e backends.Entry) bool {
	if p.store == nil {
		return false // the sweep will find it, if there is ever a store again
	}
	e.Owner = p.store.Owner
	err := p.inStore(func(ctx context.Context) error { return p.store.Release(ctx, e) })
	if err != nil {
		p.store.ReleaseLater(e)
	}
	return err == nil
}
