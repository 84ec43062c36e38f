//go:build unix

package guard

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"runtime"
	"runtime/debug"
	"strconv"
	"syscall"
)

// Serve is the guard's process. It takes the arguments that follow Subcommand,
// and returns the command's exit code once none of its family is left.
func Serve(args []string) (int, error) {
	Signals()                   // those meant for the command come as orders
	debug.SetTraceback("crash") // a crash must end in a signal, or dlock would take it for the command's exit
	if len(args) < 2 {
		return 0, errors.New("only dlock run starts a guard")
	}
	descriptor, err := strconv.Atoi(args[0])
	if err != nil {
		return 0, fmt.Errorf("only dlock run starts a guard: %w", err)
	}
	syscall.CloseOnExec(descriptor)
	orders := readOrders(os.NewFile(uintptr(descriptor), "orders"))
	first, ok := <-orders
	if !ok {
		return 0, nil // the lock was not taken
	}
	if machineClock() >= first.KillAt { // dlock or this process was frozen
		return 0, errors.New("the lock ran out before the command could start")
	}
	if err := adoptOrphans(); err != nil {
		return 0, err
	}

	command := exec.Command(args[1], args[2:]...)
	command.Env = append(os.Environ(), first.Env...)
	command.Stdin, command.Stdout, command.Stderr = os.Stdin, os.Stdout, os.Stderr
	command.SysProcAttr = dieWithParent()
	runtime.LockOSThread() // the parent that it dies with is this thread
	if err := command.Start(); err != nil {
		return 0, StartError{explainStart(command.Path, err)}
	}
	// The command stays in dlock's process group, and so has the terminal. The
	// guard leaves it, to survive Ctrl-Z and a kill of the whole group.
	_ = syscall.Setpgid(0, 0) // fails only for the leader of a session, which dlock's child is not
	f := &family{command: command.Process.Pid}
	f.oversee(orders, first)
	return f.code, nil
}
