package drivertest

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/google/go-cmp/cmp"
	"golang.org/x/sync/errgroup"

	"github.com/dlock-io/dlock/backends"
	"github.com/dlock-io/dlock/test/servers"
)

var recordTests = []test{
	{"TheFirstRecordStays", func(s *scene) {
		a, b, first := s.open(), s.open(), newRecord(oddText, "ada")
		s.records(a, first, first)
		s.records(a, first, first)
		s.must(a.Close())
		s.records(b, newRecord(oddText, "bo"), first)
	}},
	{"RecordsDifferByKeyAndID", func(s *scene) {
		d := s.open()
		for i, text := range oddKeys {
			byID, byName, global := newRecord(text, fmt.Sprint("id-", i)), newRecord("1", fmt.Sprint("name-", i)), newRecord("1", fmt.Sprint("global-", i))
			byName.Key.Name, global.Key = text, backends.Key{Name: text}
			for _, r := range []backends.Record{byID, byName, global} {
				s.records(d, r, r)
			}
		}
	}},
	{"SettleMarksSuccessAndClearsFailure", func(s *scene) {
		a, b, failed, retry := s.open(), s.open(), newRecord("order-1", "ada"), newRecord("order-1", "bo")
		s.records(a, failed, failed)
		s.must(b.Settle(s.ctx, failed))
		s.records(a, retry, retry)
		retry.Succeeded = true
		s.must(b.Settle(s.ctx, retry))
		s.must(b.Settle(s.ctx, retry))
		s.records(a, newRecord("order-1", "cy"), retry)
	}},
	{"SettleSparesAnotherClaimsRecordAndCreatesNone", func(s *scene) {
		d, first, other := s.open(), newRecord("order-1", "ada"), newRecord("order-1", "bo")
		for range 2 { // with no record, then with the first
			for _, other.Succeeded = range []bool{false, true} {
				s.must(d.Settle(s.ctx, other))
			}
			s.records(d, first, first)
		}
	}},
	{"OneOfManyConcurrentRecordsWins", func(s *scene) {
		drivers, got := []backends.Driver{s.open(), s.open()}, make([]backends.Record, 8)
		var calls errgroup.Group
		for i := range got {
			calls.Go(func() (err error) {
				got[i], err = drivers[i%2].Record(s.ctx, newRecord("order-1", fmt.Sprint("claim-", i)), time.Hour)
				return err
			})
		}
		s.must(calls.Wait())
		for _, r := range got {
			if r != got[0] || r.Claim == "" {
				s.Fatalf("the callers disagree: %+v", got)
			}
		}
	}},
	{"RecordsExpireByThemselvesSettledOrNot", func(s *scene) {
		d, start := s.open(), time.Now()
		settled, untouched, next := newRecord("order-1", "ada"), newRecord("order-2", "ada"), newRecord("order-1", "bo")
		for _, r := range []backends.Record{untouched, settled} { // a stall can outlast one as it is written
			s.eventually("a short record", func(ctx context.Context) error { return servers.ErrorOf(d.Record(ctx, r, s.ShortLease)) })
		}
		settled.Succeeded = true
		s.must(d.Settle(s.ctx, settled))
		s.eventually("the record's end", func(ctx context.Context) error {
			got, err := d.Record(ctx, next, time.Hour)
			if err == nil && got != next {
				return errors.New("it is still there")
			}
			return err
		})
		if kept := time.Since(start); kept < s.ShortLease*9/10 {
			s.Errorf("a record for %v was kept for %v", s.ShortLease, kept)
		}
		s.must(d.Settle(s.ctx, next))
		if s.Residue != nil {
			s.leavesNothing(d)
		}
	}},
}

func newRecord(id, claim string) backends.Record {
	return backends.Record{Key: backends.Key{Space: "shop", Name: "orders"}, ID: id, Claim: claim}
}

func (s *scene) record(d backends.Driver, r backends.Record, remember time.Duration) backends.Record {
	s.Helper()
	got, err := d.Record(s.ctx, r, remember)
	s.must(err)
	return got
}

// records offers r, and requires that want is then in the store.
func (s *scene) records(d backends.Driver, r, want backends.Record) {
	s.Helper()
	if diff := cmp.Diff(want, s.record(d, r, time.Hour)); diff != "" {
		s.Fatalf("the stored record (-want +got):\n%s", diff)
	}
}
