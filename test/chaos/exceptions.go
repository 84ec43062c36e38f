package main

import (
	"slices"
	"time"
)

// exception is a case in which the guarantees allow two holders.
type exception string

const (
	dataLost     exception = "the store lost its data"
	leaseRanOut  exception = "the lease ran out while the operator could not stop the holder"
	clientFrozen exception = "the client was frozen past its deadline"
)

// overload is the cause of a stall that was measured, but not injected.
const overload = "machine overload"

// excuse is an exception, and the fault that brought it about.
type excuse struct {
	Exception exception
	Cause     string
}

// excuseFor says why stale may have lost its lock by a time, if there is a
// reason. Only a frozen client is excused if no direct client is involved.
func (h *history) excuseFor(stale hold, by time.Duration, outsider bool) (excuse, bool) {
	// The lock told the truth, but the last write came long after it was asked.
	if stall := (span{stale.Checked, stale.End}); stale.Way != byPod && stale.Checked < stale.Deadline && stale.Deadline <= by {
		freeze := freezesClaims
		if stale.Way == direct {
			freeze = freezesDirect
		}
		return excuse{clientFrozen, h.causeOf(freeze, stale.Backend, stall)}, true
	}
	if !outsider {
		return excuse{}, false
	}
	// A client at work stops itself before its lease ends, and so within a lease of any loss.
	watchful := stale.Way != byPod && stale.Start < by
	lastLease := span{max(by-h.Lease, stale.Asked), by}
	exposed := span{stale.Asked, by}
	if watchful {
		exposed = lastLease
	}
	if loss, found := h.faultIn(losesData, stale.Backend, exposed); found {
		return excuse{dataLost, loss.Kind}, true
	}
	if stale.Way != direct && !watchful && stale.promisedUntil(by) <= by {
		if i := slices.IndexFunc(h.Outages, lastLease.meets); i >= 0 {
			return excuse{leaseRanOut, h.causeOf(stopsOperator, "", h.Outages[i])}, true
		}
	}
	return excuse{}, false
}

// restsOnClock reports whether later may have a token below earlier's: that one
// ran ahead of the clock, and the store then forgot it.
func (h *history) restsOnClock(earlier, later hold) bool {
	loss, found := h.faultIn(losesData, later.Backend, span{earlier.Asked, later.Start})
	return found && (earlier.Way == direct || later.Way == direct) &&
		earlier.Token > h.clock(earlier.Start) && later.Token >= h.clock(loss.Start)
}

// faultIn returns the last such fault: an earlier one may have passed while a holder still waited.
func (h *history) faultIn(e effect, backend string, during span) (fault, bool) {
	for _, f := range slices.Backward(h.Faults) {
		if f.Effect == e && f.Backend == backend && f.meets(during) {
			return f, true
		}
	}
	return fault{}, false
}

func (h *history) causeOf(e effect, backend string, stall span) string {
	if f, found := h.faultIn(e, backend, stall); found {
		return f.Kind
	}
	return overload
}
