package redis

import (
	"encoding/json"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"testing"
	"unicode/utf8"

	"github.com/google/go-cmp/cmp"
	"pgregory.net/rapid"

	"github.com/dlock-io/dlock/backends"
	"github.com/dlock-io/dlock/backends/drivertest"
	"github.com/dlock-io/dlock/test/servers"
)

// The scripts keep a running summary. The model applies the rule to the whole queue.
func TestTheScriptsFollowTheRule(t *testing.T) {
	t.Parallel()
	s := start(t, servers.RedisOptions{})
	d := s.open(forever)
	rapid.Check(t, func(t *rapid.T) {
		var model []backends.Entry
		key := unique()
		leave := func(how func(backends.Entry) error) func(*rapid.T) {
			return func(t *rapid.T) {
				if len(model) == 0 {
					t.Skip("nobody can leave")
				}
				i := rapid.IntRange(0, len(model)-1).Draw(t, "leaver")
				s.must(how(model[i]))
				model = slices.Delete(model, i, i+1)
			}
		}
		join := func(t *rapid.T) {
			model = append(model, drivertest.NewEntry(key, "worker", rapid.IntRange(0, 4).Draw(t, "limit")))
			s.acquire(d, model[len(model)-1])
		}
		t.Repeat(map[string]func(*rapid.T){
			"join":    join,
			"release": leave(func(e backends.Entry) error { return d.Release(s.ctx, e) }),
			"expire":  leave(func(e backends.Entry) error { return s.expire(s.ctx, s.prefix, e) }),
			"another": join,
			"": func(t *rapid.T) {
				var room backends.Room
				for i, e := range model {
					result, err := d.Acquire(s.ctx, e, 0)
					if want := room.Admit(e.Limit); err != nil || result.Granted() != want || !result.Adopted || !want && len(result.Ahead) == 0 {
						t.Fatalf("entry %d of %+v got %+v, %v, want granted = %v", i, model, result, err, want)
					}
				}
			},
		})
	})
}

func TestALockIsAHashThatLastsAsLongAsItsLatestHolder(t *testing.T) {
	t.Parallel()
	s := start(t, servers.RedisOptions{})
	const name = "dlock/shop/orders"
	long, short := drivertest.NewEntry("orders", "ada", 2), drivertest.NewEntry("orders", "bo", 2)
	d, next := s.open(longLease), exclusive("orders", "cy")
	s.holds(s.open(forever), long)
	s.holds(d, short)
	s.waits(d, next)
	fields := s.Client(0).HKeys(s.ctx, name).Val()
	want := []string{"dlock", "dlock:" + long.ID, "dlock:" + short.ID, "mode"}
	if diff := cmp.Diff(slices.Sorted(slices.Values(want)), slices.Sorted(slices.Values(fields))); diff != "" {
		t.Errorf("fields (-want +got):\n%s", diff)
	}
	if mode, left := s.Client(0).HGet(s.ctx, name, "mode").Val(), s.Client(0).PTTL(s.ctx, name).Val(); mode != "write" || left < forever/2 {
		t.Errorf("the mode is %q, and the key has %v left", mode, left)
	}
	s.release(d, short)
	s.release(d, long)
	if left := s.Client(0).PTTL(s.ctx, name).Val(); left <= 0 || left > longLease {
		t.Errorf("after a hand-off the key has %v left, want the new holder's lease", left)
	}
}

// Polling would hide a missing message, so this waiter never polls.
func TestAReleaseWakesTheNextByAMessage(t *testing.T) {
	t.Parallel()
	for _, topology := range []string{"Standalone", "Cluster"} {
		t.Run(topology, func(t *testing.T) {
			t.Parallel()
			s := start(t, servers.RedisOptions{Topology: topology})
			a, b := s.open(forever), s.open(forever)
			for range 10 {
				ada := exclusive(unique(), "ada")
				bo := exclusive(ada.Key.Name, "bo")
				s.holds(a, ada)
				s.waits(b, bo)
				b.(*driver).places.take(bo.ID).waiting.Load().pause = forever
				s.release(a, ada)
				s.must(b.Wait(s.ctx, bo))
				s.holds(b, bo)
			}
		})
	}
}

// commands counts what the server has run, inside scripts too.
func (s *scene) commands() (total, wholeHashes int) {
	stats, err := readInfo(s.ctx, s.Client(0), "commandstats")
	s.must(err)
	for name, value := range stats {
		calls, _, _ := strings.Cut(strings.TrimPrefix(value, "calls="), ",")
		n, err := strconv.Atoi(calls)
		s.must(err)
		if total += n; name == "cmdstat_hgetall" || name == "cmdstat_hvals" {
			wholeHashes += n
		}
	}
	return total, wholeHashes
}

func TestManyReadersCostAFixedAmountEach(t *testing.T) {
	t.Parallel()
	s := start(t, servers.RedisOptions{})
	d, writer := s.open(forever), exclusive("orders", "writer")
	s.holds(d, writer)
	readers := make([]backends.Entry, 1000)
	for i := range readers {
		readers[i] = drivertest.NewEntry("orders", "reader", backends.Unlimited)
		s.waits(d, readers[i])
	}
	s.release(d, writer)
	for _, e := range slices.Backward(readers) {
		s.holds(d, e)
	}
	if ahead := s.waits(d, writer).Ahead; len(ahead) == 0 || len(ahead) > backends.MaxAhead {
		t.Errorf("behind the readers, Ahead has %d", len(ahead))
	}
	for _, renewal := range d.Renew(s.ctx, readers) {
		s.must(renewal.Err)
	}
	for _, e := range readers {
		s.release(d, e)
	}
	s.holds(d, writer)
	if total, wholeHashes := s.commands(); total > 100*len(readers) || wholeHashes > 0 {
		t.Errorf("the server ran %d commands, and read the whole lock %d times", total, wholeHashes)
	}
}

func TestEntriesSpanManyScanPages(t *testing.T) {
	t.Parallel()
	s := start(t, servers.RedisOptions{})
	s.prefix = `odd[*]?\`
	d := s.open(forever)
	const n = 2*scanPage + 1
	for i := range n {
		s.holds(d, exclusive(fmt.Sprint("key-", i), "ada"))
	}
	if listed, err := d.Entries(s.ctx, "east"); err != nil || len(listed) != n {
		t.Errorf("listed %d of %d entries: %v", len(listed), n, err)
	}
}

func FuzzParseEntry(f *testing.F) {
	for _, seed := range []string{"", "string 1a2b3c4d", "redisson a-b:1", `1 2 0 S {"id":"a","limit":3}`, "1 2 3 S null", "    ", "a \x00 \xff"} {
		f.Add(seed, 1)
	}
	key := backends.Key{Space: "shop", Name: "orders"}
	f.Fuzz(func(t *testing.T, text string, limit int) {
		if e := parseEntry(key, text); e.Key != key || e.ID == "" && (e.Limit != 1 || e.Label == "" || e.Owner != "") {
			t.Errorf("%q gave %+v, which is neither an entry nor an outsider", text, e)
		}
		want := backends.Entry{Key: key, ID: "id" + text, Owner: text, Label: text, Limit: limit}
		body, err := json.Marshal(want)
		if got := parseEntry(key, "1 2 3 S "+string(body)); err != nil || utf8.ValidString(text) && got != want {
			t.Errorf("%+v came back as %+v (%v)", want, got, err)
		}
	})
}

func FuzzNames(f *testing.F) {
	for _, seed := range []string{"orders", "pay_lock:{1042}", "a}b", "a{}b", "{", "{a}{b}", "a/b", "/"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		for _, prefix := range []backends.Prefix{"", "dlock"} {
			key, n := backends.Key{Name: text}, newNames(prefix, Cluster)
			lock, err := prefix.Name(key)
			if err != nil || text == "" {
				continue
			}
			for i, name := range n.keys(lock) {
				if slot(name) != slot(lock) {
					t.Errorf("%q leaves the slot of %q", name, lock)
				}
				if _, got, ok := n.lockOf(name); ok != (i < 2) || ok && got != key {
					t.Errorf("%q reads as the key %q (%v)", name, got, ok)
				}
			}
		}
	})
}
