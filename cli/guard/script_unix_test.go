//go:build unix

package guard

import (
	"strings"
	"testing"
)

func FuzzFindInterpreter(f *testing.F) {
	for _, line := range []string{"", "#!", "#!/bin/sh\r\n", "#! /usr/bin/env  python3\n", "#!/usr/bin/env -S a b\n", "\x7fELF#!/bin/sh"} {
		f.Add(line)
	}
	f.Fuzz(func(t *testing.T, line string) {
		name, err := findInterpreter([]byte(line))
		first, _, _ := strings.Cut(line, "\n")
		if !strings.Contains(first, name) || strings.ContainsAny(name, " \t") || !strings.HasPrefix(line, "#!") && (name != "" || err != nil) {
			t.Errorf("the interpreter of %q is %q, %v", line, name, err)
		}
	})
}
