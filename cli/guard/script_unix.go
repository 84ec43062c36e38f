//go:build unix

package guard

import (
	"bufio"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"regexp"
	"strings"
	"syscall"
)

const checkFirstLine = "check its #! line, and that it has no Windows line ends"

// The kernel splits a #! line at these three characters only, so a carriage return is part of a name.
var firstLine = regexp.MustCompile(`^#![ \t]*(?:/usr/bin/env[ \t]+([\w.]+\r?)[ \t]*\n|([^ \t\n\x00]+))`)

// findCommand spares the wait for a lock to a command that is sure not to start.
func findCommand(name string) error {
	path, err := exec.LookPath(name)
	if err != nil {
		return explainLookup(name, err)
	}
	file, err := os.Open(path)
	if err != nil {
		return nil // a program can run without being readable
	}
	defer file.Close()
	line, _ := bufio.NewReader(file).ReadSlice('\n') // as much as there is
	if interpreter, err := findInterpreter(line); errors.Is(err, exec.ErrNotFound) || errors.Is(err, fs.ErrNotExist) {
		return fmt.Errorf("%s needs the interpreter %q: %w; %s", path, interpreter, fs.ErrNotExist, checkFirstLine)
	}
	return nil
}

// explainLookup names the fix for two habits: leaving out "./", and quoting the whole command.
func explainLookup(name string, err error) error {
	info, missing := os.Stat(name)
	switch {
	case missing == nil && info.Mode().IsRegular() && errors.Is(err, exec.ErrNotFound):
		return fmt.Errorf("%w; for the file in this folder, write ./%s", err, name)
	case missing != nil && strings.Contains(name, " "):
		return fmt.Errorf("%w; no shell reads the command, so leave out the quotes or put sh -c before them", err)
	}
	return err
}

// findInterpreter looks for the program that a file's first line names, if any.
func findInterpreter(line []byte) (name string, err error) {
	switch match := firstLine.FindSubmatch(line); {
	case match == nil:
	case match[1] != nil:
		name = string(match[1])
		_, err = exec.LookPath(name)
	default:
		name = string(match[2])
		_, err = os.Stat(name)
	}
	return name, err
}

// explainStart adds the cause to two of the kernel's errors, which findCommand
// cannot foresee. One of them would say that the file itself is missing.
func explainStart(path string, err error) error {
	if _, missing := os.Stat(path); missing == nil && errors.Is(err, syscall.ENOENT) {
		return fmt.Errorf("%w: the file exists, but not the interpreter that it names; %s", err, checkFirstLine)
	}
	if errors.Is(err, syscall.ENOEXEC) {
		return fmt.Errorf("%w: a script must begin with a line such as #!/bin/sh", err)
	}
	return err
}
