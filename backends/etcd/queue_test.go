package etcd

import (
	"fmt"
	"maps"
	"slices"
	"testing"
	"unicode/utf8"

	"go.etcd.io/etcd/api/v3/mvccpb"
	"pgregory.net/rapid"

	"github.com/dlock-io/dlock/backends"
)

func TestAValueThatIsNotOursIsAnExclusiveOutsider(t *testing.T) {
	for _, text := range []string{
		"", "null", "{}", "[1]", `{"id":"ada"}`, `{"id":"ada","limit":-2}`, `{"id":"ada","limit":"0"}`, `{"id":"bo","limit":0}`, `{"id":"ada","limit":0`,
		`{"id":"bo","limit":0,"occupant":"ada"}`,
	} {
		got := parseSlot(&mvccpb.KeyValue{Key: []byte("orders/ada"), Value: []byte(text)})
		if want := (value{Entry: backends.Outsider(backends.Key{}, "etcd key orders/ada")}); got.value != want {
			t.Errorf("%s reads as %+v", text, got.value)
		}
	}
}

func FuzzParseSlot(f *testing.F) {
	f.Add("ada", []byte(`{"id":"ada","owner":"east","label":"pod/\u0000ü","limit":0,"writer":"W","offset":1798912904001207}`))
	f.Add("W-7", []byte(`{"id":"W-7","limit":1,"writer":"W","occupant":"ada"}`))
	f.Add("694d7e\xff", []byte(nil))
	f.Add("a/b", []byte(`{"id":"a/b","limit":1e99}`))
	f.Fuzz(func(t *testing.T, suffix string, data []byte) {
		kv := &mvccpb.KeyValue{Key: []byte("orders/" + suffix), Value: data}
		s := parseSlot(kv)
		if s.Limit < 0 || !utf8.ValidString(s.Label) {
			t.Fatalf("got %+v", s)
		}
		if s.ID == "" {
			if s.Limit != 1 || s.Owner != "" || s.Writer != "" {
				t.Fatalf("an outsider reads as %+v", s)
			}
			return
		}
		kv.Value = s.encode(s.path)
		if again := parseSlot(kv); again != s {
			t.Fatalf("%+v came back as %+v", s, again)
		}
	})
}

func FuzzParseOffset(f *testing.F) {
	for _, text := range []string{formatOffset(1798912904001207), formatOffset(1), "", "12", "-000000000000001", "9999999999999999"} {
		f.Add(text)
	}
	f.Fuzz(func(t *testing.T, text string) {
		offset, err := parseOffset([]*mvccpb.KeyValue{{Value: []byte(text)}})
		if err == nil && (offset < 0 || offset >= tokenLimit || formatOffset(offset) != text) {
			t.Fatalf("%q reads as %d", text, offset)
		}
	})
}

func TestAMirrorShowsWhatAReadWould(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		m, store := mirror{dir: "a/"}, map[string]*mvccpb.KeyValue{}
		for revision := int64(1); revision < 30; revision++ {
			var events []*mvccpb.Event
			for _, id := range rapid.SliceOfNDistinct(rapid.SampledFrom([]string{"p", "q", "r", "s", "b/t"}), 1, 3, rapid.ID).Draw(t, "ids") {
				event := &mvccpb.Event{Type: mvccpb.Event_DELETE, Kv: &mvccpb.KeyValue{Key: []byte("a/" + id), ModRevision: revision}}
				if limit := rapid.IntRange(-2, 2).Draw(t, "limit"); limit < 0 {
					delete(store, id)
				} else {
					event.Type, event.Kv.CreateRevision = mvccpb.Event_PUT, revision
					event.Kv.Value = fmt.Appendf(nil, `{"id":%q,"limit":%d}`, id, limit)
					if before := store[id]; before != nil {
						event.Kv.CreateRevision = before.CreateRevision
					}
					store[id] = event.Kv
				}
				events = append(events, event)
			}
			m.apply(events)
			if want := parseQueue("a/", slices.Collect(maps.Values(store))); !slices.Equal(m.queue, want) {
				t.Fatalf("the mirror has %+v, want %+v", m.queue, want)
			}
		}
	})
}
