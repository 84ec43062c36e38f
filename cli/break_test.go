package cli

import (
	"strings"
	"testing"
	"time"

	"github.com/spf13/cobra"

	"github.com/dlock-io/dlock/api/v1alpha1"
)

func TestBreakSaysWhatBlocksAKeyThatNoClaimHolds(t *testing.T) {
	for reason, want := range map[v1alpha1.Reason]string{
		v1alpha1.ReasonHeldElsewhere:      "where it was taken: etcd key orders-db/694d",
		v1alpha1.ReasonBackendUnavailable: "ana waits",
	} {
		claims := scenery(time.Now(), "shop ana awaits orders-db").claims
		claims[0].Status.Reason, claims[0].Status.BlockedBy = reason, "etcd key orders-db/694d"
		if targets, err := new(breakFlags).choose(new(cobra.Command), claims); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("with a waiter that is %s, break chose %v, %v; want an error with %q", reason, targets, err, want)
		}
	}
}
