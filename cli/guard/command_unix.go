//go:build unix

package guard

import (
	"encoding/gob"
	"fmt"
	"os"
	"os/exec"
	"strconv"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

// Command is a command under a guard: a second process of this program, which
// is the command's parent. It kills the command's whole family at the deadline
// that it was last given, or when this process dies, so it also covers a dlock
// that is frozen or killed.
type Command struct {
	pipe   *os.File
	orders *gob.Encoder
	ended  chan struct{}
	code   int
}

func endingSignals() []os.Signal {
	return []os.Signal{syscall.SIGHUP, syscall.SIGINT, syscall.SIGQUIT, syscall.SIGTERM, syscall.SIGUSR1, syscall.SIGUSR2}
}

// Prepare starts the guard but not yet the command, so that the guard is ready
// by the time that the lock is. The caller must Close it.
func Prepare(argv []string) (*Command, error) {
	if err := findCommand(argv[0]); err != nil {
		return nil, StartError{err}
	}
	self, err := executable()
	if err != nil {
		return nil, err
	}
	if err := adoptOrphans(); err != nil {
		return nil, err
	}
	read, write, err := os.Pipe()
	if err != nil {
		return nil, err
	}
	defer read.Close()
	// The pipe keeps its number: ExtraFiles would overwrite a descriptor 3 that is meant for the command.
	if _, err := unix.FcntlInt(read.Fd(), unix.F_SETFD, 0); err != nil {
		return nil, err
	}
	guard := &exec.Cmd{
		Path: self, Args: append([]string{"lock", Subcommand, strconv.Itoa(int(read.Fd()))}, argv...),
		Stdin: os.Stdin, Stdout: os.Stdout, Stderr: os.Stderr,
	}
	if err := guard.Start(); err != nil {
		return nil, fmt.Errorf("starting the command's guard: %w", err)
	}

	c := &Command{pipe: write, orders: gob.NewEncoder(write), ended: make(chan struct{})}
	go func() {
		defer close(c.ended)
		_ = guard.Wait() // the status says it all
		status, _ := guard.ProcessState.Sys().(syscall.WaitStatus)
		c.code = exitCode(status)
		if status.Signaled() { // its family has fallen to this process
			new(family).oversee(nil, order{Stop: true})
		}
	}()
	return c, nil
}

// Start starts the command with more variables in its environment. Processes
// that are asked to stop are killed after grace, or at the deadline.
func (c *Command) Start(env []string, grace time.Duration, deadline time.Time) error {
	if err := c.orders.Encode(order{Env: env, Grace: grace, KillAt: byMachineClock(deadline)}); err != nil {
		return fmt.Errorf("the command's guard has ended: %w", err)
	}
	return nil
}

// KillAt moves the deadline.
func (c *Command) KillAt(deadline time.Time) { c.send(order{KillAt: byMachineClock(deadline)}) }

// Stop asks the command and all its descendants to end.
func (c *Command) Stop() { c.send(order{Stop: true}) }

// Signal passes on a signal that this process got, but not to a command that
// may have had it from the keyboard: many programs take a second Ctrl-C as an
// order to abort without cleaning up. Go does not tell who sent a signal.
func (c *Command) Signal(sig os.Signal) {
	var o order
	o.Signal, _ = sig.(syscall.Signal)
	if (o.Signal == syscall.SIGINT || o.Signal == syscall.SIGQUIT) && inForeground() {
		o.Reached = syscall.Getpgrp()
	}
	c.send(o)
}

func (c *Command) send(o order) {
	_ = c.orders.Encode(o) // fails only once the guard has ended, which Ended reports
}

// Ended is closed when the command and all its descendants have ended.
func (c *Command) Ended() <-chan struct{} { return c.ended }

// Close kills whatever still runs, and returns the command's exit code.
func (c *Command) Close() int {
	_ = c.pipe.Close() // fails only the second time
	<-c.ended
	return c.code
}

func inForeground() bool {
	terminal, err := os.Open("/dev/tty")
	if err != nil {
		return false
	}
	defer terminal.Close()
	group, err := unix.IoctlGetInt(int(terminal.Fd()), unix.TIOCGPGRP)
	return err == nil && group == syscall.Getpgrp()
}
