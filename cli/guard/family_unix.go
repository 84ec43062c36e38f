//go:build unix

package guard

import (
	"errors"
	"os"
	"os/signal"
	"syscall"
	"time"
)

// family is this process's descendants.
type family struct {
	command int // its pid, until it ends
	code    int
	known   map[int]bool // those last seen, since orphans fall to this process only on Linux
}

// oversee follows orders until no descendant is left. When the command ends,
// the rest are stopped: they would run on without the lock.
func (f *family) oversee(orders <-chan order, o order) {
	childEnded := make(chan os.Signal, 1)
	signal.Notify(childEnded, syscall.SIGCHLD)
	defer signal.Stop(childEnded)

	const never, poll = time.Duration(1 << 62), 20 * time.Millisecond
	grace, deadline, graceEnds := o.Grace, never, never
	for !f.reap() || len(f.known) > 0 && len(f.members()) > 0 {
		if o.KillAt != 0 {
			deadline = o.KillAt
		}
		if o.Signal != 0 && f.command != 0 {
			f.passOn(o)
		}
		if (o.Stop || f.command == 0) && graceEnds == never {
			graceEnds = machineClock() + grace
			f.signal(syscall.SIGTERM)
		}
		left := min(deadline, graceEnds) - machineClock()
		if left <= 0 {
			graceEnds, left = 0, poll
			f.signal(syscall.SIGKILL)
		} else if graceEnds != never {
			left = min(left, 5*poll)
		}

		o = order{}
		select {
		case <-childEnded:
		case <-time.After(left):
		case next, open := <-orders:
			if o = next; !open { // dlock has died
				orders, graceEnds = nil, 0
			}
		}
	}
}

func (f *family) passOn(o order) {
	if group, _ := syscall.Getpgid(f.command); o.Reached == 0 || group != o.Reached {
		_ = syscall.Kill(f.command, o.Signal) // it may just have ended
	}
}

// reap collects the children that have ended, and reports whether none is left.
func (f *family) reap() bool {
	for {
		var status syscall.WaitStatus
		pid, err := syscall.Wait4(-1, &status, syscall.WNOHANG, nil)
		if pid <= 0 {
			return errors.Is(err, syscall.ECHILD)
		}
		if pid == f.command {
			f.command, f.code = 0, exitCode(status)
		}
	}
}

// signal reaches parents first, so that none goes on to its next step when its child dies.
func (f *family) signal(sig syscall.Signal) {
	for _, pid := range f.members() {
		_ = syscall.Kill(pid, sig) // it has ended, or is another user's and must be waited for
	}
}

func (f *family) members() []int {
	children := map[int][]int{}
	var strays []int
	for pid, parent := range processes() {
		children[parent] = append(children[parent], pid)
		if f.known[pid] && !f.known[parent] {
			strays = append(strays, pid)
		}
	}
	var members []int
	f.known = map[int]bool{}
	for queue := append(children[os.Getpid()], strays...); len(queue) > 0; queue = queue[1:] {
		if pid := queue[0]; !f.known[pid] {
			f.known[pid] = true
			members, queue = append(members, pid), append(queue, children[pid]...)
		}
	}
	return members
}

func exitCode(status syscall.WaitStatus) int {
	if status.Signaled() {
		return 128 + int(status.Signal())
	}
	return status.ExitStatus()
}
