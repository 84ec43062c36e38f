package node

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/utils/ptr"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/dlock-io/dlock/api/v1alpha1"
	"github.com/dlock-io/dlock/test/rig"
	"github.com/dlock-io/dlock/test/servers"
)

// Install applies install.yaml, and waits until dlock works.
func (c *Cluster) Install(ctx context.Context) error {
	if _, err := c.Kubectl(ctx, "", "apply", "-f", c.Manifest); err != nil {
		return err
	}
	return c.AwaitReady(ctx, rig.Namespace)
}

// Upgrade applies install.yaml again, replaces every replica by a rollout, and
// waits until that has finished.
func (c *Cluster) Upgrade(ctx context.Context) error {
	if _, err := c.Kubectl(ctx, "", "rollout", "restart", "--namespace="+rig.Namespace, "deployment/dlock"); err != nil {
		return err
	}
	return c.Install(ctx)
}

// Uninstall runs `dlock uninstall --force`, and waits until the operator's namespace is gone.
func (c *Cluster) Uninstall(ctx context.Context) error {
	binary, err := rig.Binary()
	if err != nil {
		return err
	}
	if _, err := rig.Output(c.Command(ctx, binary, "uninstall", "--force")); err != nil {
		return err
	}
	_, err = c.Kubectl(ctx, "", "delete", "namespace", rig.Namespace, "--ignore-not-found")
	return err
}

// AwaitReady waits until the rollout in namespace has finished, the default
// backend is Ready, and the API server reaches and trusts the webhook.
func (c *Cluster) AwaitReady(ctx context.Context, namespace string) error {
	_, err := rig.Await(ctx, c.User, client.ObjectKey{Namespace: namespace, Name: "dlock"}, func(d *appsv1.Deployment) error {
		want, s := *d.Spec.Replicas, d.Status
		if s.ObservedGeneration < d.Generation || s.UpdatedReplicas != want || s.AvailableReplicas != want || s.Replicas != want {
			return fmt.Errorf("rolling out: %+v", s)
		}
		// That status lags behind a crash.
		pods, err := c.Replicas(ctx, namespace)
		for _, pod := range pods {
			if states := pod.Status.ContainerStatuses; len(states) == 0 || !states[0].Ready {
				return fmt.Errorf("replica %s is not ready", pod.Name)
			}
		}
		return err
	})
	if err != nil {
		return err
	}
	if _, err := c.AwaitBackend(ctx, v1alpha1.DefaultBackend); err != nil {
		return err
	}
	return servers.Poll(ctx, func() error { return c.TryWebhook(ctx) })
}

// Replicas lists the operator's pods in namespace, but for those that are terminating.
func (c *Cluster) Replicas(ctx context.Context, namespace string) ([]corev1.Pod, error) {
	var pods corev1.PodList
	err := c.Client.List(ctx, &pods, client.InNamespace(namespace), client.MatchingLabels{"app.kubernetes.io/name": "dlock"})
	return slices.DeleteFunc(pods.Items, func(pod corev1.Pod) bool { return pod.DeletionTimestamp != nil }), err
}

// TryWebhook fails unless a pod that asks for a lock would be admitted, and gated.
func (c *Cluster) TryWebhook(ctx context.Context) error {
	pod := rig.NewPod(corev1.NamespaceDefault, "dlock-probe", rig.Asking("probe"))
	if err := c.Client.Create(ctx, pod, client.DryRunAll); err != nil || len(pod.Spec.SchedulingGates) > 0 {
		return err
	}
	return errors.New("a pod that asks for a lock was admitted with no gate")
}

// Leader waits until a pod of the operator holds the election's Lease.
func (c *Cluster) Leader(ctx context.Context) (*corev1.Pod, error) {
	var pod corev1.Pod
	_, err := rig.Await(ctx, c.User, client.ObjectKey{Namespace: rig.Namespace, Name: "dlock"}, func(lease *coordinationv1.Lease) error {
		name, _, _ := strings.Cut(ptr.Deref(lease.Spec.HolderIdentity, ""), "_")
		return c.Client.Get(ctx, client.ObjectKey{Namespace: rig.Namespace, Name: name}, &pod)
	})
	return &pod, err
}

// KillLeader crashes the leader's process, which so hands nothing over, and
// returns once the kubelet has noticed. The kubelet then restarts it.
func (c *Cluster) KillLeader(ctx context.Context) error {
	leader, err := c.Leader(ctx)
	if err != nil {
		return err
	}
	// Process 1 ignores SIGKILL from inside its container. On SIGQUIT, Go exits at once.
	operator, victim := leader.Spec.Containers[0], leader.Status.ContainerStatuses[0].ContainerID
	patch := client.StrategicMergeFrom(leader.DeepCopy())
	leader.Spec.EphemeralContainers = append(leader.Spec.EphemeralContainers, corev1.EphemeralContainer{
		TargetContainerName: operator.Name,
		EphemeralContainerCommon: corev1.EphemeralContainerCommon{
			Name:    fmt.Sprint("kill-", len(leader.Spec.EphemeralContainers)),
			Image:   Busybox,
			Command: []string{"kill", "-QUIT", "1"},
			SecurityContext: &corev1.SecurityContext{
				RunAsUser:                new(int64(65532)),
				AllowPrivilegeEscalation: new(false),
				Capabilities:             operator.SecurityContext.Capabilities,
			},
		},
	})
	if err := c.Client.SubResource("ephemeralcontainers").Patch(ctx, leader, patch); err != nil {
		return err
	}
	_, err = rig.Await(ctx, c.User, client.ObjectKeyFromObject(leader), func(pod *corev1.Pod) error {
		if s := pod.Status.ContainerStatuses[0]; s.ContainerID == victim && s.State.Running != nil {
			return fmt.Errorf("the leader still runs: %+v", pod.Status.EphemeralContainerStatuses)
		}
		return nil
	})
	return err
}

// Report describes the operator's pods, and ends with their last words.
func (c *Cluster) Report(ctx context.Context, namespace string) string {
	var report strings.Builder
	for _, args := range []string{"get pods,events", "logs --selector=app.kubernetes.io/name=dlock --prefix --tail=40"} {
		output, _ := c.Kubectl(ctx, "", append(strings.Fields(args), "--namespace="+namespace)...) // the output has any error
		report.WriteString(output)
	}
	return report.String()
}
