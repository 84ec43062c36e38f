// Package controllers wires the operator together.
package controllers

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net/http"
	"sync"
	"time"

	"github.com/go-logr/logr"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/wait"
	clientgoscheme "k8s.io/client-go/kubernetes/scheme"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/healthz"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/metrics"
	"sigs.k8s.io/controller-runtime/pkg/metrics/filters"
	metricsserver "sigs.k8s.io/controller-runtime/pkg/metrics/server"
	"sigs.k8s.io/controller-runtime/pkg/webhook"

	"github.com/dlock-io/dlock/api/v1alpha1"
	"github.com/dlock-io/dlock/controllers/audit"
	"github.com/dlock-io/dlock/controllers/certs"
	"github.com/dlock-io/dlock/controllers/keys"
	"github.com/dlock-io/dlock/controllers/stores"
	"github.com/dlock-io/dlock/controllers/watch"
	"github.com/dlock-io/dlock/controllers/webhooks"
)

// Options are the operator's flags.
type Options struct {
	Namespace      string
	WebhookHost    string
	WebhookPort    int    // 0: no webhooks
	WebhookCertDir string // "": self-issued
	MetricsAddress string
	ProbeAddress   string
	LeaderLease    time.Duration
	DefaultBackend bool
	StuckAfter     time.Duration
	HistorySize    int
	OnceLimit      int
}

// Run runs one replica until ctx ends. Every replica watches the cluster, serves
// the webhooks and connects to the stores; see leader.go for what the leader adds.
func Run(ctx context.Context, config *rest.Config, o Options) error {
	scheme := runtime.NewScheme()
	if err := errors.Join(clientgoscheme.AddToScheme(scheme), v1alpha1.AddToScheme(scheme)); err != nil {
		return err
	}
	// The manager only serves. It takes no part in the election, whose loss would stop it.
	mgr, err := manager.New(config, manager.Options{
		Scheme:                 scheme,
		HealthProbeBindAddress: o.ProbeAddress,
		Metrics: metricsserver.Options{
			BindAddress: o.MetricsAddress, SecureServing: true, FilterProvider: filters.WithAuthenticationAndAuthorization,
		},
	})
	if err != nil {
		return fmt.Errorf("starting the manager: %w", err)
	}
	c, err := client.NewWithWatch(config, client.Options{Scheme: scheme, HTTPClient: mgr.GetHTTPClient(), Mapper: mgr.GetRESTMapper()})
	if err != nil {
		return fmt.Errorf("making a client: %w", err)
	}
	view, recorder := watch.NewView(), mgr.GetEventRecorder("dlock")
	l := &leader{
		options: o, config: config,
		engine: keys.Options{
			Client: c, View: view, Recorder: recorder, StuckAfter: o.StuckAfter,
			Stores: stores.NewPool(view, o.Namespace, stores.Drivers(c, o.Namespace, o.OnceLimit), metrics.Registry),
		},
		trail: audit.New(view, c, recorder, logr.FromContextOrDiscard(ctx), metrics.Registry, o.HistorySize),
	}

	synced := func(*http.Request) error {
		if !view.Synced() {
			return errors.New("the first list of the cluster has not arrived")
		}
		return nil
	}
	err = errors.Join(
		mgr.AddHealthzCheck("running", healthz.Ping),
		mgr.AddReadyzCheck("view", synced),
		serveWebhooks(mgr, c, view, o),
		mgr.Add(manager.RunnableFunc(func(running context.Context) error {
			running = logr.NewContext(running, logr.FromContextOrDiscard(ctx))
			var parts sync.WaitGroup
			defer parts.Wait()
			parts.Go(func() { view.Run(running, c, o.Namespace) })
			_ = wait.PollUntilContextCancel(running, 10*time.Millisecond, true, func(context.Context) (bool, error) { return view.Synced(), nil })
			parts.Go(func() { l.engine.Stores.Run(running) })
			return l.campaign(running)
		})),
	)
	if err != nil {
		return fmt.Errorf("setting up the operator: %w", err)
	}
	return mgr.Start(ctx)
}

func serveWebhooks(mgr manager.Manager, c client.Client, view *watch.View, o Options) error {
	if o.WebhookPort == 0 {
		return nil
	}
	options := webhook.Options{Host: o.WebhookHost, Port: o.WebhookPort, CertDir: o.WebhookCertDir}
	if o.WebhookCertDir == "" {
		source, err := certs.Setup(mgr, o.Namespace)
		if err != nil {
			return err
		}
		options.TLSOpts = append(options.TLSOpts, func(c *tls.Config) { c.GetCertificate = source.GetCertificate })
		if err := mgr.AddReadyzCheck("certificate", source.Ready); err != nil {
			return err
		}
	}
	server := webhook.NewServer(options)
	webhooks.Register(server, c, view)
	return errors.Join(mgr.Add(server), mgr.AddReadyzCheck("webhooks", server.StartedChecker()))
}
