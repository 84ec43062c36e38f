// Package install_test installs, upgrades and removes dlock on a real kubelet.
// Its tests take turns, and each leaves the cluster without dlock.
package install_test

import (
	"context"
	"os"
	"slices"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/dlock-io/dlock/test/node"
	"github.com/dlock-io/dlock/test/rig"
)

var cluster *node.Cluster

func TestMain(m *testing.M) {
	os.Exit(node.Main(m, &cluster, (*node.Cluster).StartRecorder))
}

func patiently(t *testing.T, step func(context.Context) error) {
	t.Helper()
	ctx, cancel := context.WithTimeout(context.Background(), node.Patience)
	defer cancel()
	if err := step(ctx); err != nil {
		t.Fatal(err)
	}
}

// timeInstall logs how long dlock took to work.
func timeInstall(t *testing.T, install func(context.Context) error) {
	t.Helper()
	start := time.Now()
	patiently(t, install)
	t.Logf("ready %v after the command began", time.Since(start).Round(100*time.Millisecond))
}

// testUpgrade requires that upgrade replaces every replica, while the webhook
// keeps answering, and that a holder and a waiter see nothing of it.
func testUpgrade(t *testing.T, namespace, backend string, upgrade func(context.Context) error) {
	s := cluster.Scene(t)
	asks := rig.Asking("orders-db", "backend", backend)
	s.Pod("holder", asks, node.Work{})
	s.AwaitStarted(1)
	s.Pod("waiter", asks, node.Work{For: 100 * time.Millisecond})
	certificate := servedCertificate(s, namespace)
	before, err := cluster.Replicas(s.Context(), namespace)
	s.Must(err)

	done := make(chan error, 1)
	ctx, cancel := context.WithTimeout(t.Context(), node.Patience)
	defer cancel()
	go func() { done <- upgrade(ctx) }()
	for ; len(done) == 0; time.Sleep(100 * time.Millisecond) {
		if err := cluster.TryWebhook(ctx); err != nil {
			t.Errorf("during the upgrade: %v", err)
		}
	}
	s.Must(<-done)

	after, err := cluster.Replicas(s.Context(), namespace)
	s.Must(err)
	for _, old := range before {
		if slices.ContainsFunc(after, func(pod corev1.Pod) bool { return pod.UID == old.UID }) {
			t.Errorf("replica %s was not replaced", old.Name)
		}
	}
	if servedCertificate(s, namespace) != certificate {
		t.Error("the certificate was replaced")
	}
	if runs := s.Runs(); len(runs) != 1 || runs[0].Ended {
		t.Fatal("the holder is not the only one running")
	}
	s.Finish("holder", "main", 0)
	s.Must(s.AwaitEnded(2).Check(1))
}

func servedCertificate(s *node.Scene, namespace string) string {
	var secret corev1.Secret
	s.Must(s.Client.Get(s.Context(), client.ObjectKey{Namespace: namespace, Name: "dlock-webhook"}, &secret))
	return string(secret.Data[corev1.TLSCertKey])
}

func report(namespace string) string {
	ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
	defer cancel()
	return cluster.Report(ctx, namespace)
}
