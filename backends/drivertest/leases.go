package drivertest

import (
	"errors"
	"time"

	"github.com/dlock-io/dlock/backends"
)

var leaseTests = []test{
	{"CloseReleasesNothingAndTheLeaseThenEnds", func(s *scene) {
		b, a, bo := s.open(), s.openWith(s.ShortLease), exclusive("bo")
		held := s.holds(a, exclusive("ada"))
		s.must(a.Close())
		next, err := Await(s.ctx, b, bo, 0)
		s.must(err)
		if early := time.Until(held.Deadline); early > 0 {
			s.Errorf("the lock moved on %v before its deadline", early)
		}
		s.rises(held.Token, next.Token)
		s.release(b, bo)
		s.leavesNothing(b)
	}},
	{"RenewalKeepsHoldersAndWaiters", func(s *scene) {
		// Twice the short lease, so that a busy machine does not miss a renewal.
		a, ada, bo := s.openWith(2*s.ShortLease), exclusive("ada"), exclusive("bo")
		s.holds(a, ada)
		first := s.waits(a, bo).Deadline
		for end := first.Add(s.ShortLease / 2); time.Now().Before(end); time.Sleep(s.ShortLease / 8) {
			sent := time.Now()
			for _, renewal := range a.Renew(s.ctx, []backends.Entry{ada, bo}) {
				s.must(renewal.Err)
				if renewal.Deadline.Before(sent.Add(s.ShortLease)) {
					s.Fatalf("a renewal gave only %v", renewal.Deadline.Sub(sent))
				}
			}
		}
		s.hasEntries(a, "east", ada, bo)
	}},
	{"RenewAnswersInOrderAndCreatesNothing", func(s *scene) {
		d := s.open()
		entries := []backends.Entry{NewEntry("a", "kept", 1), NewEntry("b", "expired", 1), NewEntry("c", "kept", 1), NewEntry("d", "released", 1)}
		for _, e := range entries {
			s.holds(d, e)
		}
		s.must(s.Expire(s.ctx, s.prefix, entries[1]))
		s.release(d, entries[3])
		entries = append(entries, NewEntry("e", "never acquired", 1))
		renewals := d.Renew(s.ctx, entries)
		if len(renewals) != len(entries) {
			s.Fatalf("%d answers for %d entries", len(renewals), len(entries))
		}
		for i, e := range entries {
			want := backends.ErrLost
			if e.Label == "kept" {
				want = nil
			}
			if !errors.Is(renewals[i].Err, want) {
				s.Errorf("renewing the %s entry: %v, want %v", e.Label, renewals[i].Err, want)
			}
		}
		s.hasEntries(d, "east", entries[0], entries[2])
		if got := d.Renew(s.ctx, nil); len(got) != 0 {
			s.Errorf("renewing nothing: %v", got)
		}
	}},
	{"ALostEntryJoinsAtTheBack", func(s *scene) {
		a, b, ada, bo := s.open(), s.open(), exclusive("ada"), exclusive("bo")
		s.holds(a, ada)
		s.waits(b, bo)
		s.must(s.Expire(s.ctx, s.prefix, ada))
		between := s.wakes(b, bo)
		if s.waits(a, ada).Adopted {
			s.Error("an entry that was gone counts as adopted")
		}
		s.release(b, bo)
		s.rises(between.Token, s.wakes(a, ada).Token)
		s.must(s.renew(a, ada).Err)
	}},
}

var takeoverTests = []test{
	{"AnotherProcessCanRelease", func(s *scene) {
		a, b, ada := s.open(), s.open(), exclusive("ada")
		s.holds(a, ada)
		s.release(b, ada)
		s.lost(a, ada)
		s.holds(b, exclusive("bo"))
	}},
	{"AdoptionKeepsThePlace", func(s *scene) {
		old, successor, other := s.open(), s.open(), s.open()
		ada, bo, cy := exclusive("ada"), exclusive("bo"), exclusive("cy")
		first := s.holds(old, ada)
		s.waits(old, bo)
		s.waits(other, cy)

		waiter, holder := s.waits(successor, bo), s.holds(successor, ada)
		if !waiter.Adopted || !holder.Adopted || holder.Token < first.Token {
			s.Errorf("after token %d, adoption gave %+v and %+v", first.Token, holder, waiter)
		}
		s.lost(old, ada)
		s.lost(old, bo)
		s.must(s.renew(successor, ada).Err)
		s.hasEntries(other, "east", ada, bo, cy)

		s.release(successor, ada)
		s.waits(other, cy)
		second := s.wakes(successor, bo)
		s.rises(holder.Token, second.Token)
		s.release(successor, bo)
		s.rises(second.Token, s.wakes(other, cy).Token)
	}},
	{"AnAdoptedEntryOutlivesItsFirstProcess", func(s *scene) {
		successor, old := s.open(), s.openWith(s.ShortLease)
		ada, witness, next := exclusive("ada"), NewEntry("other", "witness", 1), NewEntry("other", "next", 1)
		s.holds(old, ada)
		s.holds(old, witness)
		s.holds(successor, ada)
		s.must(old.Close())
		_, err := Await(s.ctx, successor, next, 0) // until the old leases have ended
		s.must(err)
		s.must(s.renew(successor, ada).Err)
		s.waits(successor, exclusive("bo"))
	}},
	{"AnEntryCanBeAdoptedBack", func(s *scene) {
		a, b, ada := s.open(), s.open(), exclusive("ada")
		s.holds(a, ada)
		s.waits(b, exclusive("bo"))
		s.holds(b, ada)
		s.holds(a, ada)
		s.lost(b, ada)
		s.must(s.renew(a, ada).Err)
	}},
}

func (s *scene) lost(d backends.Driver, e backends.Entry) {
	s.Helper()
	if err := s.renew(d, e).Err; !errors.Is(err, backends.ErrLost) {
		s.Fatalf("renewing %s: %v, want ErrLost", e.Label, err)
	}
}
