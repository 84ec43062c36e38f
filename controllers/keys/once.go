package keys

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/dlock-io/dlock/api/v1alpha1"
	"github.com/dlock-io/dlock/backends"
)

func (p *pass) recordOf(c *claim) backends.Record {
	return backends.Record{Key: p.Key, ID: c.Spec.Once.ID, Claim: string(c.UID)}
}

// recordOnce stores a claim's once id, or ends the claim as a duplicate.
func (p *pass) recordOnce(c *claim) turn {
	if c.Spec.Once == nil {
		return served
	}
	var first backends.Record
	err := p.inStore(func(ctx context.Context) (err error) {
		first, err = p.store.Driver().Record(ctx, p.recordOf(c), c.Spec.Once.Remember.Or(v1alpha1.DefaultRemember))
		return err
	})
	switch {
	case errors.Is(err, backends.ErrUnsupported):
		return p.reject(c, err)
	case err != nil:
		return p.storeFailed(c, err)
	case first.Claim == string(c.UID):
		return served
	}
	message := fmt.Sprintf("the key was already granted for the once id %s", v1alpha1.Plain(strconv.Quote(first.ID), 300))
	if first.Succeeded {
		message += ", and that run succeeded"
	}
	status := p.status(c, failed(v1alpha1.ReasonDuplicate, message))
	if first.Succeeded {
		status.FirstRun = v1alpha1.OutcomeSucceeded
	}
	return p.turnAway(c, status)
}

// settlement is what becomes of an ended claim's once record.
type settlement int

const (
	undecided settlement = iota // its pod may yet succeed or fail
	keepRecord
	clearRecord
	markSucceeded
)

func settlementOf(c *claim) settlement {
	outcome := v1alpha1.Outcome("")
	if c.pod != nil {
		outcome = c.pod.outcome()
	}
	if outcome == "" && c.Status.Pod != nil {
		outcome = c.Status.Pod.Outcome
	}
	switch {
	case c.missed || c.shown.reason == v1alpha1.ReasonDuplicate || c.shown.phase == "" && c.phase.Final():
		return keepRecord
	case c.Status.FencingToken == 0 || c.shown.phase == "" || outcome == v1alpha1.OutcomeFailed ||
		strings.EqualFold(c.Annotations[v1alpha1.AnnotationRetry], "true"):
		return clearRecord
	case outcome == v1alpha1.OutcomeSucceeded:
		return markSucceeded
	case c.pod != nil && !c.pod.over() && !c.deleted && c.DeletionTimestamp == nil:
		return undecided
	}
	return keepRecord
}

// settleRecords clears or marks the records of claims that have ended. It
// reports false if one is left over, since the next claim may have the same id.
func (p *pass) settleRecords() bool {
	due := p.where(func(c *claim) bool { return c.unsettled && c.ended() && settlementOf(c) != undecided })
	inParallel(due, func(c *claim) {
		fate := settlementOf(c)
		if fate == keepRecord || p.spec == nil {
			c.unsettled, c.dirty = false, true
			return
		}
		record := p.recordOf(c)
		record.Succeeded = fate == markSucceeded
		err := p.inStore(func(ctx context.Context) error { return p.store.Driver().Settle(ctx, record) })
		if err == nil || errors.Is(err, backends.ErrUnsupported) {
			c.unsettled, c.dirty = false, true
		} else if p.state.Up {
			p.ok(fmt.Errorf("settling a once record: %w", err))
		}
	})
	if slices.ContainsFunc(due, func(c *claim) bool { return c.unsettled }) {
		return p.backendProblem() != "" // which keeps the next claim out, and tells it why
	}
	if slices.ContainsFunc(due, func(c *claim) bool { return !c.deleted }) {
		p.again() // for their finalizers
	}
	return true
}
