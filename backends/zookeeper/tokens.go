package zookeeper

import (
	"errors"
	"fmt"
	"path"
	"strconv"
	"time"

	"github.com/go-zookeeper/zk"
)

const maxToken = 1<<53 - 1

var errNoTokens = errors.New("the next token would reach 2^53")

// counter is the node whose version counts the draws of a prefix. Its one child
// is named for an offset, and a token is their sum. So one write draws a number
// and shows whether the offset has changed, and replacing the child is a
// compare-and-swap.
func (l layout) counter() string { return l.meta("token") }

// offset is the counter's child, as of the transaction that made it.
type offset struct {
	value int64
	zxid  int64
}

// drawOp's result is a draw: the counter's Stat.
func (s *session) drawOp() *zk.SetDataRequest { return setOp(s.counter(), nil) }

// token is the token of a draw, or 0 if the counter must be mended first.
func (s *session) token(draw *zk.Stat, floor int64) int64 {
	o := s.offset.Load()
	if o == nil || o.zxid != draw.Pzxid || uint32(draw.Version) > s.maxDraws {
		return 0
	}
	if token := o.value + int64(draw.Version); token > s.lowest(floor) && token <= maxToken {
		return token
	}
	return 0
}

// lowest lifts a floor to the clock. A restore ends every connection, though not
// every session, and a counter that was deleted starts at the clock again. So
// once in a connection is enough.
func (s *session) lowest(floor int64) int64 { return max(floor, s.dialed.Load()) }

// mend reads the counter, and makes or raises it so that the next draw meets
// floor. Another caller may get in its way, so the next draw can still fail.
func (s *session) mend(floor int64) error {
	_, err, _ := s.mending.Do(strconv.FormatInt(floor, 10), func() (any, error) {
		return nil, except(s.mendNow(s.lowest(floor)), zk.ErrNoNode, zk.ErrNodeExists)
	})
	return err
}

func (s *session) mendNow(floor int64) error {
	counter := s.counter()
	names, stat, err := s.conn.Children(counter)
	missing := errors.Is(err, zk.ErrNoNode)
	if err != nil && !missing {
		return err
	}
	if len(names) == 0 {
		floor = max(floor, time.Now().UnixMicro())
	}
	var ops []any
	var value int64
	for _, name := range names {
		parsed, err := strconv.ParseUint(name, 10, 53)
		if err != nil {
			return fmt.Errorf("%s has a child %q that is not a number; delete it", counter, name)
		}
		value, ops = max(value, int64(parsed)), append(ops, deleteOp(counter+"/"+name))
	}
	draws := int64(uint32(stat.Version))
	full := draws >= int64(s.maxDraws)
	if max(floor, value+draws) >= maxToken {
		return errNoTokens
	}
	if len(names) == 1 && value+draws >= floor && !full {
		s.offset.Store(&offset{value: value, zxid: stat.Pzxid})
		return nil
	}

	if missing {
		s.acls.Clear()
	}
	acl, err := s.makeDirFor(path.Dir(counter))
	if err != nil {
		return err
	}
	if full {
		// Others may draw until the transaction commits.
		value, ops = value+draws+int64(s.maxDraws), append(ops, deleteOp(counter))
	}
	if full || missing {
		draws, ops = 0, append(ops, createOp(counter, nil, acl, zk.FlagPersistent))
	}
	value = max(value, floor-draws)
	ops = append(ops, createOp(counter+"/"+strconv.FormatInt(value, 10), nil, acl, zk.FlagPersistent), s.drawOp())
	results, err := s.commit(ops...)
	if err == nil {
		s.offset.Store(&offset{value: value, zxid: results[len(results)-1].Stat.Pzxid})
	}
	return err
}
