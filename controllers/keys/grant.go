package keys

import (
	"errors"
	"fmt"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/dlock-io/dlock/api/v1alpha1"
	"github.com/dlock-io/dlock/backends"
)

// turn is how an admitted claim's turn went.
type turn int

const (
	served     turn = iota
	halted          // it must wait, and so must those behind it
	reshuffled      // it has ended, so the queue is not what it was
)

// grant takes the admitted claims to the store in order, and records each grant.
func (p *pass) grant(l line) turn {
	grantees := l.reentries
	if len(l.admitted) > 0 {
		if problem := p.backendProblem(); problem != "" {
			p.block(l.admitted[0], waiting(v1alpha1.ReasonBackendUnavailable, problem))
		} else {
			grantees = slices.Concat(grantees, l.admitted)
		}
	}
	if len(grantees) == 0 {
		return served
	}
	var writes errgroup.Group
	writes.SetLimit(callsInFlight)
	defer writes.Wait() //nolint:errcheck // no write returns an error
	grantees = p.fence(grantees[:min(len(grantees), batch)], l.passed)
	for i, c := range grantees {
		if i%readersAtOnce == 1 { // the store has let the one before in
			p.askForReaders(grantees[i:min(i+readersAtOnce, len(grantees))])
		}
		status, outcome := p.prepare(c)
		if outcome != served {
			return outcome
		}
		c.granting = true
		if c.Spec.Reenters != "" {
			p.write(c, status) // not in the background: the next re-entry reads other claims
			continue
		}
		writes.Go(func() error { p.write(c, status); return nil })
	}
	return served // the watch's echo of these grants brings the pass for any more
}

func (p *pass) backendProblem() string {
	switch {
	case p.spec == nil:
		return fmt.Sprintf("there is no backend %s; see kubectl get lockbackends", p.backend)
	case p.spec.DeletionTimestamp != nil:
		return fmt.Sprintf("backend %s is being deleted", p.backend)
	case p.store == nil:
		return p.unavailable(errors.New("connecting"))
	case p.state.Problem != nil:
		return p.unavailable(p.state.Problem)
	}
	return ""
}

func (p *pass) unavailable(cause error) string {
	return fmt.Sprintf("backend %s is unavailable: %s", p.backend, v1alpha1.Plain(cause.Error(), 600))
}

func (p *pass) block(c *claim, why verdict) turn {
	if p.blocked == nil {
		p.blocked, p.obstacle = c, why
	}
	return halted
}

// prepare does all that must come before a claim is Held, and returns that status.
func (p *pass) prepare(c *claim) (status v1alpha1.DistributedLockStatus, outcome turn) {
	if c.dirty {
		c.dirty = !p.ok(p.judgeOne(c)) // it has been written in this pass
	}
	if c.dirty || c.overtaken || !c.competes() || c.pod != nil && !c.Finalized() && !p.setFinalizer(c, true) {
		return status, halted
	}
	var parent *claim
	grant, token := c.grant, int64(0)
	if c.Spec.Reenters != "" {
		parent = p.parentOf(c)
		grant, token = parent.grant, parent.Status.FencingToken
	} else if token, outcome = p.takeEntry(c); outcome != served {
		return status, outcome
	}
	if outcome = p.recordOnce(c); outcome != served {
		return status, outcome
	}
	// After this write, no leader can end the parent without having seen c.
	if parent != nil && (p.entries[grant.UID].loss != "" || !p.touch(parent)) {
		return status, halted
	}
	now := time.Now()
	if deadline := p.entries[grant.UID].deadline; parent == nil && !deadline.IsZero() && now.After(deadline) {
		p.again() // this process was paused, and the store may have moved on
		return status, halted
	}

	c.grant = grant
	status = p.status(c, p.whatEnds(c))
	status.FencingToken, status.AcquiredAt = token, &metav1.MicroTime{Time: now}
	status.ExpiresAt, status.LeaseExpiresAt = p.expiry(c, now)
	if parent != nil {
		status.Reentered = &grant
	}
	return status, served
}

// takeEntry asks the store for c's place, and returns its token.
func (p *pass) takeEntry(c *claim) (int64, turn) {
	e := p.entryOf(c.grant, c)
	if lease, kept := p.store.Lease(e.ID); kept && !lease.Lost && e.watching() {
		return 0, p.block(c, e.blocked)
	}
	floor, err := p.floor()
	if !p.ok(err) {
		return 0, halted
	}
	result, asked := p.offers[e]
	if !asked {
		result, err = p.acquire(e, floor)
	}
	switch {
	case errors.Is(err, backends.ErrUnsupported):
		return 0, p.reject(c, err)
	case errors.Is(err, errBehindOwn):
		p.ok(err)
		return 0, halted
	case err != nil:
		return 0, p.storeFailed(c, err)
	case !result.Granted():
		outsider := p.outsider(result)
		e.blocked = verdict{v1alpha1.Waiting, v1alpha1.ReasonHeldElsewhere, outsider, "queued in the store behind " + outsider + ", which is outside this cluster's queue"}
		p.watchEntry(e)
		return 0, p.block(c, e.blocked)
	}
	if !p.ok(p.cover(result.Token)) {
		return 0, halted
	}
	return result.Token, served
}

// storeFailed halts c's turn on a call that the store's checks did not foresee.
func (p *pass) storeFailed(c *claim, err error) turn {
	p.ok(err)
	if c.shown.reason == v1alpha1.ReasonBackendUnavailable && c.stamps.latest == p.epoch {
		return p.block(c, c.shown) // the text of an error can differ each time
	}
	return p.block(c, waiting(v1alpha1.ReasonBackendUnavailable, p.unavailable(err)))
}

// reject ends a claim that its store cannot keep.
func (p *pass) reject(c *claim, cause error) turn {
	return p.turnAway(c, p.status(c, failed(v1alpha1.ReasonRejected, v1alpha1.Plain(cause.Error(), 600))))
}

// turnAway ends an admitted claim without a grant.
func (p *pass) turnAway(c *claim, status v1alpha1.DistributedLockStatus) turn {
	if p.write(c, status) {
		return reshuffled
	}
	return halted
}
