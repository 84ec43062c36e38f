package audit

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/dlock-io/dlock/api/v1alpha1"
)

const (
	callTimeout  = 15 * time.Second
	pagesPerList = 20
)

// archive makes the stored history match the ledger, for one leader's term.
// Every write is a compare-and-swap. After one fails, the namespace's pages are
// read into the ledger again, so neither a second leader nor a lost reply can
// drop a hold.
type archive struct {
	client client.Client
	ledger *ledger
	began  time.Time
	late   func(namespace string, hold *v1alpha1.Hold) // told of holds that ended while nobody led

	loaded bool
	pages  map[string][]*page // by namespace
	stale  map[string]bool    // namespaces whose pages must be read again
}

func newArchive(c client.Client, l *ledger, began time.Time, late func(string, *v1alpha1.Hold)) *archive {
	return &archive{client: c, ledger: l, began: began, late: late, pages: map[string][]*page{}, stale: map[string]bool{}}
}

// behind reports whether flush has anything to do.
func (a *archive) behind() bool { return !a.loaded || len(a.ledger.changes()) > 0 }

// flush writes what has changed. A namespace that fails does not keep the
// others from being written, and the next flush tries it again.
func (a *archive) flush(ctx context.Context) error {
	if !a.loaded {
		if err := a.load(ctx, metav1.NamespaceAll); err != nil {
			return fmt.Errorf("reading history: %w", err)
		}
		a.loaded = true
	}
	var failures []error
	for _, namespace := range a.ledger.changes() {
		err := a.sync(ctx, namespace)
		if apierrors.IsConflict(err) || apierrors.IsAlreadyExists(err) || apierrors.IsNotFound(err) {
			err = a.sync(ctx, namespace)
		}
		if err != nil {
			a.ledger.touch(namespace)
			failures = append(failures, fmt.Errorf("writing the history of namespace %s: %w", namespace, err))
		}
	}
	return errors.Join(failures...)
}

// load reads the pages of one namespace, or of all, into the ledger.
func (a *archive) load(ctx context.Context, namespace string) error {
	stored, err := a.list(ctx, namespace)
	if err != nil {
		return err
	}
	delete(a.pages, namespace)
	now := time.Now()
	for _, history := range stored {
		p := &page{name: history.Name, version: history.ResourceVersion}
		for _, hold := range history.Holds {
			p.holds = append(p.holds, &hold)
			if err := a.confirm(ctx, history.Namespace, &hold); err != nil {
				if a.loaded {
					return err
				}
				a.stale[history.Namespace] = true // so that only this namespace waits
				continue
			}
			best := a.ledger.adopt(history.Namespace, &hold, now)
			if !a.loaded && hold.Open() && !best.Open() && (!best.EndObserved() || best.EndedAt.Time.Before(a.began)) {
				a.late(history.Namespace, best)
			}
		}
		a.pages[history.Namespace] = append(a.pages[history.Namespace], p)
		a.ledger.touch(history.Namespace)
	}
	return nil
}

// confirm fails if adopting a stored hold would end it while its claim holds.
// The ledger lacks such a hold only if the watch is behind, as after a pause.
func (a *archive) confirm(ctx context.Context, namespace string, stored *v1alpha1.Hold) error {
	if !stored.Open() || !a.ledger.lacks(namespace, stored.UID) {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	var live v1alpha1.DistributedLock
	if err := a.client.Get(ctx, client.ObjectKey{Namespace: namespace, Name: stored.Claim}, &live); err != nil {
		return client.IgnoreNotFound(err)
	}
	if live.UID == stored.UID && live.Phase().Holding() {
		return fmt.Errorf("the watch has yet to show the grant of claim %s", stored.Claim)
	}
	return nil
}

func (a *archive) list(ctx context.Context, namespace string) ([]v1alpha1.LockHistory, error) {
	var stored []v1alpha1.LockHistory
	for next := ""; ; {
		var list v1alpha1.LockHistoryList
		call, cancel := context.WithTimeout(ctx, callTimeout)
		err := a.client.List(call, &list, client.InNamespace(namespace), client.Limit(pagesPerList), client.Continue(next))
		cancel()
		if stored, next = append(stored, list.Items...), list.Continue; err != nil || next == "" {
			return stored, err
		}
	}
}

func (a *archive) sync(ctx context.Context, namespace string) error {
	if a.stale[namespace] {
		if err := a.load(ctx, namespace); err != nil {
			return err
		}
	}
	a.stale[namespace] = true
	pages := layOut(a.pages[namespace], a.ledger.snapshot(namespace))
	delete(a.pages, namespace)
	for _, p := range pages {
		err := a.write(ctx, namespace, p)
		if apierrors.HasStatusCause(err, corev1.NamespaceTerminatingCause) || namespaceGone(err) {
			a.ledger.forget(namespace)
			return nil
		}
		if err != nil {
			return err
		}
	}
	if pages = slices.DeleteFunc(pages, func(p *page) bool { return len(p.holds) == 0 }); len(pages) > 0 {
		a.pages[namespace] = pages
	}
	delete(a.stale, namespace)
	return nil
}

func (a *archive) write(ctx context.Context, namespace string, p *page) (err error) {
	if !p.changed {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	history := p.object(namespace)
	switch {
	case len(p.holds) == 0:
		return client.IgnoreNotFound(a.client.Delete(ctx, history, client.Preconditions{ResourceVersion: &p.version}))
	case p.version == "":
		err = a.client.Create(ctx, history)
	default:
		err = a.client.Update(ctx, history)
	}
	p.version = history.ResourceVersion
	return err
}

func namespaceGone(err error) bool {
	status, ok := errors.AsType[*apierrors.StatusError](err)
	return ok && apierrors.IsNotFound(err) && status.ErrStatus.Details != nil && status.ErrStatus.Details.Kind == "namespaces"
}
