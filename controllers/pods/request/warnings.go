package request

import (
	"fmt"
	"regexp"
	"strings"
)

var likeASwitch = regexp.MustCompile(`(?i)^(true|false|yes|no|on|off|enabled?|disabled?|none|null)$`)

// Warnings point out the keys that are valid, but unlikely to be what was meant.
func (r *Request) Warnings() (warnings []string) {
	for _, key := range r.Keys {
		switch {
		case likeASwitch.MatchString(key):
			warnings = append(warnings, fmt.Sprintf("dlock.io/lock is no switch: %s is the name of a lock, shared with every pod that says the same; "+
				"name what the pod guards, such as orders-db, or remove the annotation to take no lock", quote(key)))
		case strings.ContainsAny(key, ";；"):
			warnings = append(warnings, fmt.Sprintf("dlock.io/lock: %s is one key, so it does not exclude the holders of its parts; "+
				"put a comma between keys, not a semicolon", quote(key)))
		}
	}
	return warnings
}
