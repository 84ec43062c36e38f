package main

import (
	"context"
	"errors"
	"fmt"
	"net"
	"strings"

	"github.com/dlock-io/dlock/backends/redis"
	"github.com/dlock-io/dlock/test/servers"
)

// redisMishaps orders each failover itself, so that a busy machine causes none
// that the history lacks. Every replica follows when one begins, so it must lose nothing.
func redisMishaps(r *servers.Redis, topology redis.Topology) []mishap {
	mishaps := []mishap{pauseLeader(r), flush(r)}
	failOver := func(inject func(context.Context, *servers.Redis, draw) error) mishap {
		return mishap{kind: "store: fail over", inject: func(ctx context.Context, d draw) error { return inject(ctx, r, d) }}
	}
	each := func(do func(context.Context, int) error) func(context.Context) error {
		return func(ctx context.Context) (err error) {
			for i := range r.Members() {
				err = errors.Join(err, do(ctx, i))
			}
			return err
		}
	}
	backInTime := restore(each(func(ctx context.Context, i int) error { return r.Client(i).Save(ctx).Err() }), each(r.Restart))
	switch topology {
	case redis.Standalone:
		mishaps = append(mishaps, backInTime)
	case redis.Sentinel:
		mishaps = append(mishaps, failOver(failOverSentinel))
	case redis.Cluster:
		mishaps = append(mishaps, failOver(failOverCluster))
	case redis.Redlock: // a minority that forgets excuses nothing
		mishaps = append(mishaps, backInTime,
			mishap{kind: "store: flush a minority", inject: func(ctx context.Context, d draw) error {
				return persist(ctx, func() error { return r.Client(d.number % r.Members()).FlushAll(ctx).Err() })
			}},
			mishap{kind: "store: restart a minority", inject: func(ctx context.Context, d draw) error {
				return r.Restart(ctx, d.number%r.Members())
			}},
		)
	}
	return mishaps
}

func failOverSentinel(ctx context.Context, r *servers.Redis, _ draw) error {
	old, err := r.Leader(ctx)
	if err != nil {
		return err
	}
	heir, err := r.FailOver(ctx, old)
	if err != nil {
		return err
	}
	if err := r.Restart(ctx, old); err != nil {
		return err
	}
	// The sentinels would take ten seconds to tell it.
	host, port, _ := net.SplitHostPort(r.Client(heir).Options().Addr)
	return errors.Join(persist(ctx, func() error { return r.Client(old).ReplicaOf(ctx, host, port).Err() }), awaitReplicas(ctx, r, 2))
}

func failOverCluster(ctx context.Context, r *servers.Redis, d draw) error {
	old := d.number % r.Members()
	if err := persist(ctx, func() error {
		old = r.Partner(old)
		return replication(ctx, r, old, "role:master")
	}); err != nil {
		return err
	}
	if _, err := r.FailOver(ctx, old); err != nil {
		return err
	}
	return errors.Join(r.Restart(ctx, old), awaitReplicas(ctx, r, r.Members()/2))
}

// awaitReplicas waits until n members follow a master.
func awaitReplicas(ctx context.Context, r *servers.Redis, n int) error {
	return persist(ctx, func() error {
		following := 0
		for i := range r.Members() {
			if replication(ctx, r, i, "master_link_status:up") == nil {
				following++
			}
		}
		if following != n {
			return fmt.Errorf("%d of %d replicas follow a master", following, n)
		}
		return nil
	})
}

// replication fails unless member i reports this line.
func replication(ctx context.Context, r *servers.Redis, i int, line string) error {
	info, err := r.Client(i).Info(ctx, "replication").Result()
	if err == nil && !strings.Contains(info, line) {
		return fmt.Errorf("member %d does not report %s", i, line)
	}
	return err
}
