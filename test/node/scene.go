package node

import (
	"context"
	"errors"
	"fmt"
	"os"
	"testing"
	"time"

	"github.com/go-logr/logr"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/log"

	"github.com/dlock-io/dlock/test/rig"
)

// Patience is how long a test waits for containers. Each takes a second or two
// to start, and a lock makes them take turns.
const Patience = 5 * time.Minute

// Main is the body of a TestMain whose tests share *cluster, after steps such
// as (*Cluster).Install. It returns the exit code.
func Main(m *testing.M, cluster **Cluster, steps ...func(*Cluster, context.Context) error) int {
	log.SetLogger(logr.Discard())
	if err := run(m, cluster, steps); err != nil {
		fmt.Fprintln(os.Stderr, err)
		return 1
	}
	return 0
}

func run(m *testing.M, cluster **Cluster, steps []func(*Cluster, context.Context) error) (err error) {
	if err := Enter(); err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(context.Background(), Patience)
	defer cancel()
	c, err := Connect(ctx)
	if err != nil {
		return err
	}
	defer func() {
		ctx, cancel := context.WithTimeout(context.Background(), Patience)
		defer cancel()
		if err != nil {
			fmt.Fprint(os.Stderr, c.Report(ctx, rig.Namespace))
		}
		err = errors.Join(err, c.Stop(ctx))
	}()
	for _, step := range steps {
		if err := step(c, ctx); err != nil {
			return err
		}
	}
	if *cluster = c; m.Run() != 0 {
		return errors.New("tests failed")
	}
	return nil
}

// Scene is one test's namespace and journal. It ends with the test, and a failed
// test logs its pods, claims and runs. Of rig.Scene, leave alone what plays a node.
type Scene struct {
	*rig.Scene
	Journal *Journal
}

// Scene makes a namespace and a journal for the test.
func (c *Cluster) Scene(t testing.TB) *Scene {
	t.Helper()
	s := &Scene{}
	// Registered first, so that it runs after all that reads the namespace.
	t.Cleanup(func() {
		if s.Scene != nil {
			s.end()
		}
	})
	s.Scene = c.User.Scene(t)
	var err error
	s.Journal, err = c.NewJournal(s.Context(), s.Namespace)
	s.Must(err)
	return s
}

func (s *Scene) end() {
	ctx, cancel := context.WithTimeout(context.Background(), rig.Patience)
	defer cancel()
	if s.T.Failed() {
		runs, readErr := s.Journal.Read(ctx)
		pods, getErr := s.Kubectl(ctx, "", "get", "pods,events", "--namespace="+s.Namespace)
		s.T.Logf("%s%s%v", runs, pods, errors.Join(readErr, getErr))
	}
	if err := s.Client.Delete(ctx, &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: s.Namespace}}); err != nil {
		s.T.Error(err)
	}
}

// Context ends Patience from now, or with the test.
func (s *Scene) Context() context.Context {
	ctx, cancel := context.WithTimeout(s.T.Context(), Patience)
	s.T.Cleanup(cancel)
	return ctx
}

// AwaitRollout waits until a workload, such as deployment/web, has rolled out.
func (s *Scene) AwaitRollout(workload string) {
	s.T.Helper()
	_, err := s.Kubectl(s.Context(), "", "rollout", "status", "--namespace="+s.Namespace, workload)
	s.Must(err)
}

// Pod creates a pod from the journal's Template, after changes.
func (s *Scene) Pod(name string, annotations map[string]string, work Work, changes ...func(*corev1.Pod)) *corev1.Pod {
	s.T.Helper()
	spec := func(pod *corev1.Pod) { pod.Spec = s.Journal.Template(nil, work).Spec }
	return s.Scene.Pod(name, annotations, append([]func(*corev1.Pod){spec}, changes...)...)
}

// Finish tells a pod's running container to end with an exit code.
func (s *Scene) Finish(pod, container string, code int) {
	s.T.Helper()
	s.Must(s.Journal.Finish(s.Context(), pod, container, code))
}

// Runs reads the journal.
func (s *Scene) Runs() Runs {
	s.T.Helper()
	runs, err := s.Journal.Read(s.Context())
	s.Must(err)
	return runs
}

// AwaitRuns reads the journal until done accepts it.
func (s *Scene) AwaitRuns(done func(Runs) bool) Runs {
	s.T.Helper()
	for deadline := time.Now().Add(Patience); time.Now().Before(deadline); time.Sleep(250 * time.Millisecond) {
		if runs := s.Runs(); done(runs) {
			return runs
		}
	}
	s.T.Fatalf("the journal is not as wanted after %v", Patience)
	return nil
}

// AwaitStarted waits until n containers have started.
func (s *Scene) AwaitStarted(n int) Runs {
	s.T.Helper()
	return s.AwaitRuns(func(runs Runs) bool { return len(runs) >= n })
}

// AwaitEnded waits until n containers have recorded their end, and returns all the runs.
func (s *Scene) AwaitEnded(n int) Runs {
	s.T.Helper()
	return s.AwaitRuns(func(runs Runs) bool { return len(runs.Ended()) >= n })
}
