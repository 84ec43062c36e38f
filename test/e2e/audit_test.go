package e2e

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	corev1 "k8s.io/api/core/v1"
	eventsv1 "k8s.io/api/events/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/dlock-io/dlock/api/v1alpha1"
	"github.com/dlock-io/dlock/test/rig"
)

func TestAuditTrailTellsWhatHappened(t *testing.T) {
	t.Parallel()
	s := cluster.Scene(t)
	orders := v1alpha1.DistributedLockSpec{Key: "orders"}

	s.Claim("alone", v1alpha1.DistributedLockSpec{Key: "quiet"})
	s.Delete(s.Await("alone", v1alpha1.Held))
	pod := s.Pod("migrate", map[string]string{v1alpha1.AnnotationLock: "orders"})
	s.Run(pod, s.Node())
	s.Claim("next", v1alpha1.DistributedLockSpec{Key: "orders", Holder: &v1alpha1.Holder{Identity: "ana\x1b[2J"}})
	s.Await("next", v1alpha1.Waiting, v1alpha1.ReasonQueued)
	orders.WaitTimeout = v1alpha1.NewDuration(100 * time.Millisecond)
	s.Claim("impatient", orders)
	s.Await("impatient", v1alpha1.Failed, v1alpha1.ReasonTimedOut)
	s.Finish(pod, 0)
	next := s.Await("next", v1alpha1.Held)
	twin := s.Claim("twin", v1alpha1.DistributedLockSpec{Key: "orders", Backend: s.Backend(rig.KubernetesSpec())})
	s.Await("twin", v1alpha1.Held)
	s.Patch(next, func() { metav1.SetMetaDataAnnotation(&next.ObjectMeta, v1alpha1.AnnotationBreak, "hung") })
	s.Delete(s.Await("next", v1alpha1.Failed, v1alpha1.ReasonBroken))
	s.Delete(twin)

	awaitHistory(s, "alone Deleted", "pod/migrate PodEnded", "ana\x1b[2J Broken", "twin Deleted")
	awaitLines(s, func() []string { return auditLog(s, cluster) },
		"granted alone", "released alone", "granted pod/migrate", "timed out impatient", "released pod/migrate",
		"granted ana\x1b[2J", "granted twin", "broken ana\x1b[2J", "released twin")
	awaitLines(s, func() []string { return auditEvents(s) },
		"impatient LockTimedOut", "migrate LockAcquired", "migrate LockReleased", "next LockAcquired", "next LockBroken", "twin KeyOnTwoBackends")

	viewer, err := cluster.As(s.Context(), "viewer-"+s.Namespace, s.Namespace, "view")
	s.Must(err)
	binary, err := rig.Binary()
	s.Must(err)
	table, err := rig.Output(viewer.Command(s.Context(), binary, "history", "orders", "--at", next.Status.AcquiredAt.Format("15:04")))
	s.Must(err)
	if !strings.Contains(table, `ana\x1b[2J`) || !strings.Contains(table, "Broken (by admin: hung)") || strings.Contains(table, "alone") {
		t.Errorf("dlock history printed:\n%s", table)
	}
	text, err := rig.Output(s.Command(s.Context(), binary, "history", "-A", "--since", "1h", "-o", "json"))
	s.Must(err)
	type hold struct{ Namespace, Claim, RequestedBy string }
	var holds []hold
	s.Must(json.Unmarshal([]byte(text), &holds))
	if !slices.Contains(holds, hold{s.Namespace, "alone", "admin"}) {
		t.Errorf("dlock history -A printed:\n%s", text)
	}
	text, err = rig.Output(viewer.Command(s.Context(), binary, "history", "--at", "2020-01-01"))
	if err != nil || !strings.Contains(text, "the record has none that ended before") {
		t.Errorf("asked about a time before the record, dlock history printed %q, %v", text, err)
	}

	owner, err := cluster.As(s.Context(), "owner-"+s.Namespace, s.Namespace, "admin")
	s.Must(err)
	if err := owner.Client.DeleteAllOf(s.Context(), &v1alpha1.LockHistory{}, client.InNamespace(s.Namespace)); !apierrors.IsForbidden(err) {
		t.Errorf("a namespace's admin deleted its history: %v", err)
	}
}

func TestHistorySurvivesCrashesAndFloods(t *testing.T) {
	t.Parallel()
	c := rig.New(t, rig.Options{Replicas: 2, NoWebhooks: true, OperatorArgs: []string{"--history-size=8", "--leader-lease=2s"}})
	s, flood, doomed := c.Scene(t), c.Scene(t), c.Scene(t)
	hold := func(s *rig.Scene, name string) *v1alpha1.DistributedLock {
		s.Claim(name, v1alpha1.DistributedLockSpec{Key: name})
		return s.Await(name, v1alpha1.Held)
	}
	killLeader := func() {
		leader, err := c.Leader(s.Context())
		s.Must(err)
		leader.Kill()
	}

	long := hold(s, "long")
	awaitHistory(s, "long ")
	s.Delete(hold(s, "just-before"))
	killLeader()
	awaitHistory(s, "long ", "just-before Deleted")

	// A namespace that is being deleted takes no new page, which is no failure.
	last := hold(doomed, "last")
	s.Delete(&corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: doomed.Namespace}})
	s.Must(s.Client.DeleteAllOf(s.Context(), &v1alpha1.LockHistory{}, client.InNamespace(doomed.Namespace)))
	s.Delete(last)
	var latest []string
	for i := range 12 {
		flood.Delete(hold(flood, fmt.Sprint("flood-", i)))
		latest = append(latest, fmt.Sprint("flood-", i, " Deleted"))
	}
	flood.Eventually(func() error {
		if got := storedHistory(flood); len(got) < 6 || len(got) > 7 || !slices.Equal(got, latest[12-len(got):]) {
			return fmt.Errorf("the flood left %q", got)
		}
		return nil
	})

	killLeader()
	s.Delete(long)
	_, err := c.StartOperator(s.Context())
	s.Must(err)
	awaitHistory(s, "long Unobserved", "just-before Deleted")
	s.Eventually(func() error { return mentions(strings.Join(auditLog(s, c), "\n"), "released long") })
	for _, operator := range c.Operators() {
		if strings.Contains(operator.Logs(), "history of namespace "+doomed.Namespace+": lockhistories") {
			t.Errorf("the namespace's refusal counted as a failure:\n%s", operator.LogTail())
		}
	}
}

func awaitLines(s *rig.Scene, read func() []string, want ...string) {
	s.T.Helper()
	s.Eventually(func() error {
		if diff := cmp.Diff(want, read()); diff != "" {
			return fmt.Errorf("(-want +got):\n%s", diff)
		}
		return nil
	})
}

func awaitHistory(s *rig.Scene, want ...string) {
	s.T.Helper()
	awaitLines(s, func() []string { return storedHistory(s) }, want...)
}

// storedHistory lists the holder and reason of each hold on the pages, oldest first.
func storedHistory(s *rig.Scene) (lines []string) {
	var pages v1alpha1.LockHistoryList
	s.Must(s.Client.List(s.Context(), &pages, client.InNamespace(s.Namespace)))
	var holds []v1alpha1.Hold
	for _, page := range pages.Items {
		holds = append(holds, page.Holds...)
	}
	slices.SortFunc(holds, func(a, b v1alpha1.Hold) int { return a.AcquiredAt.Compare(b.AcquiredAt.Time) })
	for _, hold := range holds {
		lines = append(lines, hold.Holder+" "+string(hold.Reason))
	}
	return lines
}

// auditLog lists the message and claimant of each line about the scene's claims.
func auditLog(s *rig.Scene, c *rig.Cluster) (lines []string) {
	for _, operator := range c.Operators() {
		for text := range strings.Lines(operator.Logs()) {
			var line struct{ Msg, Namespace, Claimant string }
			if strings.Contains(text, s.Namespace) && json.Unmarshal([]byte(text), &line) == nil && line.Namespace == s.Namespace && line.Claimant != "" {
				lines = append(lines, line.Msg+" "+line.Claimant)
			}
		}
	}
	return lines
}

// auditEvents lists the object and reason of each Event that the audit trail wrote, sorted.
func auditEvents(s *rig.Scene) (lines []string) {
	var events eventsv1.EventList
	s.Must(s.Client.List(s.Context(), &events, client.InNamespace(s.Namespace)))
	for _, event := range events.Items {
		if event.Action == "Audit" {
			lines = append(lines, event.Regarding.Name+" "+event.Reason)
		}
	}
	slices.Sort(lines)
	return lines
}
