package keys

import (
	"cmp"
	"fmt"
	"time"

	"github.com/dlock-io/dlock/api/v1alpha1"
)

// judge rules on each claim that may have changed, by its own state alone. A
// claim that cannot be judged stays dirty, and is neither granted nor ended.
func (p *pass) judge() {
	now := time.Now()
	for _, c := range p.claims {
		// A re-entry shares the fate of other claims, which do not mark it.
		if c.dirty || c.alarm.due(now) || c.reentered() {
			c.alarm = alarm{}
			c.dirty = !p.ok(p.judgeOne(c))
		}
		p.next.at(c.alarm.Time)
	}
}

func (p *pass) judgeOne(c *claim) (err error) {
	if c.deleted {
		return nil
	}
	if c.phase.Holding() {
		p.keepEntry(c)
	}
	if err := p.findPod(c); err != nil {
		return err
	}
	switch {
	case c.phase.Holding():
		c.ruling, err = p.judgeHolder(c)
		c.ruling = cmp.Or(c.ruling, c.shown)
	case c.phase.Final():
		c.ruling = c.shown
	default:
		c.ruling = p.judgeWaiter(c)
	}
	c.want, c.chore = cmp.Or(c.ruling, c.shown), p.choreOf(c)
	return err
}

func (p *pass) judgeWaiter(c *claim) verdict {
	broken, _ := p.broken(c)
	switch {
	case c.DeletionTimestamp != nil:
		return failed(v1alpha1.ReasonDeleted, "the claim was deleted while it waited")
	case broken != "":
		return failed(v1alpha1.ReasonBroken, broken)
	case c.pod.over():
		return failed(v1alpha1.ReasonPodEnded, fmt.Sprintf("pod %s ended while the claim waited", c.PodName()))
	case c.Renews() && p.expired(c):
		return failed(v1alpha1.ReasonExpired, fmt.Sprintf("its client did not renew it for %s while it waited", c.Spec.TTL.Duration))
	case c.pod != nil && c.pod.uid == "":
		return waiting(v1alpha1.ReasonPodNotFound, fmt.Sprintf("there is no pod %s in this namespace; until there is, the claim blocks nobody", c.PodName()))
	case p.spec == nil:
		return verdict{}
	}
	return p.backendRefusal(c)
}

// backendRefusal is the verdict on a waiter that its backend's spec does not let in.
func (p *pass) backendRefusal(c *claim) verdict {
	switch closed, err := p.closedTo(c); {
	case err != nil:
		return waiting(v1alpha1.ReasonBackendUnavailable, p.unavailable(fmt.Errorf("namespaceSelector: %w", err)))
	case closed:
		return waiting(v1alpha1.ReasonBackendUnavailable, fmt.Sprintf("backend %s is closed to this namespace; ask an admin to widen its namespaceSelector", p.backend))
	case p.spec.Spec.Redis != nil && p.spec.Spec.Redis.Topology == v1alpha1.RedisRedlock && c.Spec.Limit() != 1:
		return failed(v1alpha1.ReasonRejected, fmt.Sprintf("backend %s is a Redlock, which takes exclusive claims only: a majority cannot bound several holders", p.backend))
	}
	return verdict{}
}

func (p *pass) judgeHolder(c *claim) (verdict, error) {
	end, err := p.naturalEnd(c)
	if err != nil {
		return verdict{}, err
	}
	broken, forced := p.broken(c)
	stop := verdict{}
	if end.phase == "" || c.phase == v1alpha1.Stopping {
		stop = p.reasonToStop(c, broken)
	}
	switch {
	case end.phase != "" && (stop.phase == "" || stop.reason == v1alpha1.ReasonPodVanished):
		return end, nil
	case end.phase != "":
		if stop.reason != v1alpha1.ReasonExpired {
			end.phase = v1alpha1.Failed
		}
		end.reason, end.message = stop.reason, stop.message+"; "+end.message
		return end, nil
	case forced || broken != "" && c.PersonsHold():
		return failed(v1alpha1.ReasonBroken, broken), nil
	case stop.phase != "":
		stop.message += "; " + p.whatEnds(c).message
		if refused := c.pod.whyNotDeleted(); refused != "" {
			stop.message += refused + ", so once it has stopped, run dlock break --force"
		} else if !c.Gated() && !c.Renews() && !c.PersonsHold() && stop.reason != v1alpha1.ReasonPodVanished {
			stop.message += "; dlock cannot stop this holder, so once it has stopped, delete the claim or run dlock break --force"
		}
		return stop, nil
	}
	return p.whatEnds(c), nil
}

// naturalEnd is the verdict on a holder that is known, or taken, to have stopped.
func (p *pass) naturalEnd(c *claim) (verdict, error) {
	if c.pod != nil {
		if end, err := p.podEnd(c); end.phase != "" || err != nil {
			return end, err
		}
	}
	switch {
	case c.Gated():
	case c.DeletionTimestamp != nil && !p.collected(c):
		return released(v1alpha1.ReasonDeleted, "the claim was deleted"), nil
	case p.expired(c):
		return released(v1alpha1.ReasonExpired, fmt.Sprintf("its ttl of %s ran out", c.Spec.TTL.Duration)), nil
	}
	return verdict{}, nil
}

// collected reports whether Kubernetes may have deleted a pod's claim along with
// its owner or its namespace. That is nobody's word that the pod has stopped.
func (p *pass) collected(c *claim) bool {
	namespace := p.View.Namespaces.Get("", c.Namespace)
	return len(c.OwnerReferences) > 0 && c.pod.leaving() || c.pod != nil && namespace != nil && namespace.DeletionTimestamp != nil
}

// reasonToStop is the verdict on a holder that must end. Once given, it stands.
func (p *pass) reasonToStop(c *claim, broken string) verdict {
	var given v1alpha1.Reason
	if c.phase == v1alpha1.Stopping && c.shown.reason != v1alpha1.ReasonPodVanished {
		given = c.shown.reason
	}
	is := func(reason v1alpha1.Reason, now bool) bool { return given == reason || given == "" && now }
	switch loss := p.entries[c.grant.UID].loss; {
	case is(v1alpha1.ReasonBroken, broken != ""):
		return stopping(v1alpha1.ReasonBroken, cmp.Or(broken, "the claim was broken"))
	case is(v1alpha1.ReasonLost, loss != ""):
		return stopping(v1alpha1.ReasonLost, cmp.Or(loss, "the store's lock was lost"))
	case c.pod != nil && is(v1alpha1.ReasonPodVanished, c.pod.gone):
		return stopping(v1alpha1.ReasonPodVanished, fmt.Sprintf("pod %s vanished with no sign that it stopped", c.PodName()))
	case is(v1alpha1.ReasonExpired, c.Gated() && p.expired(c)):
		return stopping(v1alpha1.ReasonExpired, fmt.Sprintf("its max-hold of %s has passed", c.Spec.TTL.Or(0)))
	case is(v1alpha1.ReasonPodStuck, p.stuck(c)):
		return stopping(v1alpha1.ReasonPodStuck, "its pod could not start, and another claim wants the key")
	}
	return verdict{}
}

// whatEnds is the verdict on a holder that may go on.
func (p *pass) whatEnds(c *claim) verdict {
	switch {
	case c.pod != nil:
		return p.untilPodEnds(c)
	case c.Renews():
		return held(v1alpha1.ReasonUntilExpiry, fmt.Sprintf("held until its client releases it, or has not renewed it for %s", c.Spec.TTL.Duration))
	case c.Spec.TTL != nil:
		return held(v1alpha1.ReasonUntilExpiry, fmt.Sprintf("held until the claim is deleted or its ttl of %s runs out", c.Spec.TTL.Duration))
	}
	return held(v1alpha1.ReasonUntilDeleted, "held until the claim is deleted")
}

// broken says who broke the claim, or a claim that it re-entered, and why.
func (p *pass) broken(c *claim) (message string, forced bool) {
	if c.phase.Holding() && c.pod != nil && !c.Finalized() {
		return "its finalizer was removed, which is a forced break", true
	}
	for _, link := range p.chain(c) {
		if reason := link.BreakReason(); reason != "" && !forced {
			by := cmp.Or(link.Annotations[v1alpha1.AnnotationBrokenBy], "an unknown user")
			message = fmt.Sprintf("broken by %s: %s", v1alpha1.Plain(by, 200), v1alpha1.Plain(reason, 400))
			forced = link.Annotations[v1alpha1.AnnotationBreakForce] != ""
		}
	}
	return message, forced
}
