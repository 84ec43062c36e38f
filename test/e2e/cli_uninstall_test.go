package e2e

import (
	"context"
	"errors"
	"strings"
	"syscall"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/dlock-io/dlock/api/v1alpha1"
	dlock "github.com/dlock-io/dlock/client"
	"github.com/dlock-io/dlock/test/rig"
)

// One cluster goes through all the stages, since starting one is slow.
func TestClientsOutliveTheOperatorAndUninstallFinishesItsRemoval(t *testing.T) {
	t.Parallel()
	c := rig.New(t, rig.Options{Replicas: 1})
	s, doomed := shellIn(c, c.Scene(t)), c.Scene(t)
	admin := s.as(c.User)
	manager, err := rig.Manifests("manager/[ds]*.yaml")
	s.Must(err)
	for _, object := range manager {
		s.Must(client.IgnoreAlreadyExists(c.Client.Create(s.Context(), object)))
	}

	asks := rig.Asking("a")
	ended := doomed.Pod("holder", asks)
	doomed.Run(ended, doomed.Node())
	s.Run(s.Pod("holder", asks), s.Node())
	waiter := s.Pod("waiter", asks, func(pod *corev1.Pod) {
		pod.Spec.SchedulingGates = []corev1.PodSchedulingGate{{Name: "example.com/other"}}
	})
	admin.start("uninstall").says("pod/holder").says("pod/waiter").ends(1, "--force")

	holdersStopOnlyWhereTheirStoreCouldGrant(s, func() { c.Operators()[0].Kill() })

	s.start("run", "b", "--", "true").says("no operator").signal(syscall.SIGINT).ends(130, "")
	s.run(1, "no operator", "break", "a", "--reason=x")
	s.Eventually(func() error { return mentions(admin.run(0, "", "status"), "no operator") })

	// As the namespace controller and the kubelet would, which leaves the claim's finalizer.
	doomed.Delete(&corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: doomed.Namespace}})
	s.Must(c.RemovePod(s.Context(), ended))
	s.Must(c.Client.DeleteAllOf(s.Context(), &v1alpha1.DistributedLock{}, client.InNamespace(doomed.Namespace)))
	if len(doomed.Claims()) != 1 {
		t.Fatal("the claim did not wait for the operator")
	}
	refusal := admin.start("uninstall")
	refusal.ends(1, "no operator")
	if said := s.read(refusal.stderr); strings.Contains(said, doomed.Namespace) {
		t.Errorf("a claim whose pod is gone counts as in use:\n%s", said)
	}

	admin.run(0, "uninstalled", "uninstall", "--force")
	s.Must(c.Client.Get(s.Context(), client.ObjectKeyFromObject(waiter), waiter))
	if gates := waiter.Spec.SchedulingGates; len(gates) != 1 || gates[0].Name != "example.com/other" {
		t.Errorf("the pod's gates are %v, want only the other one", gates)
	}
	left, err := c.Kubectl(s.Context(), "", "get", "-A", "-o=name",
		"crd,mutatingwebhookconfigurations,validatingwebhookconfigurations,clusterroles,clusterrolebindings,roles,rolebindings,deployments,services,serviceaccounts,pdb")
	if err != nil || strings.Contains(left, "dlock") {
		t.Errorf("something is left: %v\n%s", err, left)
	}
	admin.diagnoses("dlock is not installed")
	admin.run(0, "nothing to remove", "uninstall")
}

func holdersStopOnlyWhereTheirStoreCouldGrant(sh shell, killOperator func()) {
	spec := sharedSpec(kindRedis)
	spec.LeaseDuration = v1alpha1.NewDuration(shortTTL)
	s := lockerScene{Scene: sh.Scene, backend: sh.Backend(spec)}
	onStore := s.lock(s.open(), "orders")
	inCluster := s.lock(lockerScene{Scene: sh.Scene}.openAt(s.address(), shortTTL), "orders")
	outsider := s.queue(s.Context(), lockerScene{Scene: sh.Scene, kind: kindRedis, direct: true}.open(), "orders")
	first := onStore.Deadline()
	s.Eventually(func() error {
		if onStore.Deadline().Equal(first) {
			return errors.New("the client has seen no renewal of the store's lease")
		}
		return nil
	})
	s.Must(onStore.Err())

	killOperator()
	s.granted(outsider)
	s.is(context.Cause(onStore.Context()), dlock.ErrLost)
	s.Must(inCluster.Unlock())
}
