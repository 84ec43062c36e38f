package request

import (
	"encoding/json"
	"maps"
	"slices"
	"strings"
	"testing"
	"time"
	"unicode"

	"github.com/google/go-cmp/cmp"
	"pgregory.net/rapid"

	"github.com/dlock-io/dlock/api/v1alpha1"
)

// annotate asks for the key k, with options given as name, value, name, value.
func annotate(options ...string) map[string]string {
	annotations := map[string]string{v1alpha1.AnnotationLock: "k"}
	for pair := range slices.Chunk(options, 2) {
		annotations[v1alpha1.AnnotationPrefix+pair[0]] = pair[1]
	}
	return annotations
}

func TestParseReadsValuesAsPeopleTypeThem(t *testing.T) {
	for name, test := range map[string]struct {
		annotations map[string]string
		want        func(*Request)
	}{
		"one key":          {annotate(), func(*Request) {}},
		"a list":           {annotate("lock", " orders-db ,cache,\n"), func(r *Request) { r.Keys = []string{"orders-db", "cache"} }},
		"a key a line":     {annotate("lock", "b\r\na\r\n"), func(r *Request) { r.Keys = []string{"b", "a"} }},
		"a repeated key":   {annotate("lock", "a, b, a"), func(r *Request) { r.Keys = []string{"a", "b"} }},
		"keys keep case":   {annotate("lock", "pay_lock:{1042}, 订单, A, a, [x]"), func(r *Request) { r.Keys = []string{"pay_lock:{1042}", "订单", "A", "a", "[x]"} }},
		"backend":          {annotate("backend", " Redis\n"), func(r *Request) { r.Spec.Backend = "redis" }},
		"mode":             {annotate("mode", "SHARED"), func(r *Request) { r.Spec.Mode = v1alpha1.Shared }},
		"semaphore":        {annotate("max-holders", " 3 "), func(r *Request) { r.Spec.MaxHolders = 3 }},
		"priority":         {annotate("priority", "-5"), func(r *Request) { r.Spec.Priority = -5 }},
		"description":      {annotate("description", "schema change\n"), func(r *Request) { r.Spec.Description = "schema change" }},
		"try once":         {annotate("wait-timeout", "0"), func(r *Request) { r.Spec.WaitTimeout = v1alpha1.NewDuration(0) }},
		"max-hold":         {annotate("max-hold", "1h30m"), func(r *Request) { r.Spec.TTL = v1alpha1.NewDuration(90 * time.Minute) }},
		"skip":             {annotate("if-busy", "skip"), func(r *Request) { r.Skip = true }},
		"wait":             {annotate("if-busy", "wait"), func(*Request) {}},
		"release-on":       {annotate("release-on", "initialized"), func(r *Request) { r.ReleaseOn = v1alpha1.ReleaseOnInitialized }},
		"a container":      {annotate("release-on", "Container/main"), func(r *Request) { r.ReleaseOn = "container/main" }},
		"what dlock wrote": {annotate("gated", "true", "tokens", "k=1"), func(*Request) {}},
		"once": {annotate("once", "order-1", "once-remember", "48h"), func(r *Request) {
			r.Spec.Once = &v1alpha1.Once{ID: "order-1", Remember: v1alpha1.NewDuration(48 * time.Hour)}
		}},
		"once-per": {annotate("once-per", "schedule"), func(r *Request) { r.Spec.Once, r.OncePerSchedule = &v1alpha1.Once{}, true }},
	} {
		t.Run(name, func(t *testing.T) {
			want := Request{Keys: []string{"k"}, Spec: v1alpha1.DistributedLockSpec{Backend: "default"}, ReleaseOn: v1alpha1.ReleaseOnExit}
			test.want(&want)
			got, err := Parse(test.annotations)
			if err != nil {
				t.Fatal(err)
			}
			if diff := cmp.Diff(want, got); diff != "" {
				t.Errorf("request (-want +got):\n%s", diff)
			}
		})
	}
}

func TestParseNamesTheFix(t *testing.T) {
	for fix, annotations := range map[string]map[string]string{
		"name a key":                      annotate("lock", " , "),
		"put a comma between keys":        annotate("lock", "orders db"),
		"1 to 253 characters with no":     annotate("lock", strings.Repeat("k", 254)),
		`"a\u200bb": a key is`:            annotate("lock", "a\u200bb"),
		"no brackets or quotes":           annotate("lock", `["a", "b"]`),
		"at most 16 keys":                 annotate("lock", strings.Join(strings.Split("abcdefghijklmnopq", ""), ",")),
		"dlock.io/lock is missing":        {"dlock.io/backend": "redis"},
		"write dlock.io/lock":             {"DLock.io/Lock": "k"},
		"write dlock.io/wait-timeout":     annotate("waitTimeout", "1m"),
		"use one of dlock.io/backend":     annotate("timeout", "1m"),
		"use dlock.io/max-hold":           annotate("ttl", "1m"),
		"see kubectl get lockbackends":    annotate("backend", "redis://host"),
		"write Exclusive or Shared":       annotate("mode", "read"),
		"write Wait or Skip":              annotate("if-busy", "fail"),
		"write Schedule":                  annotate("once-per", "day"),
		"Ready or container/NAME":         annotate("release-on", "container/"),
		"from 1 to 10000":                 annotate("max-holders", "0"),
		"from -1000000 to 1000000":        annotate("priority", "high"),
		"168h for 7 days":                 annotate("wait-timeout", "7d"),
		"with the unit s, m or h":         annotate("wait-timeout", "90"),
		"from 0s to 8760h":                annotate("wait-timeout", "-1s"),
		"from 1s to 8760h":                annotate("max-hold", "0s"),
		"write 0 to 1024 characters":      annotate("description", strings.Repeat("é", 1025)),
		"write 1 to 253 characters":       annotate("once", " "),
		"remove dlock.io/mode or":         annotate("mode", "Exclusive", "max-holders", "2"),
		"give the id of the work: remove": annotate("once", "x", "once-per", "Schedule"),
		"add dlock.io/once or":            annotate("once-remember", "1h"),
	} {
		if _, err := Parse(annotations); err == nil || !strings.Contains(err.Error(), fix) {
			t.Errorf("Parse(%q) = %v, want an error with %q", annotations, err, fix)
		}
	}
}

func TestOnlyKeysThatLookLikeMistakesGetAWarning(t *testing.T) {
	for keys, want := range map[string]int{
		"true": 1, " False\n": 1, "YES": 1, "enabled": 1, "off": 1, "a;b": 1, "a;": 1, "订单；库存": 1, "a, no, b;c": 2,
		"order-$(ID)": 1, "${KEY}": 1, "$DB_NAME": 1, "pay_lock:{1042}": 0, "Outer$Inner": 0, "us$": 0,
		"orders-db, cache": 0, "true-up": 0, "cron": 0, "1": 0, "auth0|7": 0,
	} {
		r, err := Parse(annotate("lock", keys))
		if got := r.Warnings(); err != nil || len(got) != want {
			t.Errorf("the warnings for %q are %q, %v; want %d", keys, got, err, want)
		}
	}
}

func TestOnceIDWithAVariableGetsAWarning(t *testing.T) {
	for id, want := range map[string]int{"order-$(ORDER_ID)": 1, "order-1042": 0} {
		r, err := Parse(annotate("lock", "pay", "once", id))
		if got := r.Warnings(); err != nil || len(got) != want {
			t.Errorf("the warnings for %q are %q, %v; want %d", id, got, err, want)
		}
	}
}

func TestKeysSurviveAnyLayout(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		key := rapid.StringOfN(rapid.RuneFrom([]rune("{}:=/-_."), unicode.Letter, unicode.Digit), 1, 20, -1).Filter(v1alpha1.ValidKey)
		want := rapid.SliceOfNDistinct(key, 1, v1alpha1.MaxKeysPerPod, rapid.ID).Draw(t, "keys")
		var list string
		for _, key := range want {
			list += rapid.StringMatching(`[ \t\n]*`).Draw(t, "before") + key + rapid.StringMatching(` *(,|\r?\n|,\n) *`).Draw(t, "after")
		}
		got, err := Parse(annotate("lock", list))
		if err != nil || !slices.Equal(got.Keys, want) {
			t.Fatalf("the keys of %q are %q, %v; want %q", list, got.Keys, err, want)
		}
	})
}

// FuzzParse checks that a value is refused in a short, printable message, or
// else yields a claim within the schema's bounds.
func FuzzParse(f *testing.F) {
	names := slices.Sorted(maps.Keys(new(Request).options()))
	for i := range names {
		for _, value := range []string{"", "a, b", "10m", "1ns", "3", "Shared", "container/x", "\x1b[2J", "99999999h"} {
			f.Add(uint8(i), value)
		}
	}
	f.Fuzz(func(t *testing.T, which uint8, value string) {
		annotations := annotate()
		annotations[names[int(which)%len(names)]] = value
		r, err := Parse(annotations)
		if err != nil {
			if len(err.Error()) > 1000 || strings.ContainsFunc(err.Error(), unicode.IsControl) {
				t.Fatalf("the refusal is long or not printable: %q", err)
			}
			return
		}
		if len(r.Keys) == 0 || len(r.Keys) > v1alpha1.MaxKeysPerPod || slices.ContainsFunc(r.Keys, func(key string) bool { return !v1alpha1.ValidKey(key) }) {
			t.Fatalf("accepted the keys %q", r.Keys)
		}
		if r.Spec.TTL.Or(v1alpha1.MinTTL) < v1alpha1.MinTTL || r.Spec.WaitTimeout.Or(0) < 0 || r.Spec.WaitTimeout.Or(0) > v1alpha1.MaxDuration {
			t.Fatalf("accepted %+v", r.Spec)
		}
		if written, _ := json.Marshal(r.Spec.WaitTimeout); strings.ContainsAny(string(written), "µ-") || strings.Contains(string(written), "ns") {
			t.Fatalf("the schema would refuse the duration %s", written)
		}
	})
}
