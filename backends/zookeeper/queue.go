package zookeeper

import (
	"slices"
	"sync"
	"time"

	"github.com/go-zookeeper/zk"

	"github.com/dlock-io/dlock/backends"
)

// queue is what a session knows of one key.
//
// Its copy of the directory has every node that is numbered below next, and
// perhaps some that are gone. Nobody joins a queue ahead of another, so an entry
// that holds by the copy holds in the store.
type queue struct {
	key backends.Key
	dir string

	nodes    []*node // in order; replaced, never changed
	born     int64   // the zxid that made the directory; 0 if it is missing, unseen or in doubt
	asOf     int64   // the zxid of the latest change to it that the copy is sure to cover
	next     int64   // the sequence number of the next node
	removals int     // counts the nodes that this session took out of the copy

	entries map[string]*entry
	watches map[string]*watch
	labels  map[string]backends.Entry // by node name
	idle    bool                      // it had no entries at the last tidy, or since

	// Callers share the outcome of prepare and list by waiting in line.
	requests sync.Mutex
	prepared int64     // in which connection, as session.dialed; 0 if in none
	made     bool      // this session made the directory
	marker   string    // see session.mark
	listedAt time.Time // when the last listing was asked for
}

func (q *queue) path(n *node) string { return q.dir + "/" + n.name }

func (q *queue) checks(nodes []*node) (ops []any) {
	for _, n := range nodes {
		ops = append(ops, checkOp(q.path(n)))
	}
	return ops
}

func (q *queue) deletes(nodes []*node) (ops []any) {
	for _, n := range nodes {
		ops = append(ops, deleteOp(q.path(n)))
	}
	return ops
}

// nodesOf finds an entry's nodes, whichever session made them.
func (q *queue) nodesOf(id string) (nodes []*node) {
	for _, n := range q.nodes {
		if n.id == id {
			nodes = append(nodes, n)
		}
	}
	return nodes
}

// entryOf is the entry of this session whose place includes n, if there is one.
func (q *queue) entryOf(n *node) *entry {
	if e := q.entries[n.id]; e != nil && has(e.place, n) {
		return e
	}
	return nil
}

func has(nodes []*node, n *node) bool {
	_, found := slices.BinarySearchFunc(nodes, n, compareNodes)
	return found
}

// precedes reports whether the copy shows no change later than a draw, so that
// who holds by it held at the draw. removals is the count from before the draw.
func (q *queue) precedes(draw *zk.Stat, removals int) bool {
	return q.asOf <= draw.Mzxid && q.removals == removals
}

// creations is how many nodes a directory has ever had. Cversion counts their
// deletions too.
func creations(dir *zk.Stat) int64 {
	return int64((uint32(dir.Cversion) + uint32(dir.NumChildren)) / 2)
}

// replace takes a listing, in order, as the copy.
func (q *queue) replace(nodes []*node, dir *zk.Stat) {
	for _, n := range q.nodes {
		if !has(nodes, n) {
			q.gone(n)
		}
	}
	q.nodes, q.born, q.asOf, q.next = nodes, dir.Czxid, dir.Pzxid, creations(dir)
}

// remove takes nodes that this session has deleted out of the copy.
func (q *queue) remove(nodes []*node) {
	if len(nodes) == 0 {
		return
	}
	q.nodes = slices.DeleteFunc(slices.Clone(q.nodes), func(n *node) bool { return has(nodes, n) })
	q.removals++
	for _, n := range nodes {
		q.gone(n)
	}
}

func (q *queue) gone(n *node) {
	delete(q.labels, n.name)
	q.fire(n.name, q.watches[n.name])
}

// advance brings the copy past a write of this session, which left the
// directory as dir says, unless someone else has added nodes. It reports whether
// the copy then has no node too many.
func (q *queue) advance(added, removed []*node, dir *zk.Stat) (exact bool) {
	switch {
	case dir.Pzxid < q.asOf:
		return false
	case int(dir.NumChildren) == len(added):
		q.replace(added, dir)
	case dir.Czxid == q.born && creations(dir) == q.next+int64(len(added)):
		q.remove(removed)
		for _, n := range added {
			at, _ := slices.BinarySearchFunc(q.nodes, n, compareNodes)
			q.nodes = slices.Insert(slices.Clip(q.nodes), at, n)
		}
		q.asOf, q.next = dir.Pzxid, creations(dir)
	default:
		return false
	}
	return len(q.nodes) == int(dir.NumChildren)
}
