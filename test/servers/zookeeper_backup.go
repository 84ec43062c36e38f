package servers

import (
	"context"
	"errors"
	"os"
	"path/filepath"
)

func (m *zooKeeperMember) data() string   { return filepath.Join(m.dir, "version-2") }
func (m *zooKeeperMember) backup() string { return m.data() + ".old" }

func (z *ZooKeeper) each(do func(*zooKeeperMember) error) (err error) {
	for _, m := range z.members {
		err = errors.Join(err, do(m))
	}
	return err
}

// BackUp copies every member's data, sessions included, as of one moment.
func (z *ZooKeeper) BackUp(context.Context) error {
	return errors.Join(
		z.each((*zooKeeperMember).Pause),
		z.each(func(m *zooKeeperMember) error {
			return errors.Join(os.RemoveAll(m.backup()), os.CopyFS(m.backup(), os.DirFS(m.data())))
		}),
		z.each((*zooKeeperMember).Resume),
	)
}

// Restore restarts the members from the last backup, and uses it up.
func (z *ZooKeeper) Restore(ctx context.Context) error {
	err := errors.Join(
		z.each(func(m *zooKeeperMember) error {
			m.Kill()
			return errors.Join(os.RemoveAll(m.data()), os.Rename(m.backup(), m.data()))
		}),
		z.each((*zooKeeperMember).Start),
	)
	if err != nil {
		return err
	}
	return ErrorOf(z.Leader(ctx))
}
