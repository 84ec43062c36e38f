package rig

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync"

	coordinationv1 "k8s.io/api/coordination/v1"
	"k8s.io/utils/ptr"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/dlock-io/dlock/test/servers"
)

// Operator is one replica: a `dlock operator` process. It has Kill, Terminate,
// Running, PID and LogTail from its Process. One that has ended is not started
// again; StartOperator makes its successor, as a Deployment would.
type Operator struct {
	*servers.Process
	// Name is its pod name, with which its identity in the election begins.
	Name string

	webhookAddress, metricsAddress, healthAddress string
	adminToken                                    string

	mu      sync.Mutex
	inUse   context.Context // ends when the replica is paused
	suspend context.CancelFunc
}

// StartOperator starts one more replica and waits until it is ready.
func (c *Cluster) StartOperator(ctx context.Context, args ...string) (*Operator, error) {
	binary, err := Binary()
	if err != nil {
		return nil, err
	}
	ports, err := servers.FreePorts(3)
	if err != nil {
		return nil, err
	}
	o := &Operator{
		Name:           "dlock-" + randomSuffix(),
		webhookAddress: servers.Address(ports[0]),
		metricsAddress: servers.Address(ports[1]),
		healthAddress:  servers.Address(ports[2]),
		adminToken:     c.adminToken,
	}
	certDir := filepath.Join(c.Dir, o.Name)
	err = errors.Join(
		os.Mkdir(certDir, 0o700),
		os.Link(c.certs.Server.CertFile, filepath.Join(certDir, "tls.crt")),
		os.Link(c.certs.Server.KeyFile, filepath.Join(certDir, "tls.key")),
	)
	if err != nil {
		return nil, err
	}
	o.Process = &servers.Process{
		Path: binary,
		Args: slices.Concat([]string{
			"operator",
			"--kubeconfig=" + c.OperatorUser.Kubeconfig,
			"--namespace=" + Namespace,
			"--webhook-host=127.0.0.1",
			"--webhook-port=" + strconv.Itoa(ports[0]),
			"--webhook-cert-dir=" + certDir,
			"--metrics-bind-address=" + o.metricsAddress,
			"--health-probe-bind-address=" + o.healthAddress,
		}, c.options.OperatorArgs, args),
		Env: []string{noExitSleep, "HOSTNAME=" + o.Name},
		Log: filepath.Join(c.Dir, o.Name+".log"),
	}
	if err := o.Start(); err != nil {
		return nil, err
	}
	c.mu.Lock()
	c.operators = append(c.operators, o)
	c.mu.Unlock()
	if err := o.Await(ctx, func() error { return o.Ready(ctx) }); err != nil {
		return nil, err
	}
	o.serve()
	return o, nil
}

// Operators returns every replica that was ever started, oldest first.
func (c *Cluster) Operators() []*Operator {
	c.mu.Lock()
	defer c.mu.Unlock()
	return slices.Clone(c.operators)
}

// Leader waits until a replica that is neither dead nor paused holds the election's Lease.
func (c *Cluster) Leader(ctx context.Context) (leader *Operator, err error) {
	err = servers.Poll(ctx, func() error {
		var lease coordinationv1.Lease
		if err := c.Client.Get(ctx, client.ObjectKey{Namespace: Namespace, Name: "dlock"}, &lease); err != nil {
			return err
		}
		holder := ptr.Deref(lease.Spec.HolderIdentity, "")
		for _, leader = range c.Operators() {
			if strings.HasPrefix(holder, leader.Name) && leader.serving() != nil {
				return nil
			}
		}
		return fmt.Errorf("the Lease is held by %q, which is no working replica", holder)
	})
	if err != nil {
		return nil, fmt.Errorf("waiting for a leader: %w", err)
	}
	return leader, nil
}

// Pause freezes the replica, and takes it out of the webhook's Service.
func (o *Operator) Pause() error {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.suspend()
	return o.Process.Pause()
}

// Resume undoes Pause.
func (o *Operator) Resume() error {
	o.serve()
	return o.Process.Resume()
}

func (o *Operator) serve() {
	o.mu.Lock()
	defer o.mu.Unlock()
	if o.inUse == nil || o.inUse.Err() != nil {
		o.inUse, o.suspend = context.WithCancel(context.Background())
	}
}

// serving returns a context that ends when the replica is paused, or nil if it takes no calls.
func (o *Operator) serving() context.Context {
	o.mu.Lock()
	defer o.mu.Unlock()
	if o.inUse == nil || o.inUse.Err() != nil || !o.Running() {
		return nil
	}
	return o.inUse
}

// Ready asks the replica's readiness probe.
func (o *Operator) Ready(ctx context.Context) error {
	_, err := get(ctx, "http://"+o.healthAddress+"/readyz", "")
	return err
}

// MetricsURL is where the replica serves metrics, with a certificate that nobody signed.
func (o *Operator) MetricsURL() string { return "https://" + o.metricsAddress + "/metrics" }

// Metrics scrapes the replica as the admin, in Prometheus's text format.
func (o *Operator) Metrics(ctx context.Context) (string, error) {
	return get(ctx, o.MetricsURL(), o.adminToken)
}

// Logs returns all that the replica has written.
func (o *Operator) Logs() string {
	log, err := os.ReadFile(o.Log)
	if err != nil {
		return err.Error()
	}
	return string(log)
}

var crash = regexp.MustCompile(`(?m)WARNING: DATA RACE|Observed a panic|^panic: |^fatal error: `)

func (o *Operator) fault() error {
	log := o.Logs()
	if at := crash.FindStringIndex(log); at != nil {
		return fmt.Errorf("operator %s: %s", o.Name, log[at[0]:min(at[0]+8192, len(log))])
	}
	return nil
}

func get(ctx context.Context, url, token string) (string, error) {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, url, nil)
	if err != nil {
		return "", err
	}
	if token != "" {
		request.Header.Set("Authorization", "Bearer "+token)
	}
	// The server is our own child, on loopback, and made its certificate itself.
	transport := &http.Transport{TLSClientConfig: &tls.Config{InsecureSkipVerify: true}, DisableKeepAlives: true}
	response, err := transport.RoundTrip(request)
	if err != nil {
		return "", err
	}
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	if err == nil && response.StatusCode != http.StatusOK {
		err = fmt.Errorf("%s: %s: %s", url, response.Status, body)
	}
	return string(body), err
}
