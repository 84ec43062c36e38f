package e2e

import (
	"crypto/rand"
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/dlock-io/dlock/api/v1alpha1"
	"github.com/dlock-io/dlock/backends"
	"github.com/dlock-io/dlock/backends/drivertest"
	"github.com/dlock-io/dlock/backends/incluster"
	"github.com/dlock-io/dlock/test/rig"
)

// onceLimit is the --once-limit of the shared cluster.
const onceLimit = 12

func TestRecordsInTheClusterConform(t *testing.T) {
	s := newDefaultScene(t)
	harness := drivertest.Harness{Open: func(c backends.Config) (backends.Driver, error) {
		return incluster.Open(s.Client, s.Namespace, string(c.Prefix), 1000), nil
	}}
	drivertest.RunRecords(t, harness)
}

func TestOnceIDPastANamespacesLimitIsRejectedAndNoRecordIsLost(t *testing.T) {
	s := newDefaultScene(t)
	once := func(id int) claimSpec { return claimSpec{Key: fmt.Sprint(id), Once: &v1alpha1.Once{ID: "request"}} }
	first := s.hold("first", once(0))
	for id := 1; id < onceLimit; id++ {
		s.ask(fmt.Sprint("claim-", id), once(id))
	}
	for id := 1; id < onceLimit; id++ {
		s.Delete(s.Await(fmt.Sprint("claim-", id), v1alpha1.Held))
	}

	s.ask("excess", once(onceLimit))
	s.says(s.Await("excess", v1alpha1.Failed, v1alpha1.ReasonRejected), fmt.Sprint(onceLimit, " once records"), "--once-limit")
	s.ask("repeat", once(1))
	s.Await("repeat", v1alpha1.Failed, v1alpha1.ReasonDuplicate)
	s.hold("plain", claimSpec{})
	storeScene{Scene: cluster.Scene(t), backend: s.backend}.hold("neighbour", once(onceLimit))

	s.annotate(first, v1alpha1.AnnotationRetry, "true") // which clears its record
	s.Delete(first)
	s.Eventually(func() error {
		claim := s.ask(strings.ToLower(rand.Text()), once(onceLimit))
		s.Eventually(func() error {
			s.Must(s.Client.Get(s.Context(), s.Key(claim.Name), claim))
			if claim.Phase() == v1alpha1.Waiting {
				return errors.New("the claim has had no answer")
			}
			return nil
		})
		return rig.InPhase(claim, v1alpha1.Held)
	})
}

func TestExpiredOnceRecordLeavesTheCluster(t *testing.T) {
	s := newDefaultScene(t)
	s.hold("claim", claimSpec{Once: &v1alpha1.Once{ID: s.Namespace, Remember: v1alpha1.NewDuration(5 * time.Second)}})
	records := func() (n int) {
		var leases coordinationv1.LeaseList
		s.Must(s.Client.List(t.Context(), &leases, client.InNamespace(rig.Namespace)))
		for _, lease := range leases.Items {
			if lease.Annotations[v1alpha1.AnnotationOnce] == s.Namespace {
				n++
			}
		}
		return n
	}
	if n := records(); n != 1 {
		t.Fatalf("there are %d records", n)
	}
	s.Eventually(func() error {
		if n := records(); n > 0 {
			return fmt.Errorf("%d records are left", n)
		}
		return nil
	})
}
