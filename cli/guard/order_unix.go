//go:build unix

package guard

import (
	"encoding/gob"
	"os"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

// order is a message to the guard. The first one starts the command.
type order struct {
	Env     []string
	Grace   time.Duration
	KillAt  time.Duration // by the machine's clock; 0 changes nothing
	Signal  syscall.Signal
	Reached int // a process group that has had Signal already
	Stop    bool
}

// machineClock is a monotonic clock that two processes share.
func machineClock() time.Duration {
	var now unix.Timespec
	_ = unix.ClockGettime(unix.CLOCK_MONOTONIC, &now) // fails only for an unknown clock
	return time.Duration(now.Nano())
}

func byMachineClock(t time.Time) time.Duration {
	return machineClock() + max(time.Until(t), 0)
}

func readOrders(pipe *os.File) <-chan order {
	orders := make(chan order)
	go func() {
		defer close(orders)
		for decoder := gob.NewDecoder(pipe); ; {
			var o order
			if decoder.Decode(&o) != nil {
				return
			}
			orders <- o
		}
	}()
	return orders
}
