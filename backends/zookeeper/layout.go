package zookeeper

import (
	"fmt"
	"path"
	"strings"

	"github.com/dlock-io/dlock/backends"
)

// layout says where things are in the tree.
type layout struct {
	chroot string
	prefix backends.Prefix
}

// dir is the directory of a key's entries.
func (l layout) dir(k backends.Key) (string, error) {
	name, err := l.prefix.Name(k)
	if err != nil {
		return "", err
	}
	dir := l.chroot + "/" + name
	problem := pathProblem(dir)
	if strings.HasPrefix(name, "/") {
		problem = "starts with /; write locks/orders for the path /locks/orders"
	}
	if problem != "" {
		return "", fmt.Errorf("%w: the key is used as a ZooKeeper path, and %s", backends.ErrUnsupported, problem)
	}
	return dir, nil
}

func (l layout) meta(name string) string { return l.chroot + "/" + l.prefix.Meta(name) }

// top is the directory of the prefix.
func (l layout) top() string { return path.Dir(path.Dir(l.counter())) }

// maxPath leaves room for the longest key, every byte of it escaped.
const maxPath = 8 << 10

// pathProblem says why a path cannot be used, if it cannot.
func pathProblem(path string) string {
	if len(path) > maxPath {
		return fmt.Sprintf("is longer than %d bytes", maxPath)
	}
	for i, part := range strings.Split(path, "/")[1:] {
		switch {
		case part == "" || part == "." || part == "..":
			return `has a part that is empty, "." or ".."`
		case i == 0 && part == "zookeeper":
			return "lies under /zookeeper, which is reserved"
		case strings.ContainsFunc(part, func(r rune) bool { return !backends.Storable(r) }):
			return "has a character that ZooKeeper refuses"
		}
	}
	return ""
}
