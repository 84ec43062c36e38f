package sim

import (
	"cmp"
	"context"
	"fmt"
	"path"
	"slices"
	"time"

	"github.com/dlock-io/dlock/api/v1alpha1"
)

const (
	// recovery is how long the world may stand still once the faults have
	// stopped. The engine's periodic sweep, which could hide a lost wake-up, takes longer.
	recovery = 4 * time.Minute
	// promptly leaves room for the engine's longest pause between two tries.
	promptly = 3 * time.Second
)

// disturb says that a fault will last for d more.
func (w *world) disturb(d time.Duration) {
	if until := time.Now().Add(d); until.After(w.calmAt) {
		w.calmAt = until
	}
}

func (w *world) awaitEnd(pause time.Duration) {
	w.checkPromptness()
	switch left := w.leftover(); {
	case left == "":
		w.over = true
	case time.Since(w.active) > recovery:
		w.fail("all are served and nothing is left", "%s", left)
	default:
		w.after(pause, func() { w.awaitEnd(min(2*pause, 2*time.Second)) })
	}
}

// leftover names something that keeps the schedule from being over.
func (w *world) leftover() string {
	for _, s := range w.stories {
		switch c := s.now(); {
		case s.deleted:
		case !c.Phase().Final():
			return fmt.Sprintf("%s is %s: %s", c.Name, c.Phase(), c.Message())
		case c.Finalized():
			return c.Name + " has its finalizer"
		case c.Gated():
			return c.Name + " is a pod's claim"
		}
	}
	for _, o := range w.podTable.listAt(len(w.podTable.log)) {
		if len(o.Spec.SchedulingGates) > 0 {
			return o.Name + " has its gate"
		}
	}
	if w.inFlight > 0 {
		return "a call is in flight"
	}
	if w.store == nil {
		return ""
	}
	for _, o := range w.operators {
		if store := o.engine.Stores.Get(backendName); store != nil && len(store.Kept()) > 0 {
			return o.name + " keeps an entry"
		}
	}
	entries, _ := w.directDriver().Entries(context.Background(), "cluster/"+backendName+"#1")
	if len(entries) > 0 {
		return "the store has an entry"
	}
	return ""
}

// checkPromptness requires that, with no fault at work, nothing waits for a lease or a timer to put it right.
func (w *world) checkPromptness() {
	before := w.amiss
	w.amiss = map[string]time.Time{}
	for _, s := range w.stories {
		if what := w.overdue(s); what != "" && time.Now().After(w.calmAt) {
			what = s.now().Name + " " + what
			if w.amiss[what] = cmp.Or(before[what], time.Now()); time.Since(w.amiss[what]) > promptly {
				w.fail("locks move on at once", "%s: %s", what, describe(s))
			}
		}
	}
}

func (w *world) overdue(s *story) string {
	c := s.now()
	switch {
	case s.deleted || c.Phase().Final() || c.Status.Reason == v1alpha1.ReasonPodNotFound:
	case c.Status.Phase == "":
		return "has no status"
	case s.holds():
		if c.Status.Pod != nil && w.pods[c.Status.Pod.UID].reportedOver() {
			return "outlives its pod"
		}
	case len(w.holdersOf(c.Spec.Key)) == 0:
		return "waits for a free key"
	case c.Status.Reason != v1alpha1.ReasonQueued:
		return "waits for a cause that has passed"
	case !slices.ContainsFunc(w.stories, func(ahead *story) bool {
		return ahead.now().Name == path.Base(c.Status.BlockedBy) && !ahead.deleted && !ahead.now().Phase().Final()
	}):
		return "waits behind a claim that has ended"
	}
	return ""
}
