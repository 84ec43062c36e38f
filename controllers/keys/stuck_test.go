package keys

import (
	"context"
	"errors"
	"testing"
	"testing/synctest"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/dlock-io/dlock/api/v1alpha1"
)

type failingLister struct {
	client.Client
	err   error
	calls int
}

func (l *failingLister) List(context.Context, client.ObjectList, ...client.ListOption) error {
	l.calls++
	return l.err
}

func TestOnlyAFailureThatCanPassDelaysTheVerdictOnAPull(t *testing.T) {
	for failure, wantRetry := range map[error]bool{
		apierrors.NewForbidden(corev1.Resource("events"), "", errors.New("the role lacks the rule")): false,
		apierrors.NewServiceUnavailable("restarting"):                                                true,
	} {
		p := &pass{engine: &engine{ctx: t.Context(), Options: Options{Client: &failingLister{err: failure}}}}
		pulling, err := p.pulling(&claim{DistributedLock: &v1alpha1.DistributedLock{}, pod: &pod{}})
		if pulling || (err != nil) != wantRetry {
			t.Errorf("after %q, pulling is %t, with the error %v", failure, pulling, err)
		}
	}
}

func TestAFailedListOfEventsIsNotRepeatedAtOnce(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		lister := &failingLister{err: apierrors.NewServiceUnavailable("restarting")}
		p := &pass{engine: &engine{ctx: t.Context(), Options: Options{Client: lister, StuckAfter: 5 * time.Minute}}}
		c := &claim{DistributedLock: &v1alpha1.DistributedLock{}, pod: &pod{}}
		for range 90 {
			if pulling, err := p.pulling(c); !pulling && err == nil {
				t.Fatal("the pod counts as stuck, though its Events are unknown")
			}
			time.Sleep(time.Second)
		}
		if lister.calls != 2 {
			t.Errorf("90 seconds of passes made %d lists, want one a minute", lister.calls)
		}
	})
}
