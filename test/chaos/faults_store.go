package main

import (
	"context"
	"errors"
	"os"

	"github.com/dlock-io/dlock/test/servers"
)

// store is servers whose processes can be reached.
type store interface {
	servers.Store
	Process(i int) *servers.Process
}

// pauseLeader and killLeader lose nothing that the store had confirmed.
func pauseLeader(s store) mishap {
	return mishap{kind: "store: pause a server", inject: func(ctx context.Context, d draw) error {
		leader, err := s.Leader(ctx)
		if err != nil {
			return err
		}
		return paused(s.Process(leader), func() error { sleep(ctx, d.length); return nil })
	}}
}

func killLeader(s store) mishap {
	return mishap{kind: "store: fail over", inject: func(ctx context.Context, d draw) error {
		leader, err := s.Leader(ctx)
		if err != nil {
			return err
		}
		s.Kill(leader)
		sleep(ctx, d.length)
		if err = s.Restart(ctx, leader); err == nil {
			_, err = s.Leader(ctx)
		}
		return err
	}}
}

func flush(s store) mishap {
	return mishap{kind: "store: flush", effect: losesData, inject: func(ctx context.Context, _ draw) error { return s.Wipe(ctx) }}
}

// restore takes a backup, lets the store work on, and goes back to it.
func restore(backUp, goBack func(context.Context) error) mishap {
	return mishap{
		kind: "store: restore", effect: losesData,
		prepare: func(ctx context.Context, d draw) error {
			defer sleep(ctx, d.length/2)
			return persist(ctx, func() error { return backUp(ctx) })
		},
		inject: func(ctx context.Context, _ draw) error { return goBack(ctx) },
	}
}

func etcdMishaps(e *servers.Etcd) []mishap {
	var snapshot string
	return []mishap{pauseLeader(e), killLeader(e), flush(e), restore(
		func(ctx context.Context) (err error) {
			snapshot, err = e.Snapshot(ctx)
			return err
		},
		func(ctx context.Context) error { return errors.Join(e.Restore(ctx, snapshot), os.Remove(snapshot)) },
	)}
}

func zooKeeperMishaps(z *servers.ZooKeeper) []mishap {
	return []mishap{pauseLeader(z), killLeader(z), flush(z), restore(z.BackUp, z.Restore)}
}
