package config_test

import (
	"maps"
	"os/exec"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/dlock-io/dlock/test/rig"
	"github.com/dlock-io/dlock/test/servers"
)

func run(t *testing.T, program string, args ...string) (string, error) {
	t.Helper()
	path, err := servers.Program(program)
	if err != nil {
		t.Fatal(err)
	}
	cmd := exec.CommandContext(t.Context(), path, args...)
	cmd.Env = append(cmd.Environ(), "KUBECONFIG=/dev/null") // whose warnings would mix with the YAML
	return rig.Output(cmd)
}

// render returns the objects that a program prints, by "Kind namespace/name".
func render(t *testing.T, program string, args ...string) map[string]*unstructured.Unstructured {
	t.Helper()
	text, err := run(t, program, args...)
	if err != nil {
		t.Fatal(err)
	}
	list, err := rig.ParseManifests([]byte(text))
	if err != nil {
		t.Fatal(err)
	}
	objects := map[string]*unstructured.Unstructured{}
	for _, o := range list {
		objects[o.GetKind()+" "+o.GetNamespace()+"/"+o.GetName()] = o
	}
	return objects
}

func TestChartInstallsWhatKustomizeDoes(t *testing.T) {
	want := render(t, "kubectl", "kustomize", "default")
	delete(want, "Namespace /dlock-system") // Helm makes its own
	chartRenders(t, want, "image=dlock:dev")
	chartRenders(t, want, "image=dlock:dev,monitoring=null") // as under --reuse-values, from a release without it

	maps.Copy(want, render(t, "kubectl", "kustomize", "monitoring"))
	chartRenders(t, want, "image=dlock:dev,monitoring.enabled=true")
	chartRenders(t, want, "image=dlock:dev,monitoring.enabled=true,monitoring.labels=null")
}

func chartRenders(t *testing.T, want map[string]*unstructured.Unstructured, values string) {
	t.Helper()
	got := render(t, "helm", "template", "dlock", "chart", "--include-crds", "--namespace=dlock-system", "--set="+values)
	// kustomize adds blank lines to folded text.
	sameWords := cmp.Comparer(func(a, b string) bool { return slices.Equal(strings.Fields(a), strings.Fields(b)) })
	if diff := cmp.Diff(want, got, sameWords); diff != "" {
		t.Errorf("--set %s: run `make generate`, or list a new file in its kustomization.yaml (-kustomize +chart):\n%s", values, diff)
	}
}

func TestUninstallCanFindEveryObjectByItsLabel(t *testing.T) {
	for name, o := range render(t, "kubectl", "kustomize", "default") {
		if o.GetKind() != "CustomResourceDefinition" && o.GetLabels()["app.kubernetes.io/name"] != "dlock" {
			t.Errorf("%s lacks the label app.kubernetes.io/name=dlock", name)
		}
	}
}

func TestChartTakesValues(t *testing.T) {
	objects := render(t, "helm", "template", "dlock", "chart", "--namespace=123", "--values=testdata/values.yaml")
	for name, o := range objects {
		if text, _ := o.MarshalJSON(); strings.Contains(string(text), "dlock-system") {
			t.Errorf("%s still names dlock-system: %s", name, text)
		}
	}
	if objects["LockBackend /default"] == nil || objects["Role kube-node-lease/dlock"] == nil || objects["Deployment 123/dlock"] == nil {
		t.Fatalf("an object is missing from %v", objects)
	}
	for name, want := range map[string]string{
		"ServiceMonitor 123/dlock": "prometheus", "PrometheusRule 123/dlock": "prometheus", "ConfigMap 123/dlock-dashboard": "prometheus",
		"Deployment 123/dlock": "",
	} {
		if o := objects[name]; o == nil || o.GetLabels()["release"] != want {
			t.Errorf("%s: want the label release=%s, got %v", name, want, o)
		}
	}
	var deployment appsv1.Deployment
	if err := runtime.DefaultUnstructuredConverter.FromUnstructured(objects["Deployment 123/dlock"].Object, &deployment); err != nil {
		t.Fatal(err)
	}
	pod := deployment.Spec.Template
	operator := pod.Spec.Containers[0]
	for name, diff := range map[string]string{
		"replicas":          cmp.Diff(int32(3), *deployment.Spec.Replicas),
		"image":             cmp.Diff("registry.example.com/dlock:v1", operator.Image),
		"imagePullPolicy":   cmp.Diff(corev1.PullAlways, operator.ImagePullPolicy),
		"imagePullSecrets":  cmp.Diff([]corev1.LocalObjectReference{{Name: "registry"}}, pod.Spec.ImagePullSecrets),
		"args":              cmp.Diff([]string{"--log-level=debug", "--default-backend=false"}, operator.Args[2:]),
		"resources":         cmp.Diff(corev1.ResourceList{"cpu": resource.MustParse("100m"), "memory": resource.MustParse("1Gi")}, operator.Resources.Requests),
		"nodeSelector":      cmp.Diff(map[string]string{"kubernetes.io/os": "linux", "pool": "system"}, pod.Spec.NodeSelector),
		"tolerations":       cmp.Diff([]corev1.Toleration{{Operator: "Exists"}}, pod.Spec.Tolerations),
		"affinity":          cmp.Diff(&corev1.Affinity{NodeAffinity: &corev1.NodeAffinity{}}, pod.Spec.Affinity),
		"priorityClassName": cmp.Diff("system-cluster-critical", pod.Spec.PriorityClassName),
		"podAnnotations":    cmp.Diff(map[string]string{"team": "platform"}, pod.Annotations),
	} {
		if diff != "" {
			t.Errorf("%s (-want +got):\n%s", name, diff)
		}
	}
}

func TestChartRefusesBadValues(t *testing.T) {
	for values, want := range map[string]string{
		"replicas=2":                     "make dist IMG=NAME",
		"image=a,replicaCount=2":         "replicaCount",
		"image=a,replicas=0":             "replicas",
		"image=a,monitoring=true":        "want object",
		"image=a,monitoring.enable=true": "'enable'",
		"image.tag=v1":                   "want string",
	} {
		if output, err := run(t, "helm", "template", "dlock", "chart", "--set="+values); err == nil || !strings.Contains(output, want) {
			t.Errorf("--set %s: want a refusal with %q, got %v", values, want, err)
		}
	}
}
