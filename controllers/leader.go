package controllers

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"sync"
	"time"

	"github.com/go-logr/logr"
	"k8s.io/apimachinery/pkg/util/uuid"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/leaderelection"
	"k8s.io/client-go/tools/leaderelection/resourcelock"

	"github.com/dlock-io/dlock/controllers/audit"
	"github.com/dlock-io/dlock/controllers/keys"
	"github.com/dlock-io/dlock/controllers/pods"
)

const electionLease = "dlock"

// leader is the part of a replica that works only while it leads. The election
// keeps replicas out of each other's way; safety rests on keys/fence.go.
type leader struct {
	options Options
	config  *rest.Config
	engine  keys.Options
	trail   *audit.Trail
	epoch   int64 // of the latest term
}

// campaign takes part in the election until ctx ends. A replica that loses the
// lead, as in an API outage, stands again, and renews its leases meanwhile.
func (l *leader) campaign(ctx context.Context) error {
	host, _ := os.Hostname() // only for people to read
	identity := resourcelock.ResourceLockConfig{Identity: cmp.Or(os.Getenv("HOSTNAME"), host) + "_" + string(uuid.NewUUID())}
	lease := l.options.LeaderLease
	newLock := func() (resourcelock.Interface, error) {
		return resourcelock.NewFromKubeconfig(resourcelock.LeasesResourceLock, l.options.Namespace, electionLease, identity, l.config, lease*7/10)
	}
	lock, err := newLock()
	if err != nil {
		return fmt.Errorf("joining the election: %w", err)
	}
	record, err := newLock() // a lock is not safe for two goroutines
	if err != nil {
		return fmt.Errorf("joining the election: %w", err)
	}

	won := make(chan context.Context)
	var electing sync.WaitGroup
	defer electing.Wait()
	electing.Go(func() { elect(ctx, lock, lease, won) })
	for {
		leading := l.standBy(ctx, won)
		if leading == nil {
			return nil
		}
		// A term that ends early is followed by another only if this replica still leads.
		for first := true; leading.Err() == nil; first = false {
			if first || holds(leading, record) {
				l.serveTerm(leading)
			}
			select {
			case <-leading.Done():
			case <-time.After(100 * time.Millisecond):
			}
		}
	}
}

// elect sends won a context for each time that this replica leads, until ctx ends.
func elect(ctx context.Context, lock resourcelock.Interface, lease time.Duration, won chan<- context.Context) {
	election := leaderelection.LeaderElectionConfig{
		Lock: lock, Name: electionLease, ReleaseOnCancel: true,
		LeaseDuration: lease, RenewDeadline: lease * 7 / 10, RetryPeriod: lease / 10,
		Callbacks: leaderelection.LeaderCallbacks{
			OnStartedLeading: func(leading context.Context) {
				select {
				case won <- leading:
				case <-leading.Done():
				}
			},
			OnStoppedLeading: func() {},
		},
	}
	for ctx.Err() == nil {
		leaderelection.RunOrDie(ctx, election)
	}
}

// standBy returns the context of the next lead, or nil when ctx ends.
func (l *leader) standBy(ctx context.Context, won <-chan context.Context) context.Context {
	standing, stop := context.WithCancel(ctx)
	var letting sync.WaitGroup
	letting.Go(func() { l.engine.Stores.StandBy(standing, l.epoch) })
	defer letting.Wait()
	defer stop()
	select {
	case leading := <-won:
		return leading
	case <-ctx.Done():
		return nil
	}
}

func holds(ctx context.Context, lock resourcelock.Interface) bool {
	record, _, err := lock.Get(ctx)
	return err == nil && record.HolderIdentity == lock.Identity()
}

func (l *leader) serveTerm(ctx context.Context) {
	e, log := l.engine, logr.FromContextOrDiscard(ctx)
	l.epoch = keys.NextEpoch(e.View, l.epoch)
	log.Info("leading", "epoch", l.epoch)

	ctx, end := context.WithCancel(ctx)
	var parts sync.WaitGroup
	parts.Go(func() { l.trail.Run(ctx) })
	parts.Go(func() { e.Stores.Report(ctx, e.Client, l.options.DefaultBackend) })
	parts.Go(func() { pods.Run(ctx, e.Client, e.View, e.Recorder) })
	cause := keys.Run(ctx, e, l.epoch)
	end()
	parts.Wait()
	log.Info("the term has ended", "epoch", l.epoch, "cause", cause.Error())
}
