package client

import (
	"context"
	"errors"
	"fmt"
	"net"
	"sync"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/dlock-io/dlock/api/v1alpha1"
	"github.com/dlock-io/dlock/backends"
	"github.com/dlock-io/dlock/client/kube"
)

// claim looks after one DistributedLock, from its creation to its deletion.
type claim struct {
	cluster *cluster
	name    string
	lock    *Lock // nil for a claim that is not renewed
	changed chan struct{}

	renewing     context.Context
	stopRenewing context.CancelFunc

	mu    sync.Mutex
	state claimState
	alarm *time.Timer // set once the holder has been told of the grant
}

func newClaim(c *cluster, object *v1alpha1.DistributedLock, lock *Lock) *claim {
	cl := &claim{cluster: c, name: object.Name, lock: lock, changed: make(chan struct{}, 1)}
	now := time.Now()
	cl.state = claimState{object: object, ttl: c.TTL, created: now, renewed: now}
	cl.renewing, cl.stopRenewing = context.WithCancel(c.life)
	return cl
}

func (c *claim) view() claimState {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.state
}

// update changes the state, and tells the waiter or the holder what follows.
func (c *claim) update(change func(*claimState)) {
	c.mu.Lock()
	defer c.mu.Unlock()
	change(&c.state)
	nudge(c.changed)
	if c.alarm == nil {
		return
	}
	if _, stop, err := c.state.times(time.Now()); err != nil {
		c.lock.stop(err)
	} else {
		c.alarm.Reset(time.Until(stop))
	}
}

func (c *claim) observe(object *v1alpha1.DistributedLock) {
	c.update(func(s *claimState) { s.observe(object, time.Now()) })
}

func (c *claim) vanish() { c.update(func(s *claimState) { s.gone = true }) }

// guard makes the claim stop its lock when it is in danger.
func (c *claim) guard() {
	c.update(func(*claimState) {
		c.alarm = time.AfterFunc(c.cluster.TTL, func() { c.update(func(*claimState) {}) })
	})
}

func (c *claim) token() int64 { return c.view().token }

func (c *claim) deadline() (time.Time, error) {
	deadline, _, err := c.view().times(time.Now())
	return deadline, err
}

func (c *claim) create(ctx context.Context, object *v1alpha1.DistributedLock) error {
	call, done := lingering(c.cluster.life, ctx)
	defer done()
	api, created := c.cluster.api, new(v1alpha1.DistributedLock)
	// The encoder writes to its object, which the watch may be reading.
	err := api.Do(call, api.REST.Post().Namespace(c.cluster.Namespace).Resource(kube.Claims).Body(object.DeepCopy()), created)
	if err != nil {
		if refused(err) {
			c.vanish()
		}
		if apierrors.IsInvalid(err) {
			return fmt.Errorf("%w: %w", ErrRejected, err)
		}
		return err
	}
	c.observe(created)
	if c.cluster.renews {
		c.cluster.background(c.keepRenewing)
	}
	return nil
}

// refused reports whether the API server surely did not create a claim. One that
// exists already is from client-go's earlier try, since the name is random.
func refused(err error) bool {
	var status *apierrors.StatusError
	var network *net.OpError
	return errors.Is(err, kube.ErrNotInstalled) || errors.As(err, &network) && network.Op == "dial" ||
		errors.As(err, &status) && status.Status().Code/100 == 4 && !apierrors.IsAlreadyExists(err)
}

func (c *claim) keepRenewing() {
	ttl := c.cluster.TTL
	for pause := ttl / 3; ; {
		select {
		case <-c.renewing.Done():
			return
		case <-time.After(pause):
		}
		if !c.view().live() {
			return
		}
		pause = min(ttl/24, time.Second)
		sent := time.Now()
		// Long enough for a slow server, and short enough to try twice.
		call, cancel := context.WithTimeout(c.renewing, max(ttl/4, backends.CallTimeout(ttl)))
		if c.annotate(call, map[string]*string{v1alpha1.AnnotationRenewedAt: new(renewalMark())}) == nil {
			pause = time.Until(sent.Add(ttl / 3))
		}
		cancel()
	}
}

// renewalMark differs from every earlier one.
func renewalMark() string { return time.Now().UTC().Format(time.RFC3339Nano) }

// annotate patches the claim. Expiry is a compare-and-swap, so a renewal
// counts only if its own reply shows the claim live.
func (c *claim) annotate(ctx context.Context, annotations map[string]*string) error {
	before, sent := c.view().object, time.Now()
	reply, err := c.cluster.api.Annotate(ctx, c.cluster.Namespace, c.name, before.UID, annotations)
	_, renewal := annotations[v1alpha1.AnnotationRenewedAt]
	c.update(func(s *claimState) {
		s.trouble = err
		switch {
		case apierrors.IsNotFound(err):
			s.gone = true
		case err == nil:
			s.observe(reply, time.Now())
			if renewal && (claimState{object: reply}).live() && reply.Version() > before.Version() {
				s.renewed = sent
			}
		}
	})
	return err
}

// withdraw deletes a claim that was never used, so it leaves no once record.
func (c *claim) withdraw() error {
	ctx, cancel := context.WithTimeout(context.Background(), backends.Linger)
	defer cancel()
	return c.end(ctx, true)
}

func (c *claim) release(retry bool) error {
	return c.end(context.Background(), retry)
}

// end deletes the claim. If that fails it goes on trying for a ttl, after which
// the claim has expired.
func (c *claim) end(ctx context.Context, retry bool) error {
	c.stopRenewing()
	c.update(func(*claimState) {
		if c.alarm != nil {
			c.alarm.Stop()
			c.alarm = nil
		}
	})
	cluster := c.cluster
	cluster.mu.Lock()
	delete(cluster.claims, c.name)
	cluster.mu.Unlock()

	err := c.delete(ctx, retry)
	if err == nil {
		return nil
	}
	expiry := time.Now().Add(cluster.TTL)
	cluster.background(func() {
		for pause := firstPause; time.Now().Before(expiry) && cluster.sleep(pause); pause = longer(pause) {
			if c.delete(cluster.life, retry) == nil {
				return
			}
		}
	})
	return fmt.Errorf("deleting claim %s: %w", c.name, err)
}

func (c *claim) delete(ctx context.Context, retry bool) error {
	state := c.view()
	if state.gone {
		return nil
	}
	var err error
	if retry && state.begun {
		err = c.annotate(ctx, map[string]*string{v1alpha1.AnnotationRetry: new("true")})
	}
	if err == nil {
		err = c.cluster.api.Delete(ctx, c.cluster.Namespace, c.name, state.object.UID)
	}
	// It is gone, or another claim has its name. But one whose creation got no reply may yet appear.
	if state.object.UID != "" && (apierrors.IsNotFound(err) || apierrors.IsConflict(err)) {
		return nil
	}
	return err
}
