package keys

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"golang.org/x/sync/semaphore"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/util/retry"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/dlock-io/dlock/api/v1alpha1"
)

// tokenBlock is how many tokens one write reserves. The next term starts above
// them, so they are few: tokens should not run far ahead of the clock.
func tokenBlock(backend *v1alpha1.LockBackend) int64 {
	if backend.Spec.Redis != nil { // whose tokens keep up with the clock
		return time.Second.Microseconds()
	}
	return 100_000
}

// tokens keeps one backend's tokens rising, whatever its store forgets. No
// token is published until the ceiling in the backend's status covers it, and
// each term starts above that ceiling and above the clock.
type tokens struct {
	raising *semaphore.Weighted

	mu       sync.Mutex
	highest  int64
	backend  types.UID // whose ceiling was raised
	reserved int64
}

// tokensOf returns a backend's tokens. The caller holds mu.
func (e *engine) tokensOf(backend string) *tokens {
	if e.tokens[backend] == nil {
		e.tokens[backend] = &tokens{raising: semaphore.NewWeighted(1)}
	}
	return e.tokens[backend]
}

func (t *tokens) saw(token int64) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.highest = max(t.highest, token)
}

// covers reports whether this term has reserved every token that it has seen. A
// higher one may be in another term's block.
func (t *tokens) covers(backend *v1alpha1.LockBackend) bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.backend == backend.UID && t.highest <= t.reserved
}

// floor is at least every token that has been published on the backend.
func (p *pass) floor() (int64, error) {
	if err := p.cover(0); err != nil {
		return 0, err
	}
	p.tokens.mu.Lock()
	defer p.tokens.mu.Unlock()
	return p.tokens.highest, nil
}

// cover must succeed before token is published.
func (p *pass) cover(token int64) error {
	t := p.tokens
	t.saw(token)
	if t.covers(p.spec) {
		return nil
	}
	err := p.api(func(ctx context.Context) error {
		if err := t.raising.Acquire(ctx, 1); err != nil {
			return err
		}
		defer t.raising.Release(1)
		if t.covers(p.spec) {
			return nil
		}
		return retry.RetryOnConflict(retry.DefaultRetry, func() error { return t.raise(ctx, p.Client, p.spec) })
	})
	if err != nil {
		return fmt.Errorf("reserving tokens: %w", err)
	}
	return nil
}

func (t *tokens) raise(ctx context.Context, c client.Client, backend *v1alpha1.LockBackend) error {
	var live v1alpha1.LockBackend
	if err := c.Get(ctx, client.ObjectKeyFromObject(backend), &live); err != nil {
		return err
	}
	if live.UID != backend.UID {
		return errors.New("the backend has been made anew")
	}
	t.mu.Lock()
	if t.backend != live.UID || t.reserved != live.Status.TokenCeiling { // the tokens up to there are another term's
		t.highest = max(t.highest, live.Status.TokenCeiling, time.Now().UnixMicro())
	}
	ceiling := t.highest + tokenBlock(backend)
	t.mu.Unlock()

	live.Status.TokenCeiling = max(live.Status.TokenCeiling, ceiling)
	if err := c.Status().Update(ctx, &live); err != nil {
		return err
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	t.backend, t.reserved = live.UID, live.Status.TokenCeiling
	return nil
}
