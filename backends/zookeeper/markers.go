package zookeeper

import (
	"context"
	"crypto/rand"
	"errors"
	"slices"

	"github.com/go-zookeeper/zk"

	"github.com/dlock-io/dlock/backends"
)

// markers is a directory of ephemeral nodes, one for each session and verbatim
// key in use, since such keys may be anywhere in a tree that is not ours to walk.
func (l layout) markers() string { return l.meta("keys") }

const markerLength = 16

// mark gives a verbatim key its marker, whose data is the key.
func (s *session) mark(q *queue) error {
	if !s.prefix.Verbatim() {
		return nil
	}
	if q.marker == "" {
		q.marker = s.markers() + "/" + rand.Text()[:markerLength]
	}
	for {
		_, err := s.commit(createOp(q.marker, []byte(q.key.Name), s.ephemeralACL(), zk.FlagEphemeral))
		if !errors.Is(err, zk.ErrNoNode) {
			return except(err, zk.ErrNodeExists)
		}
		if _, err := s.makeDir(s.markers(), zk.FlagPersistent); err != nil {
			return err
		}
	}
}

func (s *session) markedKeys(ctx context.Context) ([]backends.Key, error) {
	markers, err := s.children(s.markers())
	if err != nil {
		return nil, err
	}
	names, err := collect(ctx, markers, func(marker string) ([]string, error) {
		name, _, err := s.conn.Get(s.markers() + "/" + marker)
		return []string{string(name)}, except(err, zk.ErrNoNode)
	})
	slices.Sort(names)
	var keys []backends.Key
	for _, name := range slices.Compact(names) {
		keys = append(keys, backends.Key{Name: name})
	}
	return keys, err
}
