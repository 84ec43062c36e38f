package etcd

import (
	"cmp"
	"encoding/json"
	"fmt"
	"slices"
	"strings"

	"go.etcd.io/etcd/api/v3/mvccpb"
	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/dlock-io/dlock/backends"
)

// location is where an entry is kept.
type location struct {
	dir  string // the lock's name and a slash
	name string // dir and the entry's ID, which is its key in etcd unless it has a seat
}

func (d *driver) locate(e backends.Entry) (location, error) {
	name, err := d.prefix.Name(e.Key)
	if err == nil && (e.ID == "" || strings.Contains(e.ID, "/")) {
		err = fmt.Errorf("%w: the entry's ID is empty or has a slash", backends.ErrUnsupported)
	}
	return location{dir: name + "/", name: name + "/" + e.ID}, err
}

// value is what an entry's key holds.
type value struct {
	backends.Entry
	// Writer is the driver that looks after the entry.
	Writer string `json:"writer"`
	// Offset is the only offset with which the entry may be granted.
	Offset int64 `json:"offset"`
	// Occupant is, as stored, the ID of an entry that has a seat. The seat's name
	// then stands in for the ID: a key that does not end in its "id" is an outsider's.
	Occupant string `json:"occupant,omitempty"`
}

func (v value) encode(path string) []byte {
	if _, last := split(path); last != v.ID {
		v.ID, v.Occupant = last, v.ID
	}
	data, _ := json.Marshal(v) // strings and integers always encode
	return data
}

// slot is a key in a lock's queue. An outside program's has no ID.
type slot struct {
	value
	path             string
	created, written int64 // revisions
	lease            clientv3.LeaseID
}

func parseSlot(kv *mvccpb.KeyValue) slot {
	s := slot{path: string(kv.Key), created: kv.CreateRevision, written: kv.ModRevision, lease: clientv3.LeaseID(kv.Lease)}
	s.Limit = -1 // a missing limit must not read as Unlimited
	err := json.Unmarshal(kv.Value, &s.value)
	if _, last := split(s.path); err != nil || s.Limit < 0 || s.ID == "" || s.ID != last {
		s.value = value{Entry: backends.Outsider(backends.Key{}, "etcd key "+strings.ToValidUTF8(s.path, "?"))}
	}
	s.ID, s.Occupant = cmp.Or(s.Occupant, s.ID), ""
	return s
}

// split returns the name of the lock that a path is under, and the rest.
func split(path string) (lock, last string) {
	cut := strings.LastIndexByte(path, '/')
	return path[:max(cut, 0)], path[cut+1:]
}

// queue is the slots of one lock, in order of arrival.
type queue []slot

// byArrival falls back on the path for entries that one transaction created.
func byArrival(a, b slot) int {
	return cmp.Or(cmp.Compare(a.created, b.created), strings.Compare(a.path, b.path))
}

// inQueue tells the keys of the lock at dir from those of a verbatim name below it.
func inQueue(dir string, kv *mvccpb.KeyValue) bool {
	return !slices.Contains(kv.Key[len(dir):], '/')
}

func parseQueue(dir string, kvs []*mvccpb.KeyValue) queue {
	q := make(queue, 0, len(kvs))
	for _, kv := range kvs {
		if inQueue(dir, kv) {
			q = append(q, parseSlot(kv))
		}
	}
	slices.SortFunc(q, byArrival)
	return q
}

// index is the place of the slot at path, or -1.
func (q queue) index(path string) int {
	return slices.IndexFunc(q, func(s slot) bool { return s.path == path })
}

// holders is the front of the queue that holds the lock.
func (q queue) holders() queue {
	var room backends.Room
	for i := range q {
		if !room.Admit(q[i].Limit) {
			return q[:i]
		}
	}
	return q
}

// ahead is Result.Ahead for the slot at a place.
func (q queue) ahead(place int, key backends.Key) []backends.Entry {
	entries := make([]backends.Entry, min(place, backends.MaxAhead))
	for i := range entries {
		entries[i] = q[i].Entry
		entries[i].Key = key
	}
	return entries
}
