// Package drivertest is the conformance suite for backends.Driver.
package drivertest

import (
	"context"
	"testing"
	"time"

	"github.com/dlock-io/dlock/backends"
)

// Harness is what the suite needs of one running store. Each test has a prefix
// of its own, so other tests may share the store unless Wipe is set.
type Harness struct {
	// Config has the store's credentials, and its addresses as host:port. The
	// suite fills in Prefix and Lease.
	Config backends.Config
	// Open opens a new driver on the store, as another process would.
	Open func(backends.Config) (backends.Driver, error)
	// OpenVia is Open for a driver that learns more addresses from its store: it
	// must dial route(address) for each. If it is nil, the suite puts its fault
	// proxies into Config.Addresses instead.
	OpenVia func(c backends.Config, route func(address string) string) (backends.Driver, error)
	// Expire removes one entry behind its driver's back, as its lease's end would.
	Expire func(ctx context.Context, prefix backends.Prefix, e backends.Entry) error
	// Residue lists, with the store's own client, the raw names under prefix,
	// but for the fixed few that outlast all keys, such as the token counter.
	Residue func(ctx context.Context, prefix backends.Prefix) ([]string, error)
	// Wipe makes the store lose all its data. If it is set, the test of data
	// loss runs first, and alone.
	Wipe func(ctx context.Context) error
	// ShortLease is the lease in tests that wait for one to end. The default is 2 s.
	ShortLease time.Duration
	// ExclusiveOnly says that any limit but 1 gets ErrUnsupported.
	ExclusiveOnly bool
	// NoTakeover says that only the driver that made an entry adopts or releases it.
	NoTakeover bool
}

type test struct {
	name string
	run  func(*scene)
}

// Run tests the whole contract, RunRecords included.
func Run(t *testing.T, h Harness) {
	if h.Wipe != nil {
		t.Run("DataLossIsReportedAndTokensGoOnRising", func(t *testing.T) { dataLoss(newScene(t, h)) })
	}
	runAll(t, h, entryTests, queueTests, leaseTests, faultTests, tokenTests, recordTests)
	if !h.NoTakeover {
		runAll(t, h, takeoverTests)
	}
	if h.ExclusiveOnly {
		runAll(t, h, []test{{"OtherModesAreUnsupported", otherModesAreUnsupported}})
	} else {
		runAll(t, h, sharingTests)
	}
}

// RunRecords tests Record and Settle. It needs only Open, and uses Residue if set.
func RunRecords(t *testing.T, h Harness) { runAll(t, h, recordTests) }

func runAll(t *testing.T, h Harness, groups ...[]test) {
	for _, group := range groups {
		for _, test := range group {
			t.Run(test.name, func(t *testing.T) {
				t.Parallel()
				test.run(newScene(t, h))
			})
		}
	}
}
