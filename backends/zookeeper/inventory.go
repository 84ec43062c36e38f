package zookeeper

import (
	"context"
	"path"
	"slices"
	"sync"

	"github.com/go-zookeeper/zk"
	"golang.org/x/sync/errgroup"

	"github.com/dlock-io/dlock/backends"
)

// located is a node, and where it is.
type located struct {
	*node
	key backends.Key
	dir string
}

func (n located) path() string { return n.dir + "/" + n.name }

func (s *session) entries(ctx context.Context, owner string) ([]backends.Entry, error) {
	nodes, err := s.allNodes(ctx)
	if err != nil {
		return nil, err
	}
	seen := map[[2]string]bool{}
	nodes = slices.DeleteFunc(nodes, func(n located) bool {
		entry := [2]string{n.dir, n.id}
		again := seen[entry]
		seen[entry] = true
		return again
	})
	return collect(ctx, nodes, func(n located) ([]backends.Entry, error) {
		data, _, err := s.conn.Get(n.path())
		if e := n.entry(n.key, data); e.ID != "" && e.Owner == owner {
			return []backends.Entry{e}, nil
		}
		return nil, except(err, zk.ErrNoNode, zk.ErrNoAuth)
	})
}

// allNodes finds the nodes of every key, but for those of outside programs.
func (s *session) allNodes(ctx context.Context) ([]located, error) {
	if err := s.barrier(); err != nil {
		return nil, err
	}
	findKeys := s.prefixedKeys
	if s.prefix.Verbatim() {
		findKeys = s.markedKeys
	}
	keys, err := findKeys(ctx)
	if err != nil {
		return nil, err
	}
	return collect(ctx, keys, func(key backends.Key) (found []located, err error) {
		dir, err := s.dir(key)
		if err != nil {
			return nil, except(err, backends.ErrUnsupported)
		}
		names, err := s.children(dir)
		for _, n := range parseNodes(names) {
			if n.id != "" {
				found = append(found, located{n, key, dir})
			}
		}
		return found, except(err, zk.ErrNoAuth)
	})
}

func (s *session) prefixedKeys(ctx context.Context) ([]backends.Key, error) {
	spaces, err := s.children(s.top())
	if err != nil {
		return nil, err
	}
	return collect(ctx, spaces, func(space string) (keys []backends.Key, err error) {
		names, err := s.children(s.top() + "/" + space)
		for _, name := range names {
			if key, ok := s.prefix.Key(path.Join(string(s.prefix), space, name)); ok {
				keys = append(keys, key)
			}
		}
		return keys, except(err, zk.ErrNoAuth) // another prefix may lie under ours
	})
}

// readsInFlight is how many requests a long job pipelines.
const readsInFlight = 64

// collect calls read for many items at once, and joins what it returns.
func collect[In, Out any](ctx context.Context, items []In, read func(In) ([]Out, error)) ([]Out, error) {
	var mu sync.Mutex
	var all []Out
	reads, failed := errgroup.WithContext(ctx)
	reads.SetLimit(readsInFlight)
	for _, item := range items {
		reads.Go(func() error {
			if err := failed.Err(); err != nil {
				return err
			}
			out, err := read(item)
			mu.Lock()
			defer mu.Unlock()
			all = append(all, out...)
			return err
		})
	}
	err := reads.Wait()
	return all, err
}
