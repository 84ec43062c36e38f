package cli

import (
	"cmp"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"runtime/debug"
	"time"

	"github.com/go-logr/logr"
	redislog "github.com/redis/go-redis/v9/logging"
	"github.com/spf13/cobra"
	"k8s.io/cli-runtime/pkg/genericclioptions"
	"k8s.io/klog/v2"
	"sigs.k8s.io/controller-runtime/pkg/log"
	"sigs.k8s.io/controller-runtime/pkg/manager/signals"

	"github.com/dlock-io/dlock/controllers"
)

func operatorCommand(flags *genericclioptions.ConfigFlags) *cobra.Command {
	var o controllers.Options
	var level string
	cmd := &cobra.Command{
		Use:   "operator",
		Short: "Run the operator",
		Long:  "Run one replica of the operator. --namespace is where it keeps its election, Secrets and records (default dlock-system).",
		Example: `  # Run against the current cluster, without the webhooks that pod annotations need
  dlock operator --webhook-port 0`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			var threshold slog.Level
			if threshold.UnmarshalText([]byte(level)) != nil {
				return fmt.Errorf("--log-level is debug, info or error, not %q", level)
			}
			if o.LeaderLease < time.Second || o.StuckAfter <= 0 || o.HistorySize < 0 || o.OnceLimit < 0 {
				return errors.New("--leader-lease must be at least 1s, --stuck-after more than 0s, and --history-size and --once-limit at least 0")
			}
			config, _, err := loadConfig(flags)
			if err != nil {
				return err
			}
			if os.Getenv("GOGC") == "" {
				debug.SetGCPercent(60) // most of the heap is claims that stay, so the default would mostly hold air
			}
			config.QPS = -1 // the API server's own fairness applies
			o.Namespace = cmp.Or(*flags.Namespace, installNamespace)

			handler := slog.NewJSONHandler(cmd.ErrOrStderr(), &slog.HandlerOptions{Level: max(threshold, -1)})
			slog.SetDefault(slog.New(handler)) // net/http reports failed handshakes through package log
			logger := logr.FromSlogHandler(handler)
			log.SetLogger(logger)
			klog.SetLogger(logger)
			redislog.Disable() // each cause also reaches the backend's status
			return controllers.Run(logr.NewContext(signals.SetupSignalHandler(), logger), config, o)
		},
	}
	f := cmd.Flags()
	f.IntVar(&o.WebhookPort, "webhook-port", 9443, "port of the admission webhooks; 0 serves none")
	f.StringVar(&o.WebhookHost, "webhook-host", "", "address that the webhooks listen on (default all)")
	f.StringVar(&o.WebhookCertDir, "webhook-cert-dir", "", "folder with tls.crt and tls.key for the webhooks (default a self-issued certificate)")
	f.StringVar(&o.MetricsAddress, "metrics-bind-address", ":8443", "address of the authenticated metrics endpoint; 0 serves none")
	f.StringVar(&o.ProbeAddress, "health-probe-bind-address", ":8081", "address of /healthz and /readyz; 0 serves none")
	f.DurationVar(&o.LeaderLease, "leader-lease", 10*time.Second, "how long a silent leader keeps the lead")
	f.BoolVar(&o.DefaultBackend, "default-backend", true, "create the LockBackend named default when it is absent")
	f.DurationVar(&o.StuckAfter, "stuck-after", 5*time.Minute, "how long a holder's pod may fail to start while others wait; an unschedulable one gets six times this")
	f.IntVar(&o.HistorySize, "history-size", 10_000, "how many ended holds the history keeps")
	f.IntVar(&o.OnceLimit, "once-limit", 10_000, "how many once records a namespace may have on a backend with no store")
	f.StringVar(&level, "log-level", "info", "debug, info or error")
	return cmd
}
