package drivertest

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"

	"github.com/dlock-io/dlock/backends"
)

// Keys that are special to some store, and pairs that a careless escape would merge.
var oddKeys = []string{
	"pay_lock:{1042}", "a}b", "a{}b", "{", "a", "A", "a/b", "a%2Fb", "a/", "/", ".", "..", "a*", "[a]", `"\`,
	"_meta", "lock-0000000001", "🔒", "заказ", strings.Repeat("k", 253), strings.Repeat("🔒", 253),
}

const oddText = "pod/\"ü\"\n\\ 🔒 %s ]] </b> \x00"

var entryTests = []test{
	{"AnEntryComesAndGoesWithoutResidue", func(s *scene) {
		d, ada, bo := s.open(), exclusive("ada"), exclusive("bo")
		if result := s.holds(d, ada); result.Adopted || len(result.Ahead) > 0 {
			s.Errorf("the first grant is %+v, want it new and behind nobody", result)
		}
		names, err := s.Residue(s.ctx, s.prefix)
		s.must(err)
		if len(names) == 0 {
			s.Error("the store shows nothing for a held lock")
		}
		s.waits(d, bo)
		s.release(d, bo, ada)
		s.leavesNothing(d)
	}},
	{"ARepeatedAcquireFindsItsOwnEntry", func(s *scene) {
		d, ada, bo := s.open(), exclusive("ada"), exclusive("bo")
		first := s.holds(d, ada)
		s.waits(d, bo)
		if again := s.holds(d, ada); !again.Adopted || again.Token < first.Token {
			s.Errorf("after %+v came %+v, want it adopted, with no lower token", first, again)
		}
		if !s.waits(d, bo).Adopted {
			s.Error("the waiter's second call did not find its entry")
		}
		s.hasEntries(d, "east", ada, bo)
	}},
	{"ReleasingAMissingEntryIsNoError", func(s *scene) {
		d, ada := s.open(), exclusive("ada")
		s.release(d, ada)
		s.holds(d, ada)
		s.release(d, ada, ada)
		s.leavesNothing(d)
	}},
	{"AStaleReleaseSparesTheSuccessor", func(s *scene) {
		a, b, ada, bo := s.open(), s.open(), exclusive("ada"), exclusive("bo")
		s.holds(a, ada)
		s.must(s.Expire(s.ctx, s.prefix, ada))
		s.holds(b, bo)
		s.release(a, ada)
		s.release(b, ada)
		s.must(s.renew(b, bo).Err)
		s.hasEntries(a, "east", bo)
		s.waits(a, exclusive("cy"))
	}},
	{"EntriesListsOneOwnersOnAllKeys", func(s *scene) {
		a, b := s.open(), s.open()
		holder, waiter, global, foreign := exclusive(oddText), exclusive("bo"), NewEntry("a/b", "", 1), exclusive("di")
		global.Key.Space, foreign.Owner = "", "east/2"
		s.hasEntries(b, "east")
		for _, e := range []backends.Entry{holder, waiter, global, foreign} {
			s.acquire(a, e, 0)
		}
		s.record(a, newRecord("order-1", "ada"), time.Hour)
		s.hasEntries(b, "east", holder, waiter, global)
		s.hasEntries(b, "east/2", foreign)
		s.hasEntries(b, "west")
	}},
	{"OddKeysAreLocksOfTheirOwn", func(s *scene) {
		a, b := s.open(), s.open()
		var held []backends.Entry
		for _, name := range oddKeys {
			for _, space := range []string{"shop", ""} {
				e := NewEntry(name, "ada", 1)
				e.Key.Space = space
				s.holds(a, e)
				held = append(held, e)
			}
		}
		s.hasEntries(b, "east", held...)
		for _, e := range held {
			rival := exclusive("bo")
			rival.Key = e.Key
			s.waits(b, rival)
			s.must(s.renew(a, e).Err)
			s.release(a, e)
			s.wakes(b, rival)
			s.release(b, rival)
		}
		s.leavesNothing(a)
	}},
	{"PrefixesDoNotMeet", func(s *scene) {
		a, ada := s.open(), exclusive("ada")
		s.prefix += "x"
		s.holds(s.open(), exclusive("bo"))
		s.holds(a, ada)
		s.hasEntries(a, "east", ada)
	}},
	{"VerbatimKeysLock", func(s *scene) {
		ada, bo, unique := exclusive("ada"), exclusive("bo"), string(s.prefix)
		ada.Key, ada.Owner = backends.Key{Name: unique + ":{1042}"}, unique
		bo.Key, s.prefix = ada.Key, ""
		a, b := s.open(), s.open()
		first := s.holds(a, ada)
		s.waits(b, bo)
		s.hasEntries(b, unique, ada)
		s.release(a, ada)
		s.rises(first.Token, s.wakes(b, bo).Token)
		s.release(b, bo)

		ada.Key.Name = s.prefix.Meta("token")
		if _, err := a.Acquire(s.ctx, ada, 0); !errors.Is(err, backends.ErrUnsupported) {
			s.Errorf("acquiring a reserved name: %v, want ErrUnsupported", err)
		}
	}},
	{"CheckReportsTheLease", func(s *scene) {
		d := s.open()
		health, err := d.Check(s.ctx)
		s.must(err)
		sent := time.Now()
		deadline := s.holds(d, exclusive("ada")).Deadline
		if deadline.Before(sent.Add(health.Lease/2)) || time.Until(deadline) > health.Lease {
			s.Errorf("the deadline is %v after the request, under a lease of %v", deadline.Sub(sent), health.Lease)
		}
	}},
	{"BadAddressesAreRefusedWithoutTheirPassword", func(s *scene) {
		for _, addresses := range [][]string{nil, {"ada:hunter2@127.0.0.1:1"}, {"127.0.0.1:99999"}} {
			c := s.config(longLease)
			c.Addresses = addresses
			if _, err := s.Open(c); !errors.Is(err, backends.ErrConfig) || strings.Contains(err.Error(), "hunter2") {
				s.Errorf("opening %q: %v, want ErrConfig with no password", addresses, err)
			}
		}
	}},
}

func (s *scene) hasEntries(d backends.Driver, owner string, want ...backends.Entry) {
	s.Helper()
	if diff := s.diffEntries(s.ctx, d, owner, want...); diff != nil {
		s.Fatal(diff)
	}
}

func (s *scene) diffEntries(ctx context.Context, d backends.Driver, owner string, want ...backends.Entry) error {
	got, err := d.Entries(ctx, owner)
	if err != nil {
		return err
	}
	byID := cmpopts.SortSlices(func(a, b backends.Entry) bool { return a.ID < b.ID })
	if diff := cmp.Diff(want, got, byID, cmpopts.EquateEmpty()); diff != "" {
		return fmt.Errorf("entries of %q (-want +got):\n%s", owner, diff)
	}
	return nil
}
