// Package rig runs dlock as it is shipped, on a real API server on loopback,
// for tests, benchmarks and the demo. There is no controller manager, scheduler
// or kubelet: nothing is garbage-collected, and the caller plays the pods.
package rig

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"sync"

	"k8s.io/client-go/kubernetes"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"

	"github.com/dlock-io/dlock/test/servers"
)

// Namespace is where the operator is installed.
const Namespace = "dlock-system"

// Options says what to start.
type Options struct {
	// Replicas is how many operators to start. With none, whatever needs a
	// webhook is refused until StartOperator.
	Replicas int
	// OperatorArgs are given to every replica, after the rig's own.
	OperatorArgs []string
	// NoWebhooks leaves out config/webhook.
	NoWebhooks bool
	// Fsync makes the API server's etcd sync its disk, as a benchmark needs.
	Fsync bool
}

// Cluster is an API server with dlock installed. Its User is the admin.
type Cluster struct {
	*User
	// Dir holds the logs and kubeconfigs. Stop removes it.
	Dir string
	// APIServer can be killed, paused and resumed. StartAPIServer brings it back.
	APIServer *servers.Process
	// OperatorUser is the operator's service account.
	OperatorUser *User

	options    Options
	certs      *servers.Certs
	etcd       servers.Store
	address    string
	adminToken string
	service    *service

	mu        sync.Mutex
	operators []*Operator
}

// Start returns once every replica is ready. ctx bounds only the start.
func Start(ctx context.Context, options Options) (*Cluster, error) {
	dir, err := os.MkdirTemp("", "dlock-rig-")
	if err != nil {
		return nil, err
	}
	c := &Cluster{Dir: dir, APIServer: &servers.Process{}, options: options, adminToken: rand.Text()}
	if err := c.start(ctx); err != nil {
		return nil, errors.Join(err, c.Stop())
	}
	return c, nil
}

func (c *Cluster) start(ctx context.Context) (err error) {
	if c.certs, err = servers.NewCerts(filepath.Join(c.Dir, "certs")); err != nil {
		return err
	}
	etcd, err := servers.StartEtcd(ctx, servers.EtcdOptions{Fsync: c.options.Fsync})
	if err != nil {
		return err
	}
	c.etcd = etcd
	if err := c.configureAPIServer(); err != nil {
		return err
	}
	if c.User, err = c.connect(&clientcmdapi.AuthInfo{Token: c.adminToken}, ""); err != nil {
		return err
	}
	if err := c.StartAPIServer(ctx); err != nil {
		return err
	}
	c.service = newService(c.certs, c.Operators)
	if err := c.install(ctx); err != nil {
		return fmt.Errorf("installing dlock: %w", err)
	}
	for range c.options.Replicas {
		if _, err := c.StartOperator(ctx); err != nil {
			return err
		}
	}
	return nil
}

func (c *Cluster) configureAPIServer() error {
	path, err := servers.Program("kube-apiserver")
	if err != nil {
		return err
	}
	ports, err := servers.FreePorts(1)
	if err != nil {
		return err
	}
	c.address = servers.Address(ports[0])
	tokens := filepath.Join(c.Dir, "tokens.csv")
	c.APIServer.Path, c.APIServer.Log = path, filepath.Join(c.Dir, "kube-apiserver.log")
	c.APIServer.Args = []string{
		"--etcd-servers=http://" + c.etcd.Addresses()[0],
		"--bind-address=127.0.0.1",
		"--advertise-address=127.0.0.1",
		"--endpoint-reconciler-type=none",
		"--secure-port=" + strconv.Itoa(ports[0]),
		"--tls-cert-file=" + c.certs.Server.CertFile,
		"--tls-private-key-file=" + c.certs.Server.KeyFile,
		"--token-auth-file=" + tokens,
		"--authorization-mode=RBAC",
		"--service-cluster-ip-range=10.96.0.0/24",
		"--service-account-issuer=https://" + c.address,
		"--service-account-key-file=" + c.certs.Server.CertFile,
		"--service-account-signing-key-file=" + c.certs.Server.KeyFile,
		// Nobody here makes the service accounts that pods would need.
		"--disable-admission-plugins=ServiceAccount",
		// As on OpenShift.
		"--enable-admission-plugins=OwnerReferencesPermissionEnforcement",
	}
	return os.WriteFile(tokens, []byte(c.adminToken+",admin,admin,system:masters\n"), 0o600)
}

// StartAPIServer starts the API server, with its old address and data, unless
// it runs, and waits until it is ready.
func (c *Cluster) StartAPIServer(ctx context.Context) error {
	clientset, err := kubernetes.NewForConfig(c.Config)
	if err != nil {
		return err
	}
	if err := c.APIServer.Start(); err != nil {
		return err
	}
	return c.APIServer.Await(ctx, func() error {
		return clientset.RESTClient().Get().AbsPath("/readyz").Do(ctx).Error()
	})
}

// Stop ends every process and removes Dir. It fails if an operator has reported
// a data race or a panic.
func (c *Cluster) Stop() error {
	var errs []error
	for _, o := range c.Operators() {
		o.Kill()
		errs = append(errs, o.fault())
	}
	c.APIServer.Kill()
	if c.service != nil {
		c.service.Close()
	}
	if c.etcd != nil {
		c.etcd.Stop()
	}
	return errors.Join(append(errs, os.RemoveAll(c.Dir))...)
}
