package keys

import (
	"time"

	"github.com/dlock-io/dlock/api/v1alpha1"
)

// claim is a DistributedLock, and what this term has learnt of it. A key can
// have many thousands, so whatever each pass asks of all of them is a field.
type claim struct {
	// DistributedLock is the latest known state, from the watch or from the
	// reply to a write. It is shared, so it is never changed.
	*v1alpha1.DistributedLock
	version int64
	phase   v1alpha1.Phase
	place   v1alpha1.Place
	stamps  stamps
	shown   verdict // what the status says

	deleted bool
	missed  bool // a list found it deleted, so its last state is unknown
	// overtaken says that a write found a newer version. No more are tried until the watch shows it.
	overtaken bool
	// granting says that a grant was sent and may yet land. The claim counts as a
	// holder until a newer version is known.
	granting bool
	grant    v1alpha1.Grant

	firstSeen time.Time
	queuedAt  time.Time
	renewedAt time.Time // zero if no renewal was seen
	timeout   time.Time // zero if it waits for ever
	pod       *pod      // nil if it names none

	// The claim is judged again when it is dirty or its alarm is due.
	dirty bool
	alarm alarm
	// ruling is what the claim's own state calls for. It is zero for a waiter
	// whose fate is up to the queue.
	ruling    verdict
	chore     chore
	unsettled bool // it has a once record that may need clearing or marking
	refreshAt time.Time

	// These are a pass's conclusions.
	admitted bool
	want     verdict
	behind   *claim
	queued   verdict // the verdict for waiting behind that claim
}

func newClaim(seen sighting) *claim {
	object := seen.New
	c := &claim{
		DistributedLock: object, version: -1, place: object.Place(), stamps: newStamps(seen),
		firstSeen: seen.at, queuedAt: seen.at, pod: newPod(object), unsettled: object.Spec.Once != nil,
	}
	// A creation time has whole seconds, so it serves only for a claim seen late.
	if created := object.CreationTimestamp.Add(time.Second); seen.at.Sub(created) > time.Second {
		c.queuedAt = created
	}
	return c
}

// see takes in what the watch shows, which may be older than a write's reply.
func (c *claim) see(seen sighting) {
	if seen.New.Annotations[v1alpha1.AnnotationRenewedAt] != c.Annotations[v1alpha1.AnnotationRenewedAt] && seen.New.Version() > c.version {
		c.renewedAt = seen.at
	}
	c.update(seen.New)
	if seen.Deleted {
		c.deleted, c.missed, c.granting, c.dirty = true, seen.Listed, false, true
	}
}

func (c *claim) update(object *v1alpha1.DistributedLock) {
	version := object.Version()
	if version < c.version {
		return
	}
	c.DistributedLock = object // the watch's copy replaces an equal reply, which saves memory
	if version == c.version {
		return
	}
	c.version, c.phase, c.grant = version, object.Phase(), object.Grant()
	c.overtaken, c.granting, c.dirty = false, false, true
	if c.ruling.phase.Final() { // it was on an older version, such as one before a renewal
		c.ruling = verdict{}
	}
	c.place.Priority, c.shown = object.Spec.Priority, verdict{}
	c.stamps.latest = stampOf(object)
	if status := &object.Status; object.OwnsStatus() {
		c.place.Arrival = status.Arrival
		c.shown = verdict{status.Phase, status.Reason, status.BlockedBy, object.Message()}
		if status.QueuedAt != nil {
			c.queuedAt = status.QueuedAt.Time
		}
	}
	c.timeout = time.Time{}
	if object.Spec.WaitTimeout != nil {
		c.timeout = c.queuedAt.Add(object.Spec.WaitTimeout.Duration)
	}
}

// holds reports whether the claim keeps others out.
func (c *claim) holds() bool {
	if c.deleted {
		// Stripping the finalizer is a forced break, and that deletes a gated pod first.
		return c.phase.Holding() && !c.missed && c.mustDeletePod()
	}
	return c.phase.Holding() || c.granting
}

// waits reports whether some leader could still grant the claim.
func (c *claim) waits() bool { return c.phase == v1alpha1.Waiting && !c.deleted }

// competes reports whether the claim has a place in the queue.
func (c *claim) competes() bool { return c.waits() && c.ruling.phase == "" && !c.granting }

// ended reports whether the claim is over.
func (c *claim) ended() bool { return c.deleted || c.phase.Final() }

// acquiredAt is when the claim was granted. The claim must have been.
func (c *claim) acquiredAt() time.Time {
	if c.Status.AcquiredAt == nil {
		return c.firstSeen
	}
	return c.Status.AcquiredAt.Time
}
