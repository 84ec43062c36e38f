package backends

import (
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"net/url"
	"strings"
	"unicode/utf8"
)

// Prefix begins every name in a store. The empty prefix stores each key as it
// is, so that outside programs can share it.
type Prefix string

// A namespace cannot contain "_", so these clash with none.
const (
	globalSpace  = "_global"
	metaSpace    = "_meta"
	verbatimRoot = "_dlock"
)

// Verbatim reports whether keys are stored as they are.
func (p Prefix) Verbatim() bool { return p == "" }

// Name is the store's name for a key: PREFIX/SPACE/KEY, or the key itself. Two
// keys never share a name. It fails with ErrUnsupported for a verbatim key that
// would clash with dlock's own names.
func (p Prefix) Name(k Key) (string, error) {
	if p.Verbatim() {
		if strings.Contains(k.Name, verbatimRoot+"/"+metaSpace) {
			return "", fmt.Errorf("%w: names with %s/%s are reserved", ErrUnsupported, verbatimRoot, metaSpace)
		}
		return k.Name, nil
	}
	space := globalSpace
	if k.Space != "" {
		space = escape(k.Space, "_")
	}
	return string(p) + "/" + space + "/" + escape(k.Name, ""), nil
}

// Key undoes Name. It reports false for a name that Name does not make.
func (p Prefix) Key(name string) (Key, bool) {
	k := Key{Name: name}
	if !p.Verbatim() {
		space, rest, _ := strings.Cut(strings.TrimPrefix(name, string(p)+"/"), "/")
		k.Name, _ = url.PathUnescape(rest) // a bad escape fails the comparison below
		if space != globalSpace {
			k.Space, _ = url.PathUnescape(space)
		}
	}
	again, err := p.Name(k)
	return k, err == nil && again == name && k.Name != ""
}

// Meta names something that a driver keeps beside the locks, such as its counter.
func (p Prefix) Meta(name string) string {
	if p.Verbatim() {
		p = verbatimRoot
	}
	return string(p) + "/" + metaSpace + "/" + name
}

// Digest is a short name for a record, safe in every store, that differs for
// each key and ID.
func (r Record) Digest() string {
	sum := sha256.Sum256(fmt.Appendf(nil, "%d:%s%d:%s%s", len(r.Key.Space), r.Key.Space, len(r.Key.Name), r.Key.Name, r.ID))
	return hex.EncodeToString(sum[:20])
}

// escape percent-encodes what some store would refuse or read as a path, and
// the characters in also.
func escape(s, also string) string {
	if s == "." || s == ".." {
		also += "."
	}
	unsafe := func(r rune) bool { return r == '%' || r == '/' || strings.ContainsRune(also, r) || !Storable(r) }
	if !strings.ContainsFunc(s, unsafe) {
		return s
	}
	var out strings.Builder
	for len(s) > 0 {
		r, size := utf8.DecodeRuneInString(s)
		if unsafe(r) {
			for _, b := range []byte(s[:size]) {
				fmt.Fprintf(&out, "%%%02X", b)
			}
		} else {
			out.WriteString(s[:size])
		}
		s = s[size:]
	}
	return out.String()
}

// Storable reports whether every store takes r in a name. ZooKeeper is the strictest.
func Storable(r rune) bool {
	return r > 0x1f && (r < 0x7f || r > 0x9f) && (r < 0xd800 || r > 0xf8ff) && r < 0xfff0
}
