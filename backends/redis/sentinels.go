package redis

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	goredis "github.com/redis/go-redis/v9"
)

// The sentinels are asked this often, and sooner after a failure.
const watchEvery, watchGap = time.Second, 100 * time.Millisecond

var (
	errSentinels = errors.New("too few sentinels name the same master")
	errDeposed   = errors.New("the sentinels are replacing the master")
)

// sentinels finds the master that at least half of them name. go-redis's own
// failover client believes any one, and keeps connections to an old master and
// its successor in one pool, so that both would grant.
type sentinels struct {
	driver  *driver
	clients []*goredis.SentinelClient
	connect func(address string) *goredis.Client

	watching sync.Once
	asked    chan struct{} // closed after the first attempt
	doubted  chan struct{}
	replicas atomic.Int64 // as in the last view

	mu      sync.Mutex
	current *goredis.Client // the last that was named
	err     error           // why there is none yet
}

// view is what the sentinels say of a master.
type view struct {
	address  string
	replicas int  // the most that any of them knows, dead or alive
	deposed  bool // one of them has begun to replace it
}

func newSentinels(d *driver, hosts []string, master goredis.Options) *sentinels {
	s := &sentinels{driver: d, asked: make(chan struct{}), doubted: make(chan struct{}, 1)}
	s.connect = func(address string) *goredis.Client {
		o := master
		o.Addr = address
		return goredis.NewClient(&o)
	}
	for _, host := range hosts {
		o := master
		o.Addr, o.DB = host, 0
		s.clients = append(s.clients, goredis.NewSentinelClient(&o))
	}
	return s
}

func (s *sentinels) master(ctx context.Context, _ string) (*goredis.Client, error) {
	s.watching.Do(func() { s.driver.spawn(func() { s.watch(s.driver.ctx) }) })
	select {
	case <-s.asked:
	case <-ctx.Done():
		return nil, ctx.Err()
	case <-s.driver.ctx.Done():
		return nil, errClosed
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.current == nil {
		return nil, s.err
	}
	return s.current, nil
}

func (s *sentinels) masters(ctx context.Context) (map[*goredis.Client]string, error) {
	client, err := s.master(ctx, "")
	if err != nil {
		return nil, err
	}
	return server{client}.masters(ctx)
}

func (s *sentinels) heirs() int { return int(s.replicas.Load()) }

func (s *sentinels) confirm(ctx context.Context, master *goredis.Client) error {
	named, err := s.locate(ctx)
	if err == nil && (named.deposed || named.address != master.Options().Addr) {
		return errDeposed
	}
	return err
}

func (s *sentinels) doubt() { signal(s.doubted) }

func (s *sentinels) watch(ctx context.Context) {
	asked := sync.OnceFunc(func() { close(s.asked) })
	for ctx.Err() == nil {
		s.follow(ctx)
		asked()

		sleep(ctx, watchGap)
		select {
		case <-ctx.Done():
		case <-s.doubted:
		case <-time.After(watchEvery):
		}
	}
}

// follow moves to the master that is named now. If none is, the last one stays.
func (s *sentinels) follow(ctx context.Context) {
	named, err := s.locate(ctx)
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.err = cmp.Or(err, ctx.Err()); s.err != nil { // after Close, nobody would close a new client
		return
	}
	s.replicas.Store(int64(named.replicas))
	if s.current != nil {
		if s.current.Options().Addr == named.address {
			return
		}
		_ = s.current.Close() // its calls fail, and so find the new one
	}
	s.current = s.connect(named.address)
}

// locate returns the view of the master that at least half of the sentinels name.
func (s *sentinels) locate(ctx context.Context) (view, error) {
	replies := make(chan *goredis.MapStringStringCmd, len(s.clients))
	for _, client := range s.clients {
		s.driver.spawn(func() { replies <- client.Master(ctx, s.driver.MasterName) })
	}
	var (
		enough  <-chan time.Time
		votes   = map[string]int{}
		views   = map[string]view{}
		winner  string
		failure error
	)
	for range s.clients {
		select {
		case <-ctx.Done():
			return view{}, ctx.Err()
		case <-enough:
			return views[winner], nil
		case reply := <-replies:
			fields, err := reply.Result()
			if err != nil {
				failure = cmp.Or(failure, err)
				continue
			}
			address := net.JoinHostPort(fields["ip"], fields["port"])
			replicas, _ := strconv.Atoi(fields["num-slaves"]) // every sentinel gives it
			views[address] = view{
				address:  address,
				replicas: max(views[address].replicas, replicas),
				deposed:  views[address].deposed || strings.Contains(fields["flags"], "failover_in_progress"),
			}
			if votes[address]++; winner == "" && 2*votes[address] >= len(s.clients) {
				winner, enough = address, time.After(grace)
			}
		}
	}
	switch {
	case winner != "":
		return views[winner], nil
	case len(votes) > 0:
		return view{}, errors.Join(errSentinels, failure)
	}
	return view{}, fmt.Errorf("asking the sentinels: %w", failure)
}

func (s *sentinels) Close() error {
	var errs []error
	for _, client := range s.clients {
		errs = append(errs, client.Close())
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.current != nil {
		errs = append(errs, s.current.Close())
	}
	return errors.Join(errs...)
}
