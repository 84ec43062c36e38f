package drivertest

import (
	"crypto/rand"
	"errors"
	"time"

	"github.com/dlock-io/dlock/backends"
	"github.com/dlock-io/dlock/test/servers"
)

var leaseTests = []test{
	{"CloseReleasesNothingAndTheLeaseThenEnds", func(s *scene) {
		b, a, bo := s.open(), s.openWith(s.ShortLease), exclusive("bo")
		held := s.holds(a, exclusive("ada"))
		s.must(a.Close())
		next, err := Await(s.ctx, b, bo, 0)
		s.must(err)
		s.notGoneEarly(next.Granted(), held.Deadline)
		s.rises(held.Token, next.Token)
		s.release(b, bo)
		s.leavesNothing(b)
	}},
	{"RenewalKeepsHoldersAndWaiters", func(s *scene) {
		d := s.openWith(2 * s.ShortLease)
		s.must(servers.Poll(s.ctx, func() error { return s.outlastALease(d) }))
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

// outlastALease renews a holder and a waiter until well past their first deadline.
// It returns an error if a stall may have let them expire.
func (s *scene) outlastALease(d backends.Driver) error {
	key := rand.Text()
	entries := []backends.Entry{NewEntry(key, "ada", 1), NewEntry(key, "bo", 1)}
	entries[0].Owner, entries[1].Owner = key, key
	holder := s.holds(d, entries[0])
	waiter := s.acquire(d, entries[1], 0)
	s.notGoneEarly(waiter.Granted(), holder.Deadline)
	deadlines, end := []time.Time{holder.Deadline, waiter.Deadline}, waiter.Deadline.Add(s.ShortLease/2)
	for done := false; !done && s.ctx.Err() == nil; time.Sleep(s.ShortLease / 8) {
		sent := time.Now()
		done = sent.After(end)
		for i, renewal := range d.Renew(s.ctx, entries) {
			if errors.Is(renewal.Err, backends.ErrLost) {
				s.notGoneEarly(true, deadlines[i])
				return renewal.Err
			}
			if renewal.Err == nil {
				deadlines[i] = renewal.Deadline
			}
			done = done && deadlines[i].After(sent.Add(s.ShortLease))
		}
	}
	if s.ctx.Err() != nil {
		return errors.New("no renewal gave half a lease")
	}
	return s.diffEntries(s.ctx, d, key, entries...)
}

func (s *scene) lost(d backends.Driver, e backends.Entry) {
	s.Helper()
	if err := s.renew(d, e).Err; !errors.Is(err, backends.ErrLost) {
		s.Fatalf("renewing %s: %v, want ErrLost", e.Label, err)
	}
}
