// Package backends is the contract between dlock and a store, and what every
// store's driver shares: names, addresses, the admission rule and renewal.
package backends

import (
	"context"
	"crypto/tls"
	"errors"
	"time"
)

// Driver keeps a first-come, first-served queue of entries per key in a store.
//
// A driver is safe for concurrent use, but calls for one entry do not overlap,
// except that Renew and Wait may overlap any. It keeps nothing that a restart
// would lose. Every call returns when its context ends, but may put off a
// cancellation until Linger after it began. An error other than ErrLost or
// ErrUnsupported leaves the outcome unknown: the call may yet be applied. No
// error contains a credential.
type Driver interface {
	// Acquire joins the key's queue, or adopts the entry with e's ID at its old
	// place, whichever process made it. It does not wait for other entries. The
	// entry stays, granted or not, until it is released or its lease runs out.
	//
	// A grant's token is above floor, above the token of every earlier grant of
	// the key, and below 2^53. A repeated call may return a higher one. Callers
	// pass the highest token that they have seen on any key, so meeting the
	// floor should usually cost nothing.
	Acquire(ctx context.Context, e Entry, floor int64) (Result, error)

	// Renew extends the leases of entries that this driver has acquired, granted
	// or not, and answers for each in order. It never creates an entry.
	Renew(ctx context.Context, entries []Entry) []Renewal

	// Release removes the entry with e's key and ID, whichever process made it,
	// and no other. A missing entry is no error. A key with no entries leaves
	// nothing in the store.
	Release(ctx context.Context, e Entry) error

	// Wait returns nil when an entry that Acquire did not grant may have become
	// grantable, or is gone. It misses no change since that Acquire, and may
	// return early, but not in a busy loop.
	Wait(ctx context.Context, e Entry) error

	// Entries lists the entries with this owner, on all keys.
	Entries(ctx context.Context, owner string) ([]Entry, error)

	// Record stores r unless its key has a live record with the same ID, and
	// returns the one that is then in the store. Records expire by themselves.
	Record(ctx context.Context, r Record, remember time.Duration) (Record, error)

	// Settle marks r as succeeded, keeping its expiry, or else removes it. It
	// does nothing unless the stored record has r's Claim.
	Settle(ctx context.Context, r Record) error

	// Check reports whether the store could grant now. It is cheap enough to
	// call every few seconds.
	Check(ctx context.Context) (Health, error)

	// Close drops the connections and ends the driver's goroutines. It releases
	// nothing: entries stay until their leases run out.
	Close() error
}

// Linger is how long a call goes on after its caller has given up. A write that
// is cut off might land after the release that is meant to undo it.
const Linger = 2 * time.Second

// Config is what every driver needs to reach its store. Opening a driver makes
// no network call, so it fails only with ErrConfig.
type Config struct {
	Addresses []string // as people type them; see ParseAddresses
	Prefix    Prefix
	Lease     time.Duration // the lease to ask for
	Username  string
	Password  string
	TLS       *tls.Config // nil: none, unless an address's scheme asks for it
}

// Result is a store's answer to Acquire.
type Result struct {
	// Token is the grant's token, or 0 if the entry must wait.
	Token int64
	// Deadline is a time until which the entry stays in the store, granted or
	// not. It is zero for a store without leases.
	Deadline time.Time
	// Adopted says that the entry was in the store before this call.
	Adopted bool
	// Ahead lists, holders first, up to MaxAhead of the entries that keep this
	// one waiting. An outside program's has only a Key and a Label.
	Ahead []Entry
}

// MaxAhead bounds Result.Ahead.
const MaxAhead = 16

// Granted reports whether the entry holds the lock.
func (r Result) Granted() bool { return r.Token != 0 }

// Renewal is a store's answer for one entry.
type Renewal struct {
	Deadline time.Time
	// Err is ErrLost if the entry is gone or another process has adopted it.
	// After any other error the caller keeps the deadline that it had.
	Err error
}

// Record says that a piece of work was begun under a key.
type Record struct {
	Key       Key
	ID        string // the user's id for the work: any text
	Claim     string // the entry that began it
	Succeeded bool
}

// Health describes a store that works.
type Health struct {
	Lease   time.Duration // the lease that the store really gives
	Warning string        // a setting of the store that can drop locks, with its fix
}

// The errors that callers branch on, or show as a backend's reason.
var (
	ErrLost        = errors.New("the store no longer has the entry")
	ErrUnsupported = errors.New("the store cannot keep this lock")
	ErrConfig      = errors.New("bad configuration")
	ErrUnreachable = errors.New("cannot reach the store")
	ErrCredentials = errors.New("bad user name or password")
	ErrCertificate = errors.New("bad certificate")
	ErrNoQuorum    = errors.New("no quorum")
)

// Deadline is a time until which a lease surely lasts. It counts from when the
// request was sent, since the store's timer cannot have begun earlier, and
// allows for a store whose clock runs 1% fast.
func Deadline(sent time.Time, granted time.Duration) time.Time {
	return sent.Add(granted - granted/100)
}
