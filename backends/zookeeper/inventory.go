package zookeeper

import (
	"context"
	"path"
	"sync"

	"github.com/go-zookeeper/zk"
	"golang.org/x/sync/errgroup"

	"github.com/dlock-io/dlock/backends"
)

func (s *session) entries(ctx context.Context, owner string) ([]backends.Entry, error) {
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
	type located struct {
		*node
		key backends.Key
		dir string
	}
	nodes, err := collect(ctx, keys, func(key backends.Key) (found []located, err error) {
		dir, err := s.dir(key)
		if err != nil {
			return nil, except(err, backends.ErrUnsupported)
		}
		names, err := s.children(dir)
		seen := map[string]bool{"": true}
		for _, n := range parseNodes(names) {
			if !seen[n.id] {
				seen[n.id], found = true, append(found, located{n, key, dir})
			}
		}
		return found, except(err, zk.ErrNoAuth)
	})
	if err != nil {
		return nil, err
	}
	return collect(ctx, nodes, func(n located) ([]backends.Entry, error) {
		data, _, err := s.conn.Get(n.dir + "/" + n.name)
		if e := n.entry(n.key, data); e.ID != "" && e.Owner == owner {
			return []backends.Entry{e}, nil
		}
		return nil, except(err, zk.ErrNoNode, zk.ErrNoAuth)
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
