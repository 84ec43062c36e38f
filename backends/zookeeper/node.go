package zookeeper

import (
	"cmp"
	"encoding/json"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/google/uuid"

	"github.com/dlock-io/dlock/backends"
)

// What comes before the sequence number. Curator's mutex and go-zookeeper's Lock
// go by the first; Curator's read-write lock goes by the others.
const (
	mutexMark = "lock-"
	readMark  = "__READ__"
	writeMark = "__WRIT__"
)

const (
	sequenceDigits = 10
	unsequenced    = -1
)

// node is what the name of a child of a key's directory says. Ours are named
// _c_ID-LIMIT-SESSION-MARKSEQUENCE, so that a listing decides who holds, and a
// node that exists under a name from this session is this session's.
type node struct {
	name     string
	sequence int64
	limit    int
	id       string // "" for an outside program's
	session  string
}

// nodeID is how an entry's ID appears in names.
func nodeID(e backends.Entry) string {
	if isUUID(e.ID) {
		return e.ID
	}
	return uuid.NewSHA1(uuid.Nil, []byte(e.ID)).String()
}

const uuidLength = 36

func isUUID(s string) bool { return len(s) == uuidLength && uuid.Validate(s) == nil }

// stems are the names of an entry's nodes, but for their sequence numbers. A
// verbatim key has two, since Curator's two kinds of lock ignore each other.
func (l layout) stems(e backends.Entry, session string) []string {
	stem := "_c_" + nodeID(e) + "-" + strconv.Itoa(e.Limit) + "-" + session + "-"
	switch {
	case !l.prefix.Verbatim():
		return []string{stem + mutexMark}
	case e.Limit == backends.Unlimited:
		return []string{stem + mutexMark, stem + readMark}
	}
	return []string{stem + mutexMark, stem + writeMark}
}

// sessionName is in hexadecimal, as ZooKeeper's logs have it.
func sessionName(id int64) string { return strconv.FormatUint(uint64(id), 16) }

// parseNode reads any name. One that it cannot place holds ahead of all others.
func parseNode(name string) *node {
	n := &node{name: name, sequence: unsequenced, limit: 1}
	cut := max(len(name)-sequenceDigits, 0)
	stem := name[:cut]
	sequence, err := strconv.ParseUint(name[cut:], 10, 31)
	if err != nil || !strings.HasSuffix(stem, mutexMark) && !strings.HasSuffix(stem, "__") {
		return n
	}
	n.sequence = int64(sequence)
	if strings.HasSuffix(stem, readMark) {
		n.limit = backends.Unlimited
	}

	rest, ok := strings.CutPrefix(stem, "_c_")
	if !ok || len(rest) < uuidLength || !isUUID(rest[:uuidLength]) {
		return n
	}
	fields := strings.SplitN(rest[uuidLength:], "-", 4)
	if len(fields) < 4 || fields[0] != "" || !slices.Contains([]string{mutexMark, readMark, writeMark}, fields[3]) {
		return n
	}
	if limit, err := strconv.ParseUint(fields[1], 10, 31); err == nil {
		n.id, n.limit, n.session = rest[:uuidLength], int(limit), fields[2]
	}
	return n
}

// parseNodes reads a listing into the order of the queue.
func parseNodes(names []string) []*node {
	nodes := make([]*node, len(names))
	for i, name := range names {
		nodes[i] = parseNode(name)
	}
	slices.SortFunc(nodes, compareNodes)
	return nodes
}

func compareNodes(a, b *node) int {
	if a.sequence != b.sequence {
		return cmp.Compare(a.sequence, b.sequence)
	}
	return strings.Compare(a.name, b.name)
}

// entry is what a node with this data stands for.
func (n *node) entry(key backends.Key, data []byte) backends.Entry {
	var e backends.Entry
	if n.id != "" && json.Unmarshal(data, &e) == nil && nodeID(e) == n.id {
		e.Key = key
		return e
	}
	if len(data) == 0 {
		return backends.Outsider(key, n.name)
	}
	return backends.Outsider(key, fmt.Sprintf("%s %.64q", n.name, data)) // Curator stores its host's address
}
