package keys

import (
	"context"
	"fmt"
	"time"

	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

// chore is a write that no grant waits for.
type chore int

const (
	noChore chore = iota
	rewriteStatus
	addFinalizer
	removeFinalizer
	deleteClaim
)

const (
	// choresPerPass is few, since a release that arrives meanwhile waits for them.
	choresPerPass = 4
	// clientRecordLasts is how long the claim of a client that died stays as a record.
	clientRecordLasts = time.Hour
)

// choreOf is what a claim needs even if its verdict stands.
func (p *pass) choreOf(c *claim) chore {
	if c.phase.Final() {
		return finalChore(c)
	}
	switch {
	case c.shown.phase == "":
	case c.Status.ObservedGeneration != c.Generation || !equality.Semantic.DeepEqual(c.Status.Pod, c.pod.status()):
		return rewriteStatus
	case c.waits() && c.stamps.latest != p.epoch: // now, rather than when a grant needs it
		return rewriteStatus
	case c.phase.Holding() && p.expiryIsStale(c):
		return rewriteStatus
	case c.waits() && c.pod.status() != nil && !c.Finalized() && !c.ruling.phase.Final():
		return addFinalizer
	}
	return noChore
}

func finalChore(c *claim) chore {
	switch {
	case c.unsettled && c.DeletionTimestamp == nil:
		return noChore
	case c.Finalized():
		return removeFinalizer
	case c.DeletionTimestamp != nil:
		return noChore
	case c.madeForPod() && c.pod != nil && c.pod.gone:
		return deleteClaim
	case c.Renews() && c.Status.ReleasedAt != nil:
		end := c.Status.ReleasedAt.Add(clientRecordLasts)
		if !time.Now().Before(end) {
			return deleteClaim
		}
		c.alarm.at(end)
	}
	return noChore
}

// doChores does a few of the writes that are due, those that end a claim first.
func (p *pass) doChores() {
	var endings, others []*claim
	for _, c := range p.claims {
		switch {
		case c.deleted || c.overtaken || c.granting || c.dirty && !c.waits():
		case c.phase.Holding() && c.want.phase != c.phase: // endHolds has more to do than write
		case c.waits() && c.want.phase.Final():
			if len(endings) <= choresPerPass {
				endings = append(endings, c)
			}
		case len(others) <= choresPerPass && !c.dirty && (c.chore != noChore || c.want != c.shown):
			others = append(others, c)
		}
	}
	due := append(endings, others...)
	inParallel(due[:min(len(due), choresPerPass)], p.doChore)
	if len(due) > choresPerPass && p.err == nil {
		p.again()
	}
}

func (p *pass) doChore(c *claim) {
	chore := c.chore
	if c.want != c.shown {
		chore = rewriteStatus
	}
	done := false
	switch chore {
	case noChore:
	case rewriteStatus:
		done = p.write(c, p.status(c, c.want))
	case addFinalizer, removeFinalizer:
		done = p.setFinalizer(c, chore == addFinalizer)
	case deleteClaim:
		err := p.api(func(ctx context.Context) error {
			return p.Client.Delete(ctx, c.DeepCopy(), client.Preconditions{UID: &c.UID})
		})
		done = client.IgnoreNotFound(err) == nil || apierrors.IsConflict(err) || p.ok(fmt.Errorf("deleting claim %s: %w", c.Name, err))
	}
	if done {
		c.chore = noChore
	}
}
