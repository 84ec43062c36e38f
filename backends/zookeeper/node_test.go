package zookeeper

import (
	"encoding/json"
	"fmt"
	"math"
	"strings"
	"testing"
	"unicode/utf8"

	"github.com/dlock-io/dlock/backends"
)

const someID = "0b0e7c6a-3f1d-4c55-9d0e-5a7d1c2b3e4f"

func TestOutsideNamesTakeTheirPlace(t *testing.T) {
	for _, want := range []node{
		{name: "_c_" + someID + "-lock-0000000007", sequence: 7, limit: 1},
		{name: "_c_0b0e7c6a3f1d4c559d0e5a7d1c2b3e4f-lock-0000000007", sequence: 7, limit: 1},
		{name: "_c_" + someID + "-__WRIT__0000000008", sequence: 8, limit: 1},
		{name: "_c_" + someID + "-__READ__0000000009", sequence: 9, limit: backends.Unlimited},
		{name: "0b0e7c6a__lock__2147483647", sequence: math.MaxInt32, limit: 1},
		{name: "lock--2147483648", sequence: unsequenced, limit: 1},
		{name: "1234567890", sequence: unsequenced, limit: 1},
		{name: "x", sequence: unsequenced, limit: 1},
	} {
		if got := *parseNode(want.name); got != want {
			t.Errorf("got %+v, want %+v", got, want)
		}
	}
}

func FuzzAnyChildIsOursOrAnOutsider(f *testing.F) {
	f.Add("_c_"+someID+"-3-1f-lock-0000000007", []byte(`{"id":"`+someID+`","owner":"east","limit":3}`))
	f.Add("_c_"+someID+"-1-1f-__WRIT__0000000007", []byte(`{"id":"other"}`))
	f.Add("_c_"+someID+"-__READ__0000000009", []byte("127.0.0.1\x1b"))
	f.Add("_c_-lock-0000000000", []byte("null"))
	f.Fuzz(func(t *testing.T, name string, data []byte) {
		key, n := backends.Key{Name: "orders"}, parseNode(name)
		if n.name != name || n.sequence < unsequenced || n.limit < 0 || n.id == "" && n.limit != 1 && !strings.Contains(name, readMark) {
			t.Fatalf("read as %+v", n)
		}
		e := n.entry(key, data)
		if ours := e.Key == key && nodeID(e) == n.id; !ours && (e != backends.Outsider(key, e.Label) || !strings.HasPrefix(e.Label, name)) {
			t.Fatalf("%+v stands for %+v", n, e)
		}
	})
}

func FuzzAnEntryComesBackFromItsNodes(f *testing.F) {
	f.Add("orders", someID, "pod/a", uint16(1), uint32(7), int64(0x100000a2b3c0001), false)
	f.Add("a/../🔒", "lock-__READ__/", "\x00", uint16(0), uint32(math.MaxInt32), int64(-1), true)
	f.Fuzz(func(t *testing.T, name, id, label string, limit uint16, sequence uint32, session int64, verbatim bool) {
		if name == "" || len(name) > 4*253 || !utf8.ValidString(id) || !utf8.ValidString(label) {
			return
		}
		l, e := layout{prefix: "dlock"}, backends.Entry{Key: backends.Key{Name: name}, ID: id, Label: label, Limit: int(limit)}
		if _, err := l.dir(e.Key); err != nil {
			t.Fatalf("a key under a prefix is refused: %v", err)
		}
		if verbatim {
			l.prefix = ""
		}
		data, err := json.Marshal(e)
		if err != nil {
			t.Fatal(err)
		}
		sequence &= math.MaxInt32
		for i, stem := range l.stems(e, sessionName(session)) {
			n := parseNode(fmt.Sprintf("%s%010d", stem, sequence))
			if n.sequence != int64(sequence) || n.limit != e.Limit || n.entry(e.Key, data) != e {
				t.Fatalf("%+v came back as %+v", e, n)
			}
			// Outside libraries search the whole name for their marks.
			if strings.Count(stem, mutexMark) != 1-i || strings.Count(stem, "__") != 2*i || strings.Contains(stem, "/") {
				t.Fatalf("the stem %q would mislead them", stem)
			}
		}
	})
}
