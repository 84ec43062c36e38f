package e2e

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/dlock-io/dlock/api/v1alpha1"
)

func TestTwentyRunsLoseNoUpdate(t *testing.T) {
	t.Parallel()
	s := newShell(t)
	s.write("count", "0")
	// All twenty are alive and queued before the first may go.
	gate := s.Claim("gate", v1alpha1.DistributedLockSpec{Key: "counter"})
	s.Await(gate.Name, v1alpha1.Held)
	var jobs []*job
	for i := range 20 {
		jobs = append(jobs, s.start("run", "counter", "--", "sh", "-c", `n=$(cat count); sleep 0.02; echo $((n+1)) >count; echo $DLOCK_TOKEN >>tokens`))
		jobs[i].says("waiting")
	}
	s.Delete(gate)
	for _, j := range jobs {
		j.ends(0, "")
	}
	tokens := strings.Fields(s.read("tokens"))
	if s.read("count") != "20" || !slices.IsSorted(tokens) || len(slices.Compact(tokens)) != 20 {
		t.Errorf("the count is %s, with the tokens %v", s.read("count"), tokens)
	}
	s.Must(s.NoClaims())
}

func TestRunHasAnExitCodeForEachOutcome(t *testing.T) {
	t.Parallel()
	s := newShell(t)
	s.run(3, "", "run", "a", "--", "sh", "-c", "exit 3")
	s.run(137, "", "run", "a", "--", "sh", "-c", "kill -9 $$")
	s.run(127, "no-such-program", "run", "a", "--", "no-such-program")
	s.write("script", "true")
	s.write("migrate.sh", "true")
	s.run(127, "write ./migrate.sh", "run", "a", "--", "migrate.sh")
	s.run(127, "put sh -c before", "run", "a", "--", "./script --now")
	s.run(126, "permission denied", "run", "a", "--", "./script")
	s.run(0, "", "run", "a", "--", "chmod", "+x", "script")
	s.run(126, "#!/bin/sh", "run", "a", "--", "./script")
	s.run(124, "max-hold of 100ms", "run", "a", "--max-hold=100ms", "--", "sleep", "600")

	s.run(1, "", "run", "a", "--once=1", "--retry-on-failure", "--", "false")
	s.run(1, "", "run", "a", "--once=1", "--", "false")
	s.run(76, `once id "1"`, "run", "a", "--once=1", "--", "true")
	s.Must(s.NoClaims())

	s.run(0, "", "acquire", "a")
	s.run(75, "busy", "run", "a", "--wait-timeout=0", "--", "touch", "ran")
	if _, err := os.Stat(filepath.Join(s.dir, "ran")); err == nil {
		t.Error("the command ran without the lock")
	}
}

func TestRunFindsAMissingInterpreterBeforeItWaits(t *testing.T) {
	t.Parallel()
	s := newShell(t)
	s.run(0, "", "acquire", "a")
	s.write("script", "")
	s.Must(os.Chmod(filepath.Join(s.dir, "script"), 0o700))
	for line, want := range map[string]struct {
		code      int
		complaint string
	}{
		"#!/bin/sh\r\n":           {127, "Windows line ends"},
		"#!/usr/bin/env sh\r\n":   {127, `"sh\r"`},
		"#! /no/such/shell -e\n":  {127, `"/no/such/shell"`},
		"#!/bin/sh -e\n":          {75, "busy"},
		"#!/usr/bin/env sh\n":     {75, "busy"},
		"#!/usr/bin/env -S sh -e": {75, "busy"},
	} {
		s.write("script", line)
		s.run(want.code, want.complaint, "run", "a", "--wait-timeout=0", "--", "./script")
	}
}

func TestRunNamesWhatIsWrongWithItsArguments(t *testing.T) {
	t.Parallel()
	s := newShell(t)
	for args, complaint := range map[string]string{
		"a true":                  "then --, then the command",
		"a sh -c true":            "then --, then the command",
		"a --ttl=7d -- true":      "168h for 7 days",
		"a --once= -- true":       "a once id is 1 to 253",
		"a --mode=read -- true":   "Exclusive or Shared",
		"a,,b -- true":            `"" is no key`,
		"a --backend=Big -- true": "in lower case",
	} {
		s.run(125, complaint, append([]string{"run"}, strings.Fields(args)...)...)
	}
}

func TestRunGivesTheCommandItsFilesAndTokens(t *testing.T) {
	t.Parallel()
	s := newShell(t)
	j := s.prepare("run", "b, a", "--mode=shared", "--", "sh", "-c", `cat; echo "$1 $DLOCK_TOKEN $DLOCK_TOKENS"; echo third >&3`, "sh", "$(touch x) \xff")
	third, name := s.newFile()
	j.Stdin, j.ExtraFiles = strings.NewReader("input "), []*os.File{third}
	output := j.start().ends(0, "")

	var first, b, a int64
	_, err := fmt.Sscanf(strings.TrimPrefix(output, "input $(touch x) \xff "), "%d b=%d,a=%d", &first, &b, &a)
	if err != nil || first != b || a >= b || s.read(name) != "third" {
		t.Errorf("got %q, and %q on descriptor 3: %v", output, s.read(name), err)
	}
}

func TestRunPassesOnSignalsAndWithdrawsAWaitingClaim(t *testing.T) {
	t.Parallel()
	s := newShell(t)
	holder := s.start("run", "a", "--identity=ada", "--description=backup", "--", "sh", "-c",
		`for s in INT HUP USR1; do trap "echo $s >&2" $s; done; trap 'exit 42' TERM; echo ready >&2; while :; do sleep 0.05; done`).says("ready")

	second := s.start("run", "a", "--", "true").says("held by ada (backup)")
	s.start("acquire", "a").says("held by ada").signal(syscall.SIGTERM).ends(143, "stopped waiting")
	second.signal(syscall.SIGINT).ends(130, "stopped waiting")
	if claims := s.Claims(); len(claims) != 1 {
		t.Errorf("%d claims, want only the holder's", len(claims))
	}

	holder.signal(syscall.SIGINT).says("INT").signal(syscall.SIGHUP).says("HUP").signal(syscall.SIGUSR1).says("USR1")
	holder.signal(syscall.SIGTERM).ends(42, "")
	s.Must(s.NoClaims())
}

func TestNestedRunsReenterAndSiblingsTakeTurns(t *testing.T) {
	t.Parallel()
	s := newShell(t)
	s.write("inner", `mkdir turn && "$DLOCK" run a=1 --wait-timeout=0 -- printenv DLOCK_TOKEN && rmdir turn`)
	tokens := strings.Fields(s.run(0, "", "run", "a=1", "--", "sh", "-ec",
		`echo $DLOCK_TOKEN; "$DLOCK" run a=1 -- sh inner & "$DLOCK" run a=1,a -- sh inner; wait $!`))
	if len(tokens) != 3 || len(slices.Compact(tokens)) != 1 {
		t.Errorf("tokens %v, want the same three times", tokens)
	}
	s.Must(s.NoClaims())
}
