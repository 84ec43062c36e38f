package sim

import (
	"fmt"
	"math"
	"slices"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/types"

	"github.com/dlock-io/dlock/api/v1alpha1"
	"github.com/dlock-io/dlock/backends"
)

// holders is a set of places on one key, with the limit of each.
type holders map[types.UID]int32

func (h holders) add(c *claim) { h[c.Grant().UID] = c.Grant().Limit }

func (h holders) conflict() bool {
	for _, limit := range h {
		if limit != 0 && len(h) > int(limit) {
			return true
		}
	}
	return false
}

func (w *world) holdersOf(key string) holders {
	h := holders{}
	for _, s := range w.stories {
		if s.holds() && s.now().Spec.Key == key {
			h.add(s.now())
		}
	}
	return h
}

// checkState runs after every step.
func (w *world) checkState() {
	for _, s := range w.stories {
		if s.holds() && w.store != nil && !s.outlivedData {
			w.checkEntry(s)
		}
		switch {
		case !w.usesLock(s):
		case !s.holds():
			w.fail("no early hand-off", "the pod of %s still runs", describe(s))
		case w.onlyStoreFails && w.leaseOf(s.now()).IsZero():
			w.fail("pods stop inside the lease", "the pod of %s still runs", describe(s))
		}
	}
}

// leaseOf returns when a claim's entry expires, or zero if it does not hold in the store.
func (w *world) leaseOf(c *claim) time.Time {
	name, _ := w.storeConfig.Prefix.Name(backends.Key{Space: namespace, Name: c.Spec.Key})
	if queue, place, holds := w.store.find(name, string(c.Grant().UID)); holds {
		return queue[place].expires
	}
	return time.Time{}
}

// usesLock reports whether a claim's gated pod truly runs, and nobody has said that it no longer needs the lock.
func (w *world) usesLock(s *story) bool {
	return s.pod != nil && s.pod.running && !s.pod.reached && s.grantedAt != 0 && !s.forced
}

// checkEntry requires that the store keeps outsiders away for as long as a holder's status says.
func (w *world) checkEntry(s *story) {
	c := s.now()
	if c.Status.ExpiresAt == nil {
		w.fail("status is true", "%s holds on a store, with no expiry", c.Name)
		return
	}
	promised := c.Status.ExpiresAt.Time
	if lease := c.Status.LeaseExpiresAt; lease != nil && lease.After(promised) {
		promised = lease.Time
	}
	if !promised.After(time.Now()) || slices.ContainsFunc(w.stories, func(root *story) bool { return root.outlivedData && root.now().Grant().UID == c.Grant().UID }) {
		return
	}
	if lease := w.leaseOf(c); lease.IsZero() {
		w.fail("the store backs each holder", "%s does not hold in the store", describe(s))
	} else if lease.Before(promised) {
		w.fail("status is true", "%s promises %s more than its lease", c.Name, promised.Sub(lease))
	}
}

// checkChange runs at each new version of a claim.
func (w *world) checkChange(s *story, before, c *claim) {
	from, to := before.Phase(), c.Phase()
	if from.Final() && to != from || from.Holding() && to == v1alpha1.Waiting || from == v1alpha1.Stopping && to == v1alpha1.Held ||
		from == v1alpha1.Waiting && (to == v1alpha1.Stopping || to == v1alpha1.Released) {
		w.fail("status is true", "%s went from %s to %s", c.Name, from, to)
	}
	if status := c.Status; status.Phase != "" && (status.Reason == "" || c.Message() == "" || (status.Holder != "") != to.Holding() ||
		meta.IsStatusConditionTrue(status.Conditions, v1alpha1.ConditionAcquired) != (to == v1alpha1.Held)) {
		w.fail("status is true", "the status of %s contradicts itself: %+v", c.Name, status)
	}
	if from != v1alpha1.Waiting && c.Status.FencingToken != before.Status.FencingToken {
		w.fail("tokens rise", "the token of %s changed", c.Name)
	}
	switch {
	case from == v1alpha1.Waiting && to == v1alpha1.Held:
		w.checkGrant(s)
	case from != to:
		w.checkEnd(s, before)
	}
}

func (w *world) checkGrant(s *story) {
	c := s.now()
	if h := w.holdersOf(c.Spec.Key); h.conflict() {
		w.fail("exclusion", "key %s is held by %v", c.Spec.Key, h)
	}
	users := holders{}
	for _, other := range w.stories {
		if other == s || other.now().Spec.Key == c.Spec.Key && w.usesLock(other) {
			users.add(other.now())
		}
	}
	if users.conflict() {
		w.fail("exclusion of running pods", "key %s is in use by %v", c.Spec.Key, users)
	}
	if c.PodName() != "" && (!c.Finalized() || c.Status.Pod == nil) {
		w.fail("no early hand-off", "%s holds with no finalizer, or no pinned pod", c.Name)
	}
	for _, earlier := range w.stories {
		if earlier.grantedAt != 0 && earlier.now().Spec.Key == c.Spec.Key {
			w.checkToken(earlier, s)
			w.checkOnce(earlier, s)
		}
	}
	if c.Spec.Reenters == "" {
		w.checkOrder(s)
	} else {
		w.checkReentry(s)
	}
	s.grantedAt = c.Version()
}

// checkToken allows one disorder: of two claims that were asked for before
// either was granted, and that can share, either may have the higher token.
func (w *world) checkToken(earlier, s *story) {
	first, c := earlier.now(), s.now()
	token, old := c.Status.FencingToken, first.Status.FencingToken
	both := holders{}
	both.add(first)
	both.add(c)
	switch {
	case token <= 0 || token >= 1<<53:
		w.fail("tokens rise", "%s has the token %d", c.Name, token)
	case len(both) == 1 && token != old:
		w.fail("tokens rise", "%s and %s share a grant, but not its token", first.Name, c.Name)
	case len(both) == 1:
	case token == old:
		w.fail("tokens differ", "%s and %s have the same token", first.Name, c.Name)
	case token < old && (both.conflict() || c.Spec.Reenters == "" && first.Spec.Reenters == "" && earlier.grantedAt < s.versions[0].Version()):
		w.fail("tokens rise", "%s has %d, after %s had %d", c.Name, token, first.Name, old)
	}
}

func (w *world) checkOnce(earlier, s *story) {
	first, c := earlier.now(), s.now()
	if first.Spec.Once == nil || c.Spec.Once == nil || first.Spec.Once.ID != c.Spec.Once.ID || earlier.outlivedData {
		return
	}
	mayRetry := first.Annotations[v1alpha1.AnnotationRetry] != ""
	if first.Status.Pod != nil {
		p := w.pods[first.Status.Pod.UID]
		mayRetry = mayRetry || !p.running && p.outcome != v1alpha1.OutcomeSucceeded
	}
	if !mayRetry || earlier.holds() {
		w.fail("once", "%s was granted after %s", c.Name, describe(earlier))
	}
}

func (w *world) checkReentry(s *story) {
	c := s.now()
	isParent := func(other *story) bool {
		return other.now().Name == c.Spec.Reenters && other.grantedAt != 0 && other.now().Grant() == c.Grant()
	}
	isSibling := func(other *story) bool {
		return other != s && other.holds() && other.now().Spec.Reenters == c.Spec.Reenters && other.now().Grant() == c.Grant()
	}
	if !slices.ContainsFunc(w.stories, isParent) || slices.ContainsFunc(w.stories, isSibling) {
		w.fail("re-entry", "%s is not alone inside the grant of %s", c.Name, c.Spec.Reenters)
	}
}

// checkOrder requires that a grant leaves room for every waiter that was ahead
// of it ever since the view on which it was decided.
func (w *world) checkOrder(s *story) {
	c := s.now()
	h := w.holdersOf(c.Spec.Key)
	for _, other := range w.stories {
		if other != s && other.now().Spec.Key == c.Spec.Key && w.wasAhead(other, s) {
			if h.add(other.now()); h.conflict() {
				w.fail("order", "%s was granted before %s", c.Name, describe(other))
			}
		}
	}
}

func (w *world) wasAhead(other, s *story) bool {
	c, waiter := s.now(), other.now()
	known := slices.IndexFunc(append(slices.Clone(other.versions), nil), func(v *claim) bool { return v == nil || v.Version() > int64(w.writerKnew) }) - 1
	if known < 0 || waiter.Namespace == guests || other.deleted || other.broken || waiter.Phase() != v1alpha1.Waiting || waiter.DeletionTimestamp != nil || waiter.Spec.Reenters != "" {
		return false
	}
	if waiter.Renews() {
		renewed, _ := time.Parse(time.RFC3339Nano, other.versions[known].Annotations[v1alpha1.AnnotationRenewedAt])
		if time.Since(renewed) >= waiter.Spec.TTL.Duration {
			return false
		}
	}
	if waiter.PodName() != "" {
		uid := types.UID(waiter.Annotations[v1alpha1.AnnotationPodUID])
		if pinned := other.versions[known].Status.Pod; pinned != nil {
			uid = pinned.UID
		}
		if p := w.pods[uid]; p == nil || !p.lives() {
			return false
		}
	}
	priority := int32(math.MaxInt32)
	for _, v := range other.versions[known:] {
		priority = min(priority, v.Spec.Priority)
	}
	// Within a second, a claim that is edited before any leader has seen it arrives with that edit.
	arrival := other.versions[0].Version()
	for _, v := range other.versions {
		if v.Status.Phase == "" && waiter.CreationTimestamp.Equal(&c.CreationTimestamp) {
			arrival = v.Version()
		}
	}
	return priority > c.Spec.Priority || priority == c.Spec.Priority && arrival < s.versions[0].Version()
}

// checkEnd requires that the reason for stopping or ending a claim is true.
func (w *world) checkEnd(s *story, before *claim) {
	c, now := s.now(), time.Now()
	var p *pod
	if c.Status.Pod != nil {
		p = w.pods[c.Status.Pod.UID]
	}
	justified := false
	switch c.Status.Reason {
	case v1alpha1.ReasonPodEnded, v1alpha1.ReasonNodeGivenUp:
		if justified = !p.lives() || c.Status.Reason == v1alpha1.ReasonNodeGivenUp; s.grantedAt != 0 && p.running {
			w.fail("no early hand-off", "the pod of %s still runs", describe(s))
		}
	case v1alpha1.ReasonPodVanished:
		justified = p.stored() == nil
	case v1alpha1.ReasonReleasePoint:
		justified = p.reached
	case v1alpha1.ReasonDeleted:
		justified = c.DeletionTimestamp != nil
	case v1alpha1.ReasonExpired:
		start := s.createdAt
		if c.Status.AcquiredAt != nil {
			start = c.Status.AcquiredAt.Time
		}
		justified = now.Sub(start) >= c.Spec.TTL.Duration && now.Sub(s.renewedAt) >= c.Spec.TTL.Duration &&
			(before.Status.ExpiresAt == nil || !before.Status.ExpiresAt.After(now))
	case v1alpha1.ReasonTimedOut:
		justified = now.Sub(s.createdAt) >= c.Spec.WaitTimeout.Duration-time.Millisecond
	case v1alpha1.ReasonBroken:
		justified = slices.ContainsFunc(w.stories, func(link *story) bool { return (link.broken || link.forced) && link.now().Grant().UID == c.Grant().UID })
	case v1alpha1.ReasonLost:
		justified = w.storeServer.troubled
	case v1alpha1.ReasonRejected:
		justified = c.Spec.Reenters != ""
	case v1alpha1.ReasonDuplicate:
		justified = slices.ContainsFunc(w.stories, func(first *story) bool {
			f := first.now()
			succeeded := f.Status.Pod != nil && w.pods[f.Status.Pod.UID].outcome == v1alpha1.OutcomeSucceeded
			return first != s && f.Spec.Key == c.Spec.Key && f.Spec.Once != nil && (c.Status.FirstRun == "" || succeeded)
		})
	}
	if !justified {
		w.fail("each end has its cause", "%s: %s", describe(s), c.Message())
	}
}

// checkEviction runs when an operator deletes a pod.
func (w *world) checkEviction(p *pod) {
	mustStop := func(s *story) bool {
		return s.forced || slices.ContainsFunc(s.versions, func(c *claim) bool { return c.Phase() == v1alpha1.Stopping })
	}
	givenUp := len(p.claims) > 0 && p.node != nil && p.node.hung && !p.running
	if !givenUp && !slices.ContainsFunc(p.claims, mustStop) {
		w.fail("only a gated pod that must stop is deleted", "%s was deleted", p.object.UID)
	}
}

func describe(s *story) string {
	c := s.now()
	var text strings.Builder
	fmt.Fprintf(&text, "%s[key %s, limit %d, priority %d]", c.UID, c.Spec.Key, c.Spec.Limit(), c.Spec.Priority)
	add := func(shown bool, format string, args ...any) {
		if shown {
			fmt.Fprintf(&text, " "+format, args...)
		}
	}
	add(c.Status.Phase != "", "%s/%s epoch=%d", c.Status.Phase, c.Status.Reason, c.Status.Epoch)
	add(c.Status.FencingToken != 0, "token=%d", c.Status.FencingToken)
	add(c.Status.BlockedBy != "", "behind=%s", c.Status.BlockedBy)
	if expires := c.Status.ExpiresAt; expires != nil {
		add(true, "expires=%d", expires.Minute()*60+expires.Second())
	}
	add(c.Status.Pod != nil, "pod=%v", c.Status.Pod)
	add(c.Spec.Reenters != "", "reenters=%s", c.Spec.Reenters)
	add(c.Spec.TTL != nil, "ttl=%s", c.Spec.TTL.Or(0))
	add(c.Spec.WaitTimeout != nil, "waitTimeout=%s", c.Spec.WaitTimeout.Or(0))
	add(c.Spec.Once != nil, "once")
	add(c.Annotations[v1alpha1.AnnotationRetry] != "", "retry")
	add(c.Finalized(), "finalizer")
	add(s.broken, "broken")
	add(s.forced, "forced")
	add(c.DeletionTimestamp != nil, "deleting")
	add(s.deleted, "DELETED")
	return text.String()
}
