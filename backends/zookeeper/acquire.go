package zookeeper

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"path"
	"slices"
	"time"

	"github.com/go-zookeeper/zk"

	"github.com/dlock-io/dlock/backends"
)

// maxData bounds an entry's JSON, in bytes.
const maxData = 64 << 10

var errDraining = errors.New("the key has used up ZooKeeper's sequence numbers, and takes entries again when it is empty")

// acquisition is one call of Acquire.
type acquisition struct {
	s     *session
	e     *entry
	q     *queue
	stems []string
	data  []byte
	floor int64

	joined int64 // the sequence number that this call drew, or unsequenced
}

// step is one write of an acquisition, and what came of it.
type step struct {
	ops      []any
	placed   bool    // it checks a known place, and changes nothing
	held     bool    // the entry was known to hold before it
	patient  bool    // see write
	removals int     // the queue's, as of its draw at the latest
	kept     []*node // the entry's nodes that it leaves as they are
	added    []*node
	removed  []*node

	draw  *zk.Stat
	exact bool // see queue.advance
	done  time.Time
}

func (s *session) acquire(ctx context.Context, dir string, given backends.Entry, floor int64) (backends.Result, error) {
	data, err := json.Marshal(given)
	if err != nil || len(data) > maxData || given.Limit < 0 || given.Limit > math.MaxInt32 {
		return backends.Result{}, fmt.Errorf("%w: the entry is above %d KiB, or its limit is out of range", backends.ErrUnsupported, maxData>>10)
	}
	e := s.enter(dir, given)
	defer s.leave(e)
	if err := e.takeTurn(ctx); err != nil {
		return backends.Result{}, err
	}
	defer e.endTurn()
	a := &acquisition{s: s, e: e, q: e.queue, stems: s.stems(given, s.name()), data: data, floor: floor, joined: unsequenced}
	if err := s.reserve(e, a.stems); err != nil {
		return backends.Result{}, err
	}
	result, err := a.run(ctx)
	if err == nil {
		result.Deadline, err = s.lease.deadline(time.Now())
	}
	if err != nil {
		return backends.Result{}, err
	}
	return result, nil
}

func (a *acquisition) run(ctx context.Context) (backends.Result, error) {
	if token := a.s.takeOffer(a.e, a.floor); token != 0 {
		return backends.Result{Token: token, Adopted: true}, nil
	}
	if a.s.offset.Load() == nil {
		if err := a.s.mend(a.floor); err != nil {
			return backends.Result{}, err
		}
	}
	if err := a.s.prepare(a.q, false); err != nil {
		return backends.Result{}, err
	}
	for ctx.Err() == nil {
		st := a.plan()
		applied := func(results []zk.MultiResponse) { a.applied(st, results) }
		err := a.s.await(a.s.submit(&write{ops: st.ops, applied: applied, patient: st.patient}))
		if isAny(err, zk.ErrNoNode, zk.ErrNodeExists) {
			err = a.startOver()
		} else if err == nil {
			var result backends.Result
			if result, err = a.conclude(st); result.Granted() || len(result.Ahead) > 0 {
				return result, nil
			}
		}
		if err != nil {
			return backends.Result{}, err
		}
	}
	return backends.Result{}, ctx.Err()
}

// plan makes a write that leaves the entry one place, in this session: the
// first that it is known to have, or else a new one at the back.
func (a *acquisition) plan() *step {
	a.s.mu.Lock()
	st := &step{placed: a.e.place != nil, held: a.e.holds, removals: a.q.removals, kept: a.e.place}
	if !st.placed {
		st.removed, st.patient = a.q.nodesOf(a.e.id), len(a.q.nodes) > 0
	}
	a.s.mu.Unlock()

	var creates []any
	if found := st.removed; a.isPlace(found) {
		for i, stem := range a.stems {
			name := fmt.Sprintf("%s%0*d", stem, sequenceDigits, found[i].sequence)
			if name == found[i].name {
				st.kept, st.removed = found[:i+1], found[i+1:]
			} else {
				creates = append(creates, createOp(a.q.dir+"/"+name, a.data, a.s.ephemeralACL(), zk.FlagEphemeral))
			}
		}
	} else if !st.placed {
		for _, stem := range a.stems {
			creates = append(creates, createOp(a.q.dir+"/"+stem, a.data, a.s.ephemeralACL(), zk.FlagEphemeralSequential))
		}
	}
	st.ops = slices.Concat(a.q.checks(st.kept), a.q.deletes(st.removed), creates, []any{a.s.drawOp()})
	if !a.s.prefix.Verbatim() {
		// Its Stat can save a listing. A verbatim key's directory is not ours to write.
		st.ops = append(st.ops, setOp(a.q.dir, nil))
	}
	return st
}

// isPlace reports whether nodes begin with a whole entry. One that has lost its
// twin may have let outsiders past.
func (a *acquisition) isPlace(nodes []*node) bool {
	last := len(a.stems) - 1
	return len(nodes) > last && nodes[last].sequence == nodes[0].sequence+int64(last)
}

// applied brings the copy past the step's write.
func (a *acquisition) applied(st *step, results []zk.MultiResponse) {
	var dir *zk.Stat
	for i, result := range results {
		switch op := st.ops[i].(type) {
		case *zk.CreateRequest:
			st.added = append(st.added, parseNode(path.Base(result.String)))
			if op.Flags == zk.FlagEphemeralSequential {
				a.joined = st.added[0].sequence
			}
		case *zk.SetDataRequest:
			if op.Path == a.q.dir {
				dir = result.Stat
			} else {
				st.draw = result.Stat
			}
		}
	}
	st.done = time.Now()
	a.s.mu.Lock()
	defer a.s.mu.Unlock()
	before := a.q.removals
	st.exact = dir != nil && a.q.advance(st.added, st.removed, dir)
	st.removals += a.q.removals - before // the step's own came before its draw
}

// startOver follows a write that missed the counter, the directory or a node.
func (a *acquisition) startOver() error {
	a.s.mu.Lock()
	a.e.unplace()
	a.s.mu.Unlock()
	if err := a.s.mend(a.floor); err != nil {
		return err
	}
	return a.s.prepare(a.q, true)
}

// conclude answers with a token or with who is ahead, or else with neither, if
// that takes another write.
func (a *acquisition) conclude(st *step) (backends.Result, error) {
	if !st.held && !st.exact {
		if err := a.s.list(a.q, st.done); err != nil {
			return backends.Result{}, err
		}
	}
	own := slices.Concat(st.kept, st.added)
	if a.joined > a.s.maxSequence {
		return backends.Result{}, a.withdraw(own)
	}
	ahead, drawCounts := a.judge(st, own)
	result := backends.Result{Adopted: own[0].sequence != a.joined}
	var err error
	if !drawCounts {
		result.Ahead, err = a.s.describe(a.q, ahead)
	} else if result.Token = a.s.token(st.draw, a.floor); result.Token == 0 {
		err = a.s.mend(a.floor)
		result.Token = a.s.token(st.draw, a.floor)
	}
	return result, err
}

// judge says who keeps the entry waiting, or whether it already held when the
// step drew. A draw from before then may be below a token of those who left.
func (a *acquisition) judge(st *step, own []*node) (ahead []*node, drawCounts bool) {
	if st.held {
		return nil, true
	}
	a.s.mu.Lock()
	defer a.s.mu.Unlock()
	sameName := func(a, b *node) bool { return a.name == b.name }
	if !st.placed && slices.EqualFunc(a.q.nodesOf(a.e.id), own, sameName) {
		a.e.place, a.e.since = own, a.q.asOf
		if len(st.added) > 0 {
			a.e.since = st.draw.Mzxid
		}
	}
	standing, known := a.e.standing()
	if !known || !standing.holds {
		return standing.ahead, false
	}
	return nil, a.q.precedes(st.draw, st.removals)
}

// withdraw leaves a directory whose sequence numbers are about to overflow. The
// last to leave deletes it, and they start again from 0.
func (a *acquisition) withdraw(own []*node) error {
	if err := a.s.removeNodes(a.q, own); err != nil {
		return err
	}
	if _, err := a.s.commit(deleteOp(a.q.dir)); errors.Is(err, zk.ErrNotEmpty) {
		return errDraining
	}
	a.joined = unsequenced
	return nil
}
