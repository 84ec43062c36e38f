package servers

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"net"
	"slices"
	"strconv"
	"strings"
	"time"

	goredis "github.com/redis/go-redis/v9"
)

const redisShards = 3

// FailOver kills a master, and orders a replica to take over without waiting
// for FailAfter. It returns the new master.
func (r *Redis) FailOver(ctx context.Context, old int) (int, error) {
	r.Kill(old)
	if r.options.Topology == "Cluster" {
		heir := r.Partner(old)
		s := r.members[heir]
		return heir, s.Await(ctx, func() error {
			if strings.Contains(s.client.Info(ctx, "replication").Val(), "role:master") {
				return nil
			}
			return errors.Join(errors.New("it has not taken over"), s.client.Do(ctx, "cluster", "failover", "takeover").Err())
		})
	}
	for i, s := range r.sentinels {
		if err := s.Await(ctx, func() error {
			port, err := s.namedMaster(ctx)
			if err != nil || port != r.members[old].port {
				return err
			}
			if i == 0 {
				err = s.client.Do(ctx, "sentinel", "failover", RedisMasterName).Err()
			}
			return errors.Join(errors.New("it still names the old master"), err)
		}); err != nil {
			return 0, err
		}
	}
	return r.Leader(ctx)
}

// Partner is the other member of a Cluster that serves member i's slots.
func (r *Redis) Partner(i int) int { return (i + redisShards) % len(r.members) }

func (r *Redis) startSentinel(ctx context.Context) (err error) {
	var master *redisServer
	r.members, err = r.start(ctx, 3, func(s *redisServer) ([]string, []string) {
		lines, args := r.memberConfig(s)
		if master == nil {
			master = s
			return lines, args
		}
		return append(lines, fmt.Sprint("replicaof 127.0.0.1 ", master.port)), args
	})
	if err != nil {
		return err
	}
	if err := master.awaitReplicas(ctx, 2); err != nil {
		return err
	}

	o := r.options
	r.sentinels, err = r.start(ctx, 3, func(*redisServer) ([]string, []string) {
		lines := []string{
			fmt.Sprintf("sentinel monitor %s 127.0.0.1 %d 2", RedisMasterName, master.port),
			fmt.Sprintf("sentinel down-after-milliseconds %s %d", RedisMasterName, o.FailAfter.Milliseconds()),
			fmt.Sprintf("sentinel failover-timeout %s %d", RedisMasterName, 3*o.FailAfter.Milliseconds()),
		}
		if o.Password != "" {
			lines = append(lines, fmt.Sprintf("sentinel auth-pass %s %q", RedisMasterName, o.Password), fmt.Sprintf("sentinel sentinel-pass %q", o.Password))
		}
		if o.Username != "" {
			lines = append(lines, fmt.Sprintf("sentinel auth-user %s %q", RedisMasterName, o.Username), fmt.Sprintf("sentinel sentinel-user %q", o.Username))
		}
		return lines, []string{"--sentinel"}
	})
	for _, s := range r.sentinels {
		err = errors.Join(err, s.awaitText(ctx, "slaves=2,sentinels=3", "info", "sentinel"))
	}
	return err
}

// namedMaster is the port of the master that this sentinel names.
func (s *redisServer) namedMaster(ctx context.Context) (int, error) {
	address, err := s.client.Do(ctx, "sentinel", "get-master-addr-by-name", RedisMasterName).StringSlice()
	if err != nil {
		return 0, err
	}
	return strconv.Atoi(address[1])
}

func (r *Redis) startCluster(ctx context.Context) (err error) {
	r.members, err = r.start(ctx, 2*redisShards, func(s *redisServer) ([]string, []string) {
		lines, args := r.memberConfig(s)
		return append(lines, "cluster-enabled yes", fmt.Sprint("cluster-port ", s.bus), "cluster-allow-replica-migration no",
			fmt.Sprint("cluster-node-timeout ", r.options.FailAfter.Milliseconds())), args
	})
	if err != nil {
		return err
	}
	masters, replicas := r.members[:redisShards], r.members[redisShards:]
	for i, s := range r.members {
		err = errors.Join(err, s.client.Do(ctx, "cluster", "set-config-epoch", i+1).Err())
	}
	for i, s := range masters {
		const slots = 16384
		err = errors.Join(err, s.client.Do(ctx, "cluster", "addslotsrange", i*slots/redisShards, (i+1)*slots/redisShards-1).Err())
	}
	for i, s := range r.members {
		for _, peer := range r.members[:i] { // gossip would take longer
			err = errors.Join(err, s.client.Do(ctx, "cluster", "meet", "127.0.0.1", peer.port, peer.bus).Err())
		}
	}
	for i, s := range replicas {
		id, idErr := masters[i].client.ClusterMyID(ctx).Result()
		if err = errors.Join(err, idErr); err != nil {
			return err
		}
		err = s.Await(ctx, func() error { return s.client.ClusterReplicate(ctx, id).Err() })
	}
	for _, s := range masters {
		err = errors.Join(err, s.awaitReplicas(ctx, 1))
	}
	r.pingEvery(ctx, "100")
	defer r.pingEvery(ctx, "0")
	for _, s := range r.members {
		err = errors.Join(err, s.awaitText(ctx, "cluster_state:ok", "cluster", "info"), s.awaitShards(ctx))
	}
	return err
}

// pingEvery sets the pace of gossip in milliseconds, where the server has that setting.
func (r *Redis) pingEvery(ctx context.Context, milliseconds string) {
	for _, s := range r.members {
		s.client.ConfigSet(ctx, "cluster-ping-interval", milliseconds)
	}
}

// awaitShards waits until the server knows which replica follows which master.
func (s *redisServer) awaitShards(ctx context.Context) error {
	return s.Await(ctx, func() error {
		shards, err := s.client.ClusterShards(ctx).Result()
		if err == nil && (len(shards) != redisShards || slices.ContainsFunc(shards, func(shard goredis.ClusterShard) bool { return len(shard.Nodes) != 2 })) {
			return fmt.Errorf("it knows the shards as %+v", shards)
		}
		return err
	})
}

func (r *Redis) clusterMaster(ctx context.Context, key string) (int, error) {
	ctx, cancel := context.WithTimeout(ctx, time.Second) // the member may be frozen
	defer cancel()
	client := r.members[rand.IntN(len(r.members))].client
	slot, slotErr := client.ClusterKeySlot(ctx, key).Result()
	ranges, err := client.ClusterSlots(ctx).Result() //nolint:staticcheck // go-redis routes by this reply too
	if err := errors.Join(slotErr, err); err != nil {
		return 0, err
	}
	for _, served := range ranges {
		if served.Start <= int(slot) && int(slot) <= served.End {
			_, port, _ := net.SplitHostPort(served.Nodes[0].Addr)
			return strconv.Atoi(port)
		}
	}
	return 0, fmt.Errorf("slot %d has no master", slot)
}

// awaitReplicas waits until so many replicas have made their first copy.
func (s *redisServer) awaitReplicas(ctx context.Context, n int) error {
	return s.Await(ctx, func() error {
		info, err := s.client.Info(ctx, "replication").Result()
		if online := strings.Count(info, "state=online"); err == nil && online < n {
			return fmt.Errorf("%d of %d replicas are online", online, n)
		}
		return err
	})
}

func (s *redisServer) awaitText(ctx context.Context, want string, command ...any) error {
	return s.Await(ctx, func() error {
		text, err := s.client.Do(ctx, command...).Text()
		if err == nil && !strings.Contains(text, want) {
			return fmt.Errorf("%v lacks %q:\n%s", command, want, text)
		}
		return err
	})
}
