package zookeeper

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"path"
	"strconv"
	"strings"
	"time"

	"github.com/go-zookeeper/zk"

	"github.com/dlock-io/dlock/backends"
)

// Servers have no expiring nodes by default. So a record is a lasting node with
// its expiry, by the leader's clock, and has a ticket in a directory for the
// minute of that expiry, which is how sweeps find it. No two records ever have
// the same ticket, so a transaction that names it cannot touch a successor.
type stored struct {
	Claim     string `json:"claim"`
	Succeeded bool   `json:"succeeded,omitempty"`
	Expires   int64  `json:"expires"` // Unix milliseconds
	Nonce     string `json:"nonce"`
}

const sweepInterval = time.Second

func (l layout) records() string { return l.meta("once") }

func (l layout) tickets() string { return l.meta("expiry") }

// ticket is MINUTE/EXPIRES-DIGEST-NONCE.
func (l layout) ticket(digest string, r stored) string {
	return fmt.Sprintf("%s/%d/%d-%s-%s", l.tickets(), r.Expires/time.Minute.Milliseconds(), r.Expires, digest, r.Nonce)
}

func (r stored) encode() []byte {
	data, _ := json.Marshal(r) // it has only strings and numbers
	return data
}

// now reads the leader's clock. It is a barrier, and prompts a sweep of records.
func (s *session) now() (time.Time, error) {
	for {
		results, err := s.commit(s.drawOp())
		if errors.Is(err, zk.ErrNoNode) {
			if err = s.mend(0); err == nil {
				continue
			}
		}
		if err != nil {
			return time.Time{}, err
		}
		now := time.UnixMilli(results[0].Stat.Mtime)
		select {
		case s.sweeps <- now:
		default:
		}
		return now, nil
	}
}

func (s *session) readRecord(digest string) (r stored, err error) {
	data, _, err := s.conn.Get(s.records() + "/" + digest)
	if err == nil && json.Unmarshal(data, &r) != nil {
		err = fmt.Errorf("%s/%s is not a record; delete it", s.records(), digest)
	}
	return r, err
}

func (s *session) record(ctx context.Context, r backends.Record, remember time.Duration) (backends.Record, error) {
	digest := r.Digest()
	for ctx.Err() == nil {
		now, err := s.now()
		if err != nil {
			return backends.Record{}, err
		}
		found, err := s.readRecord(digest)
		switch {
		case errors.Is(err, zk.ErrNoNode):
			err = s.createRecord(digest, stored{Claim: r.Claim, Succeeded: r.Succeeded, Expires: now.Add(remember).UnixMilli(), Nonce: rand.Text()[:12]})
			if err == nil {
				return r, nil
			}
		case err == nil && found.Expires > now.UnixMilli():
			r.Claim, r.Succeeded = found.Claim, found.Succeeded
			return r, nil
		case err == nil:
			err = s.changeRecord(digest, found, false)
		}
		if err := except(err, zk.ErrNodeExists, zk.ErrNoNode); err != nil {
			return backends.Record{}, err
		}
	}
	return backends.Record{}, ctx.Err()
}

func (s *session) createRecord(digest string, r stored) error {
	acl, err := s.makeDirFor(s.records())
	if err != nil {
		return err
	}
	ticket := s.ticket(digest, r)
	ops := []any{createOp(s.records()+"/"+digest, r.encode(), acl, zk.FlagPersistent), createOp(ticket, nil, acl, zk.FlagPersistent)}
	if _, err = s.commit(ops...); !errors.Is(err, zk.ErrNoNode) {
		return err
	}
	s.acls.Delete(s.records())
	if _, err := s.makeDir(path.Dir(ticket), zk.FlagContainer); err != nil {
		return err
	}
	_, err = s.commit(ops...)
	return err
}

// changeRecord stores r again, or removes it. It fails with ErrNoNode if r has left the store.
func (s *session) changeRecord(digest string, r stored, keep bool) error {
	record, ticket := s.records()+"/"+digest, s.ticket(digest, r)
	ops := []any{deleteOp(ticket), deleteOp(record)}
	if keep {
		ops = []any{checkOp(ticket), setOp(record, r.encode())}
	}
	_, err := s.commit(ops...)
	if errors.Is(err, zk.ErrNoNode) {
		if found, readErr := s.readRecord(digest); readErr == nil && found.Nonce == r.Nonce {
			_, err = s.commit(ops[1]) // somebody deleted only the ticket
		}
	}
	return err
}

func (s *session) settle(r backends.Record) error {
	if err := s.barrier(); err != nil {
		return err
	}
	found, err := s.readRecord(r.Digest())
	if err == nil && found.Claim == r.Claim {
		found.Succeeded = r.Succeeded
		err = s.changeRecord(r.Digest(), found, r.Succeeded)
	}
	return except(err, zk.ErrNoNode)
}

func (s *session) sweepRecords() {
	for {
		select {
		case now := <-s.sweeps:
			_ = s.sweep(now) // the next one tries again
			s.sleep(sweepInterval)
		case <-s.life.Done():
			return
		}
	}
}

// sweep deletes the records that have expired by now.
func (s *session) sweep(now time.Time) error {
	minutes, err := s.children(s.tickets())
	for _, name := range minutes {
		minute, parseErr := strconv.ParseInt(name, 10, 64)
		if thisMinute := now.Unix() / 60; parseErr == nil && minute <= thisMinute {
			err = errors.Join(err, s.sweepMinute(s.tickets()+"/"+name, now, minute < thisMinute))
		}
	}
	return err
}

func (s *session) sweepMinute(dir string, now time.Time, past bool) error {
	tickets, err := s.children(dir)
	if err != nil {
		return err
	}
	_, err = collect(s.life, tickets, func(ticket string) ([]struct{}, error) {
		fields := strings.Split(ticket, "-")
		if expires, err := strconv.ParseInt(fields[0], 10, 64); err != nil || len(fields) != 3 || expires > now.UnixMilli() {
			return nil, nil // a node that is no ticket is not ours to delete
		}
		found, err := s.readRecord(fields[1])
		if err == nil && found.Nonce == fields[2] {
			err = s.changeRecord(fields[1], found, false)
		} else if except(err, zk.ErrNoNode) == nil {
			_, err = s.commit(deleteOp(dir + "/" + ticket))
		}
		return nil, except(err, zk.ErrNoNode)
	})
	if err == nil && past {
		_, err = s.commit(deleteOp(dir))
	}
	return err
}
