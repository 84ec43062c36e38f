// Package zookeeper keeps locks in ZooKeeper. A key is a directory, an entry is
// an ephemeral sequential node in it, and the lease is the session.
//
// Every grant rests on a transaction, which shows that the entry belongs to a
// live session of this driver, and draws the token.
//
// To follow a lock, read acquire.go, wait.go, renew.go and release.go. They keep
// a copy of the key's directory (queue.go), judge by it who holds (standing.go),
// and share transactions (writes.go).
package zookeeper

import (
	"context"
	"errors"
	"fmt"
	"net"
	"strings"
	"sync"
	"time"

	"github.com/dlock-io/dlock/backends"
)

// settings is what all the sessions of a driver share.
type settings struct {
	layout
	endpoints backends.Endpoints
	wanted    time.Duration // the lease to ask for
	login     string        // user:password, or ""
	dial      func(ctx context.Context, network, address string) (net.Conn, error)

	// ZooKeeper counts in 32 bits. Past these values, a count starts afresh.
	maxSequence int64
	maxDraws    uint32
}

// driver has one session at a time, and all that it knows ends with that session.
type driver struct {
	settings
	life    context.Context
	end     context.CancelCauseFunc
	workers sync.WaitGroup

	mu      sync.Mutex
	current *session
}

var errClosed = errors.New("the driver is closed")

// Open returns a driver, which connects at its first call. A path after the
// addresses is a chroot, and is made if it is missing.
func Open(cfg backends.Config) (backends.Driver, error) {
	endpoints, err := cfg.ParseAddresses(backends.Dialect{Port: "2181", Scheme: "zk"})
	if err != nil {
		return nil, err
	}
	d := &driver{settings: settings{
		layout:      layout{chroot: endpoints.Path, prefix: cfg.Prefix},
		endpoints:   endpoints,
		wanted:      min(max(cfg.Lease, time.Second), 24*time.Hour),
		dial:        new(net.Dialer).DialContext,
		maxSequence: 1<<31 - 1<<24,
		maxDraws:    1 << 30,
	}}
	switch problem := pathProblem(d.counter()); {
	case problem != "":
		return nil, fmt.Errorf("%w: the chroot or prefix %s", backends.ErrConfig, problem)
	case (cfg.Username == "") != (cfg.Password == ""):
		return nil, fmt.Errorf("%w: ZooKeeper needs both a username and a password, or neither", backends.ErrConfig)
	case strings.Contains(cfg.Username, ":"):
		return nil, fmt.Errorf("%w: a ZooKeeper username cannot contain a colon", backends.ErrConfig)
	case cfg.Username != "":
		d.login = cfg.Username + ":" + cfg.Password
	}
	d.life, d.end = context.WithCancelCause(context.Background())
	return d, nil
}

func (d *driver) Acquire(ctx context.Context, e backends.Entry, floor int64) (backends.Result, error) {
	dir, err := d.dir(e.Key)
	if err != nil {
		return backends.Result{}, err
	}
	return call(ctx, d, "acquiring", func(s *session) (backends.Result, error) { return s.acquire(ctx, dir, e, floor) })
}

func (d *driver) Renew(ctx context.Context, entries []backends.Entry) []backends.Renewal {
	renewals, err := call(ctx, d, "renewing", func(s *session) ([]backends.Renewal, error) { return s.renew(entries), nil })
	if err != nil {
		for range entries {
			renewals = append(renewals, backends.Renewal{Err: err})
		}
	}
	return renewals
}

func (d *driver) Release(ctx context.Context, e backends.Entry) error {
	dir, err := d.dir(e.Key)
	if err != nil {
		return nil // the key cannot have entries
	}
	return do(ctx, d, "releasing", func(s *session) error { return s.release(ctx, dir, e) })
}

func (d *driver) Wait(ctx context.Context, e backends.Entry) error {
	dir, err := d.dir(e.Key)
	if err != nil {
		return err
	}
	s, err := d.session()
	if err != nil {
		return err
	}
	_, err = detach(ctx, func() (struct{}, error) { return struct{}{}, s.wait(ctx, dir, e) })
	return explain("waiting", err)
}

func (d *driver) Entries(ctx context.Context, owner string) ([]backends.Entry, error) {
	return call(ctx, d, "listing entries", func(s *session) ([]backends.Entry, error) { return s.entries(ctx, owner) })
}

func (d *driver) Record(ctx context.Context, r backends.Record, remember time.Duration) (backends.Record, error) {
	return call(ctx, d, "recording", func(s *session) (backends.Record, error) { return s.record(ctx, r, remember) })
}

func (d *driver) Settle(ctx context.Context, r backends.Record) error {
	return do(ctx, d, "settling a record", func(s *session) error { return s.settle(r) })
}

func (d *driver) Check(ctx context.Context) (backends.Health, error) {
	return call(ctx, d, "checking the store", (*session).check)
}

func (d *driver) Close() error {
	d.mu.Lock()
	d.end(errClosed)
	d.mu.Unlock()
	d.workers.Wait()
	return nil
}

// session returns the live session, which may not be connected.
func (d *driver) session() (*session, error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.life.Err() != nil {
		return nil, errClosed
	}
	if d.current == nil || d.current.life.Err() != nil {
		s, err := openSession(d.life, d.settings)
		if err != nil {
			return nil, err
		}
		d.current = s
		d.workers.Go(s.run)
	}
	return d.current, nil
}

// call runs work on a connected session.
func call[T any](ctx context.Context, d *driver, doing string, work func(*session) (T, error)) (result T, err error) {
	for {
		var s *session
		if s, err = d.session(); err != nil {
			return result, err
		}
		if err = s.ready(ctx); err == nil {
			result, err = detach(ctx, func() (T, error) { return work(s) })
		} else if errors.Is(err, errSessionOver) {
			continue
		}
		if err == context.DeadlineExceeded { //nolint:errorlint // a wrapped one has its cause
			err = fmt.Errorf("%w: no answer in time: %w", backends.ErrUnreachable, err)
		}
		return result, explain(doing, err)
	}
}

// do is call for work with no result.
func do(ctx context.Context, d *driver, doing string, work func(*session) error) error {
	_, err := call(ctx, d, doing, func(s *session) (struct{}, error) { return struct{}{}, work(s) })
	return err
}

// detach returns when work does, or ctx ends. The client's requests take no
// context, so work goes on until the one in flight has its outcome.
func detach[T any](ctx context.Context, work func() (T, error)) (T, error) {
	var result, none T
	done := make(chan error, 1)
	go func() {
		var err error
		result, err = work()
		done <- err
	}()
	select {
	case err := <-done:
		return result, err
	case <-ctx.Done():
		return none, ctx.Err()
	}
}
