package redis

import (
	"errors"
	"net"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/dlock-io/dlock/test/servers"
)

func TestClosingAConnectionDiscardsWhatItHasYetToSend(t *testing.T) {
	t.Parallel()
	listener, err := new(net.ListenConfig).Listen(t.Context(), "tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	defer listener.Close()
	ours, err := dialer(nil, func(address string) string { return address })(t.Context(), "tcp", listener.Addr().String())
	if err != nil {
		t.Fatal(err)
	}
	theirs, err := listener.Accept()
	if err := errors.Join(err, ours.Close()); err != nil {
		t.Fatal(err)
	}
	defer theirs.Close()

	if _, err := theirs.Read(make([]byte, 1)); !errors.Is(err, syscall.ECONNRESET) {
		t.Errorf("the server reads %v, want a reset", err)
	}
}

func TestAConnectionThatHasLongBeenIdleIsNotUsedAgain(t *testing.T) {
	t.Parallel()
	const lease = time.Second
	s := start(t, servers.RedisOptions{})
	var dials atomic.Int64
	d := s.closing(open(s.config(lease), s.options, func(address string) string {
		dials.Add(1)
		return address
	}))
	s.holds(d, exclusive("before", "ada"))
	before := dials.Load()

	time.Sleep(lease)
	s.holds(d, exclusive("after", "ada"))
	if dials.Load() == before {
		t.Error("the driver made no new connection")
	}
}
