package e2e

import (
	"fmt"
	"os"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"
)

// stubborn ignores SIGTERM, and so do its child and an orphan in another
// session. Each writes its pid. It ends when the file "finish" appears.
const stubborn = `trap '' TERM
(setsid sh -c 'echo $$ >>pids; exec sleep 120' &)
sleep 120 & echo $! >>pids
echo $$ >>pids; echo $PPID >guard
until [ $(wc -l <pids) = 3 ]; do sleep 0.02; done
echo ready >&2
until [ -e finish ]; do sleep 0.1; done`

// successor fails if any of those processes is more than a zombie.
const successor = `for pid in $(cat pids); do ! grep -s '^State:.[^Z]' /proc/$pid/status >&2 || exit 9; done`

func TestRunLeavesNoProcessForTheNextHolderToMeet(t *testing.T) {
	t.Parallel()
	type ending struct {
		ttl, grace string
		code       int // -1: killed
		complaint  string
		cause      func(s shell, holder *job, cutOff func())
	}
	signalGuard := func(sig syscall.Signal) func(shell, *job, func()) {
		return func(s shell, _ *job, _ func()) {
			guard, err := strconv.Atoi(s.read("guard"))
			s.Must(err)
			s.Must(syscall.Kill(guard, sig))
		}
	}
	short, long := shortTTL.String(), longTTL.String()
	for name, test := range map[string]ending{
		"the command ends": {long, "100ms", 0, "", func(s shell, _ *job, _ func()) { s.write("finish", "") }},
		"a break": {long, "100ms", 77, "it hangs", func(s shell, _ *job, _ func()) {
			s.run(0, "", "break", "a", "--reason=it hangs")
		}},
		"renewal fails":   {short, "1h", 77, "not renewed in time", func(_ shell, _ *job, cutOff func()) { cutOff() }},
		"dlock is killed": {short, "1h", -1, "", func(_ shell, holder *job, _ func()) { holder.signal(syscall.SIGKILL) }},
		"dlock is frozen": {short, "1h", 77, "lost", func(_ shell, holder *job, _ func()) { holder.signal(syscall.SIGSTOP) }},
		"its group is killed": {short, "1h", -1, "", func(s shell, holder *job, _ func()) {
			s.Must(syscall.Kill(-holder.Process.Pid, syscall.SIGKILL))
		}},
		"its guard is killed": {long, "1h", 137, "", signalGuard(syscall.SIGKILL)},
		"its guard crashes":   {long, "1h", 134, "", signalGuard(syscall.SIGABRT)},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := newShell(t)
			proxy := lockerScene{Scene: s.Scene}.proxy()
			holder := s.start("run", "a", "--server=https://"+proxy.Address(), "--ttl="+test.ttl, "--grace="+test.grace, "--", "sh", "-c", stubborn).says("ready")
			next := s.start("run", "a", "--", "sh", "-c", successor).says("held by")

			test.cause(s, holder, proxy.BlackHole)
			next.ends(0, "")
			proxy.Heal()
			holder.signal(syscall.SIGCONT).ends(test.code, test.complaint)
		})
	}
}

func TestRunKillsItsCommandAtOnceOnAForcedBreak(t *testing.T) {
	t.Parallel()
	s := newShell(t)
	holder := s.start("run", "a", "--ttl=1h", "--grace=1h", "--", "sh", "-c", stubborn).says("ready")
	s.run(0, "", "break", "a", "--force", "--reason=now")
	holder.ends(77, "broken by ana")
	s.run(0, "", "run", "a", "--", "sh", "-c", successor)
}

// startInTerminal starts the job in the foreground of a new terminal, and returns a way to type there.
func (j *job) startInTerminal() (press func(keys string)) {
	s := j.s
	keyboard, err := os.OpenFile("/dev/ptmx", os.O_RDWR|syscall.O_NOCTTY, 0)
	s.Must(err)
	s.T.Cleanup(func() { s.Must(keyboard.Close()) })
	s.Must(unix.IoctlSetPointerInt(int(keyboard.Fd()), unix.TIOCSPTLCK, 0))
	number, err := unix.IoctlGetInt(int(keyboard.Fd()), unix.TIOCGPTN)
	s.Must(err)
	terminal, err := os.OpenFile(fmt.Sprint("/dev/pts/", number), os.O_RDWR|syscall.O_NOCTTY, 0)
	s.Must(err)
	defer terminal.Close()
	j.Stdin, j.SysProcAttr = terminal, &syscall.SysProcAttr{Setsid: true, Setctty: true}
	j.start()
	return func(keys string) {
		_, err := keyboard.WriteString(keys)
		s.Must(err)
	}
}

func TestRunSharesItsTerminalAndCtrlCArrivesOnce(t *testing.T) {
	t.Parallel()
	const script = `trap 'echo INT >&2' INT; trap exit TERM; read answer <"$1"; echo "got $answer" >&2; while :; do sleep 0.02; done`
	ctrlC := func(_ *job, press func(string)) { press("\x03") }
	for name, test := range map[string]struct {
		command   []string
		interrupt func(j *job, press func(string))
	}{
		"Ctrl-C": {[]string{"sh", "-c", script, "sh", "/dev/tty"}, ctrlC},
		"Ctrl-C for a command that left the group": {[]string{"setsid", "sh", "-c", script, "sh", "/dev/stdin"}, ctrlC},
		"a signal to the group": {[]string{"sh", "-c", script, "sh", "/dev/tty"}, func(j *job, _ func(string)) {
			j.s.Must(syscall.Kill(-j.Process.Pid, syscall.SIGINT))
		}},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := newShell(t)
			j := s.prepare(append([]string{"run", "a", "--"}, test.command...)...)
			press := j.startInTerminal()
			press("yes\n")
			test.interrupt(j.says("got yes"), press)
			// Signals are passed on in order, so a second SIGINT would come before this one.
			j.says("INT").signal(syscall.SIGTERM)
			_ = j.Wait() // with the code of the last sleep
			if said := s.read(j.stderr); strings.Count(said, "INT") != 1 {
				t.Errorf("want one INT, got:\n%s", said)
			}
		})
	}
}
