package drivertest

import (
	"cmp"
	"context"
	"crypto/rand"
	"fmt"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/google/uuid"

	"github.com/dlock-io/dlock/backends"
	"github.com/dlock-io/dlock/test/servers"
)

const (
	// patience bounds a test. Leases are longer, so none ends by accident.
	patience  = 90 * time.Second
	longLease = 2 * time.Minute
	// attempt bounds one of several tries at a call.
	attempt = 3 * time.Second
)

// scene is one test's corner of the store.
type scene struct {
	*testing.T
	Harness
	ctx    context.Context
	prefix backends.Prefix
}

func newScene(t *testing.T, h Harness) *scene {
	ctx, cancel := context.WithTimeout(t.Context(), patience)
	t.Cleanup(cancel)
	h.ShortLease = cmp.Or(h.ShortLease, 2*time.Second)
	return &scene{T: t, Harness: h, ctx: ctx, prefix: backends.Prefix("t" + strings.ToLower(rand.Text()[:12]))}
}

func (s *scene) must(err error) {
	s.Helper()
	if err != nil {
		s.Fatal(err)
	}
}

func (s *scene) config(lease time.Duration) backends.Config {
	c := s.Config
	c.Prefix, c.Lease = s.prefix, lease
	return c
}

func (s *scene) open() backends.Driver { return s.ready(s.Open(s.config(longLease))) }

// openWith is for a short lease, under which a stall of the machine can fail any call.
func (s *scene) openWith(lease time.Duration) backends.Driver {
	return insistent{s.ready(s.Open(s.config(lease)))}
}

// insistent repeats Acquire and Release until they succeed.
type insistent struct{ backends.Driver }

func (d insistent) Acquire(ctx context.Context, e backends.Entry, floor int64) (result backends.Result, err error) {
	err = servers.Poll(ctx, func() (err error) {
		result, err = d.Driver.Acquire(ctx, e, floor)
		return err
	})
	return result, err
}

func (d insistent) Release(ctx context.Context, e backends.Entry) error {
	return servers.Poll(ctx, func() error { return d.Driver.Release(ctx, e) })
}

// notGoneEarly fails the test if an entry is gone before its deadline. After it, a
// stall may be the cause.
func (s *scene) notGoneEarly(gone bool, deadline time.Time) {
	s.Helper()
	if early := time.Until(deadline); gone && early > 0 {
		s.Fatalf("an entry was gone %v before its deadline", early)
	}
}

// ready waits until a new driver could grant, and closes it after the test.
func (s *scene) ready(d backends.Driver, err error) backends.Driver {
	s.Helper()
	s.must(err)
	d = &closeOnce{d, sync.OnceValue(d.Close)}
	s.Cleanup(func() {
		if err := d.Close(); err != nil {
			s.Errorf("Close: %v", err)
		}
	})
	s.eventually("the store's check", func(ctx context.Context) error {
		_, err := d.Check(ctx)
		return err
	})
	return d
}

type closeOnce struct {
	backends.Driver
	close func() error
}

func (c closeOnce) Close() error { return c.close() }

// keep runs a Keeper until the test ends.
func (s *scene) keep(d backends.Driver, lease time.Duration) *backends.Keeper {
	keeper := backends.NewKeeper(d, lease, backends.Hooks{})
	var running sync.WaitGroup
	running.Go(func() { keeper.Run(s.Context()) })
	s.Cleanup(running.Wait)
	return keeper
}

func (s *scene) eventually(what string, try func(context.Context) error) {
	s.Helper()
	err := servers.Poll(s.ctx, func() error {
		ctx, cancel := context.WithTimeout(s.ctx, attempt)
		defer cancel()
		return try(ctx)
	})
	if err != nil {
		s.Fatalf("waiting for %s: %v", what, err)
	}
}

// NewEntry returns an entry with a new ID, on a key of the namespace "shop".
func NewEntry(key, label string, limit int) backends.Entry {
	return backends.Entry{Key: backends.Key{Space: "shop", Name: key}, ID: uuid.NewString(), Owner: "east", Label: label, Limit: limit}
}

func exclusive(label string) backends.Entry { return NewEntry("orders", label, 1) }

// Await acquires e, and waits for as long as it must.
func Await(ctx context.Context, d backends.Driver, e backends.Entry, floor int64) (backends.Result, error) {
	for {
		result, err := d.Acquire(ctx, e, floor)
		if err != nil || result.Granted() {
			return result, err
		}
		if err := d.Wait(ctx, e); err != nil {
			return result, err
		}
	}
}

func (s *scene) acquire(d backends.Driver, e backends.Entry, floor int64) backends.Result {
	s.Helper()
	result, err := d.Acquire(s.ctx, e, floor)
	if err != nil {
		s.Fatalf("acquiring %q for %s: %v", e.Key.Name, e.Label, err)
	}
	if result.Token < 0 || result.Token >= 1<<53 || result.Granted() && result.Token <= floor {
		s.Fatalf("token %d is not between the floor %d and 2^53", result.Token, floor)
	}
	return result
}

// holds requires a grant now.
func (s *scene) holds(d backends.Driver, e backends.Entry) backends.Result {
	s.Helper()
	result := s.acquire(d, e, 0)
	if !result.Granted() {
		s.Fatalf("%s waits for %q behind %+v, want a grant", e.Label, e.Key.Name, result.Ahead)
	}
	return result
}

// waits requires that there is no grant now.
func (s *scene) waits(d backends.Driver, e backends.Entry) backends.Result {
	s.Helper()
	result := s.acquire(d, e, 0)
	if result.Granted() {
		s.Fatalf("%s holds %q, want it to wait", e.Label, e.Key.Name)
	}
	return result
}

// wakes requires that an entry which waits is woken and granted.
func (s *scene) wakes(d backends.Driver, e backends.Entry) backends.Result {
	s.Helper()
	for {
		if err := d.Wait(s.ctx, e); err != nil {
			s.Fatalf("%s was not woken: %v", e.Label, err)
		}
		if result := s.acquire(d, e, 0); result.Granted() {
			return result
		}
	}
}

func (s *scene) release(d backends.Driver, entries ...backends.Entry) {
	s.Helper()
	for _, e := range entries {
		if err := d.Release(s.ctx, e); err != nil {
			s.Fatalf("releasing %q for %s: %v", e.Key.Name, e.Label, err)
		}
	}
}

func (s *scene) renew(d backends.Driver, e backends.Entry) backends.Renewal {
	return d.Renew(s.ctx, []backends.Entry{e})[0]
}

func (s *scene) rises(earlier, later int64) {
	s.Helper()
	if later <= earlier {
		s.Fatalf("token %d came after %d", later, earlier)
	}
}

// leavesNothing calls Check while it waits, as every user of a driver does.
func (s *scene) leavesNothing(d backends.Driver) {
	s.Helper()
	s.eventually("an empty store", func(ctx context.Context) error {
		if _, err := d.Check(ctx); err != nil {
			return err
		}
		names, err := s.Residue(ctx, s.prefix)
		if err == nil && len(names) > 0 {
			return fmt.Errorf("it has %q", names)
		}
		return err
	})
}
