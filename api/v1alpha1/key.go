package v1alpha1

import (
	"regexp"
	"strings"
	"unicode/utf8"
)

// KeyRule tells a person what ValidKey accepts.
const KeyRule = "a key is 1 to 253 characters with no white space, comma, invisible character, opening curly quote or " +
	"decomposed accent (use Unicode NFC), such as orders-db or pay_lock:{1042}"

// Each of these would make a key that looks like another, or like a list, and
// excludes nobody. The two joiners are invisible too, but some scripts are
// spelled with them. The schema has the same pattern.
var notInKey = regexp.MustCompile(`[\pZ\p{Cc},\x{FF0C}\x{3001}]|[^\P{Cf}\x{200C}\x{200D}]|^[\p{Pi}\x{201E}]|[A-Za-z\p{Greek}\p{Cyrillic}][\x{300}-\x{36F}]|[\x{3099}\x{309A}\x{1161}-\x{1175}]`)

// ValidKey reports whether the API server would accept key.
func ValidKey(key string) bool {
	length := utf8.RuneCountInString(key)
	plain := !strings.ContainsFunc(key, func(r rune) bool { return r <= ' ' || r > '~' || r == ',' }) // spares the pattern, which is slow
	return length >= 1 && length <= MaxKeyLength && (plain || utf8.ValidString(key) && !notInKey.MatchString(key))
}
