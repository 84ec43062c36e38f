package redis

import (
	"context"

	goredis "github.com/redis/go-redis/v9"
)

// finder knows where one voter's masters are. Each client that it returns leads
// to one address.
type finder interface {
	// master returns the key's master. Once it has succeeded, it does not block.
	master(ctx context.Context, key string) (*goredis.Client, error)
	// masters returns each master that serves keys, with a hash tag that leads to it.
	masters(ctx context.Context) (map[*goredis.Client]string, error)
	// heirs is how many replicas could replace a master, whether or not they follow it now.
	heirs() int
	// confirm fails if a master may have been replaced without knowing it.
	confirm(ctx context.Context, master *goredis.Client) error
	// doubt says that a call has failed, so a master may have moved.
	doubt()
	Close() error
}

// server is a master that stays where it is.
type server struct{ *goredis.Client }

func (s server) master(context.Context, string) (*goredis.Client, error) { return s.Client, nil }

func (s server) masters(context.Context) (map[*goredis.Client]string, error) {
	return map[*goredis.Client]string{s.Client: ""}, nil
}

func (server) heirs() int { return 0 }

func (server) confirm(context.Context, *goredis.Client) error { return nil }

func (server) doubt() {}

// cluster has a master for each slot.
type cluster struct{ *goredis.ClusterClient }

func (c cluster) master(ctx context.Context, key string) (*goredis.Client, error) {
	return c.MasterForKey(ctx, key)
}

func (c cluster) masters(ctx context.Context) (map[*goredis.Client]string, error) {
	// This reads the slots anew. It also visits masters that have none.
	if err := c.ForEachMaster(ctx, func(context.Context, *goredis.Client) error { return nil }); err != nil {
		return nil, err
	}
	masters := map[*goredis.Client]string{}
	for _, tag := range slotTags() {
		client, err := c.MasterForKey(ctx, tag)
		if err != nil {
			return nil, err
		}
		masters[client] = tag
	}
	return masters, nil
}

// heirs assumes one, since a Cluster's map of slots leaves out a replica that is away.
func (cluster) heirs() int { return 1 }

// confirm leaves it to the master, which refuses writes once it has been cut
// off for cluster-node-timeout.
func (cluster) confirm(context.Context, *goredis.Client) error { return nil }

func (c cluster) doubt() { c.ReloadState(context.Background()) }
