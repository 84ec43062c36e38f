package request

import (
	"fmt"
	"regexp"
	"strings"
)

var (
	likeASwitch   = regexp.MustCompile(`(?i)^(true|false|yes|no|on|off|enabled?|disabled?|none|null)$`)
	likeAVariable = regexp.MustCompile(`\$(\(\w+\)|\{\w+\}|[A-Z][A-Z0-9_]+\b)`)
)

// Warnings point out the keys and the once id that are valid, but unlikely to be what was meant.
func (r *Request) Warnings() (warnings []string) {
	for _, key := range r.Keys {
		switch {
		case likeASwitch.MatchString(key):
			warnings = append(warnings, fmt.Sprintf("dlock.io/lock is no switch: %s is the name of a lock, shared with every pod that says the same; "+
				"name what the pod guards, such as orders-db, or remove the annotation to take no lock", quote(key)))
		case strings.ContainsAny(key, ";；"):
			warnings = append(warnings, fmt.Sprintf("dlock.io/lock: %s is one key, so it does not exclude the holders of its parts; "+
				"put a comma between keys, not a semicolon", quote(key)))
		case likeAVariable.MatchString(key):
			warnings = append(warnings, unexpanded("dlock.io/lock", key, "takes the same lock"))
		}
	}
	if once := r.Spec.Once; once != nil && likeAVariable.MatchString(once.ID) {
		warnings = append(warnings, unexpanded("dlock.io/once", once.ID, "after the first is a duplicate, and does not run"))
	}
	return warnings
}

func unexpanded(annotation, value, effect string) string {
	return fmt.Sprintf("%s: nothing expands variables in an annotation, so every pod that says %s %s; "+
		"fill in the value before you apply it", annotation, quote(value), effect)
}
