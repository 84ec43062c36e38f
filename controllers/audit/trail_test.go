package audit

import (
	"context"
	"encoding/json"
	"fmt"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"
	"unicode/utf8"

	"github.com/go-logr/logr"
	"github.com/go-logr/logr/funcr"
	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"
	"github.com/prometheus/client_golang/prometheus"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"

	"github.com/dlock-io/dlock/api/v1alpha1"
	"github.com/dlock-io/dlock/controllers/watch"
)

type claim = v1alpha1.DistributedLock

// replica is a trail whose view the test fills. It runs on synctest's clock.
type replica struct {
	*testing.T
	view     *watch.View
	trail    *Trail
	registry *prometheus.Registry

	mu     sync.Mutex
	lines  []logLine
	events []string
	notes  []string
}

type logLine struct {
	Msg, Reason string
	Late        bool
}

func newReplica(t *testing.T, store *pageStore, listed ...any) *replica {
	r := &replica{T: t, view: watch.NewView(), registry: prometheus.NewPedanticRegistry()}
	log := funcr.NewJSON(func(text string) {
		r.mu.Lock()
		defer r.mu.Unlock()
		var line logLine
		r.must(json.Unmarshal([]byte(text), &line))
		r.lines = append(r.lines, line)
	}, funcr.Options{Verbosity: 1})
	r.trail = New(r.view, store, r, log, r.registry, 1000)
	r.must(r.view.Backends.Replace([]any{
		backend("default", v1alpha1.ScopeNamespace), backend("etcd", v1alpha1.ScopeGlobal), backend("redis", v1alpha1.ScopeGlobal),
	}, ""))
	r.must(r.view.Claims.Replace(listed, ""))
	return r
}

func backend(name string, scope v1alpha1.KeyScope) *v1alpha1.LockBackend {
	return &v1alpha1.LockBackend{ObjectMeta: metav1.ObjectMeta{Name: name}, Spec: v1alpha1.LockBackendSpec{KeyScope: scope}}
}

func (r *replica) Eventf(regarding, _ runtime.Object, kind, reason, _, note string, args ...any) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.events = append(r.events, fmt.Sprintf("%s %s on %s", kind, reason, regarding.(*corev1.ObjectReference).Kind))
	r.notes = append(r.notes, fmt.Sprintf(note, args...))
}

func (r *replica) must(err error) {
	if err != nil {
		r.Error(err)
	}
}

// term leads for as long as during takes.
func (r *replica) term(during func()) {
	ctx, cancel := context.WithCancel(r.Context())
	var running sync.WaitGroup
	running.Go(func() { r.trail.Run(ctx) })
	synctest.Wait()
	during()
	cancel()
	running.Wait()
}

// show delivers a claim, and then each state that the edits give it.
func (r *replica) show(c *claim, edits ...func(*claim)) *claim {
	r.must(r.view.Claims.Update(c))
	for _, edit := range edits {
		c = c.DeepCopy()
		edit(c)
		r.must(r.view.Claims.Update(c))
	}
	return c
}

// samples returns every counter, gauge and histogram count that is not zero.
func (r *replica) samples() map[string]float64 {
	families, err := r.registry.Gather()
	r.must(err)
	samples := map[string]float64{}
	for _, family := range families {
		for _, m := range family.Metric {
			name := strings.TrimPrefix(family.GetName(), "dlock_")
			if len(m.Label) > 0 && m.Label[0].GetValue() != "default" {
				name += " " + m.Label[0].GetValue()
			}
			if value := m.GetCounter().GetValue() + m.GetGauge().GetValue() + float64(m.GetHistogram().GetSampleCount()); value != 0 {
				samples[name] = value
			}
		}
	}
	return samples
}

func (r *replica) expect(what string, want, got any) {
	r.Helper()
	if diff := cmp.Diff(want, got, cmpopts.EquateEmpty()); diff != "" {
		r.Errorf("%s (-want +got):\n%s", what, diff)
	}
}

func newClaim(namespace, name string, edits ...func(*claim)) *claim {
	c := &claim{
		ObjectMeta: metav1.ObjectMeta{
			Namespace: namespace, Name: name, UID: types.UID(namespace + "/" + name),
			CreationTimestamp: metav1.Now(), Annotations: map[string]string{},
		},
		Spec: v1alpha1.DistributedLockSpec{Key: "orders", Backend: "default"},
	}
	for _, edit := range edits {
		edit(c)
	}
	return c
}

// to writes a status as the key engine does.
func to(phase v1alpha1.Phase, reason v1alpha1.Reason) func(*claim) {
	return func(c *claim) {
		now := new(metav1.NowMicro())
		c.Status.ClaimUID, c.Status.Phase, c.Status.Reason = c.UID, phase, reason
		if phase == v1alpha1.Held && c.Status.AcquiredAt == nil {
			c.Status.AcquiredAt, c.Status.FencingToken = now, 7
		}
		if phase.Final() {
			c.Status.ReleasedAt = now
		}
	}
}

func annotate(name, value string) func(*claim) { return func(c *claim) { c.Annotations[name] = value } }
func on(backend string) func(*claim)           { return func(c *claim) { c.Spec.Backend = backend } }
func hold(c *claim)                            { to(v1alpha1.Held, v1alpha1.ReasonUntilDeleted)(c) }
func queue(c *claim)                           { to(v1alpha1.Waiting, v1alpha1.ReasonQueued)(c) }

func gate(c *claim) {
	c.Spec.Holder, c.Status.Pod = &v1alpha1.Holder{Pod: c.Name}, &v1alpha1.PodStatus{UID: "pod"}
	c.Annotations[v1alpha1.AnnotationGated] = "true"
}

func TestEachLifeOfAClaimIsReportedOnce(t *testing.T) {
	type life = []func(*claim)
	granted := logLine{Msg: "granted"}
	tests := map[string]struct {
		life     life // then the claim is deleted
		log      []logLine
		events   []string
		counters string // that are 1, beside those of a hold
		history  v1alpha1.Reason
	}{
		"uncontended": {
			life: life{hold, annotate(v1alpha1.AnnotationRenewedAt, "1")},
			log:  []logLine{granted, {Msg: "renewed"}, {Msg: "released", Reason: "Deleted"}}, history: "Deleted",
		},
		"contended": {
			life: life{queue, hold},
			log:  []logLine{granted, {Msg: "released", Reason: "Deleted"}}, history: "Deleted",
			events: []string{"Normal LockAcquired on DistributedLock"}, counters: "contended_grants_total",
		},
		"pod": {
			life: life{gate, hold, to(v1alpha1.Released, v1alpha1.ReasonPodEnded)},
			log:  []logLine{granted, {Msg: "released", Reason: "PodEnded"}}, history: "PodEnded",
			events: []string{"Normal LockAcquired on Pod", "Normal LockReleased on Pod"},
		},
		"expired": {
			life: life{hold, to(v1alpha1.Released, v1alpha1.ReasonExpired)},
			log:  []logLine{granted, {Msg: "expired", Reason: "Expired"}}, history: "Expired", counters: "expiries_total",
		},
		"lost, and the client deletes its claim": {
			life: life{hold, to(v1alpha1.Stopping, v1alpha1.ReasonLost)},
			log:  []logLine{granted, {Msg: "stopping", Reason: "Lost"}, {Msg: "lost", Reason: "Lost"}}, history: "Lost",
			events: []string{"Warning LockLost on DistributedLock"}, counters: "losses_total",
		},
		"broken": {
			life: life{gate, hold, to(v1alpha1.Stopping, v1alpha1.ReasonBroken), to(v1alpha1.Failed, v1alpha1.ReasonBroken)},
			log:  []logLine{granted, {Msg: "stopping", Reason: "Broken"}, {Msg: "broken", Reason: "Broken"}}, history: "Broken",
			events: []string{"Normal LockAcquired on Pod", "Warning LockBroken on Pod", "Normal LockReleased on Pod"}, counters: "breaks_total",
		},
		"finalizer stripped": {
			life: life{gate, hold},
			log:  []logLine{granted, {Msg: "broken", Reason: "Broken"}}, history: "Broken",
			events: []string{"Normal LockAcquired on Pod", "Warning LockBroken on Pod"}, counters: "breaks_total",
		},
		"timed out": {
			life:   life{queue, to(v1alpha1.Failed, v1alpha1.ReasonTimedOut)},
			log:    []logLine{{Msg: "timed out", Reason: "TimedOut"}},
			events: []string{"Warning LockTimedOut on DistributedLock"}, counters: "timeouts_total",
		},
		"tried once": {
			life: life{func(c *claim) { c.Spec.WaitTimeout = v1alpha1.NewDuration(0) }, to(v1alpha1.Failed, v1alpha1.ReasonTimedOut)},
			log:  []logLine{{Msg: "timed out", Reason: "TimedOut"}}, counters: "failed_tries_total",
		},
		"status copied from a backup": {
			life: life{func(c *claim) { hold(c); c.Status.ClaimUID = "original" }},
			log:  []logLine{{Msg: "withdrawn", Reason: "Deleted"}},
		},
	}
	for name, test := range tests {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				store := newPageStore()
				r := newReplica(t, store)
				r.term(func() {
					last := r.show(newClaim("shop", "a"), test.life...)
					r.must(r.view.Claims.Replace([]any{last}, "")) // a new list repeats nothing
					r.must(r.view.Claims.Delete(last))
				})

				counters, history := map[string]float64{}, map[string]v1alpha1.Reason{}
				if test.history != "" {
					test.counters += " grants_total wait_seconds hold_seconds"
					history["shop/a"] = test.history
				}
				for name := range strings.FieldsSeq(test.counters) {
					counters[name] = 1
				}
				r.expect("log", test.log, r.lines)
				r.expect("events", test.events, r.events)
				r.expect("metrics", counters, r.samples())
				r.expect("history", history, store.reasons(t))
			})
		})
	}
}

func TestStandbyWritesWhatACrashedLeaderHadNot(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		store := newPageStore()
		stored, unwritten := newClaim("shop", "stored", hold), newClaim("shop", "unwritten", hold)
		newReplica(t, store, stored).term(func() {})

		standby := newReplica(t, store, stored, unwritten)
		standby.must(standby.view.Claims.Delete(stored))
		standby.must(standby.view.Claims.Delete(unwritten))
		time.Sleep(time.Minute)
		standby.expect("a standby's history", map[string]v1alpha1.Reason{"shop/stored": ""}, store.reasons(t))

		standby.term(func() {})
		standby.term(func() {})
		standby.expect("history", map[string]v1alpha1.Reason{"shop/stored": "Deleted", "shop/unwritten": "Deleted"}, store.reasons(t))
		standby.expect("log", []logLine{{Msg: "released", Reason: "Deleted", Late: true}}, standby.lines)
	})
}

func TestLeaderWithALateWatchReopensAHold(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		store, live := newPageStore(), newClaim("shop", "a", hold)
		newReplica(t, store, live).term(func() {})
		r := newReplica(t, store)
		r.term(func() {
			r.expect("before the watch shows it", map[string]v1alpha1.Reason{"shop/a": "Unobserved"}, store.reasons(t))
			r.show(live)
		})
		r.expect("after", map[string]v1alpha1.Reason{"shop/a": ""}, store.reasons(t))
	})
}

func TestLeaderWithALateWatchEndsNoLiveHold(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		store, live, gone := newPageStore(), newClaim("shop", "a", hold), newClaim("bank", "b", hold)
		store.claims = []*claim{live.DeepCopy()}
		newReplica(t, store, live, gone).term(func() {})
		r := newReplica(t, store)
		r.term(func() {
			r.show(newClaim("shop", "c"), hold)
			time.Sleep(time.Minute)
			r.expect("before the watch shows it", map[string]v1alpha1.Reason{"shop/a": "", "bank/b": "Unobserved"}, store.reasons(t))
			r.show(live)
		})
		r.expect("after", map[string]v1alpha1.Reason{"shop/a": "", "shop/c": "", "bank/b": "Unobserved"}, store.reasons(t))
	})
}

func TestPausedLeaderEndsNoHoldThatItsSuccessorGranted(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		store, old, live := newPageStore(), newClaim("shop", "old", hold), newClaim("shop", "live", hold)
		store.claims = []*claim{live.DeepCopy()}
		paused := newReplica(t, store, old)
		paused.term(func() {
			newReplica(t, store, live).term(func() {})
			paused.must(paused.view.Claims.Delete(old)) // all that it hears before its term ends
		})
		paused.expect("the live hold's end", v1alpha1.Reason(""), store.reasons(t)["shop/live"])
	})
}

func TestNewNamespaceOfAnOldNameInheritsNoHistory(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		store := newPageStore()
		r := newReplica(t, store, newClaim("shop", "old", hold, to(v1alpha1.Released, v1alpha1.ReasonExpired)))
		r.must(r.view.Namespaces.Delete(&corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: "shop"}}))
		r.term(func() { r.show(newClaim("shop", "new"), hold) })
		r.expect("history", map[string]v1alpha1.Reason{"shop/new": ""}, store.reasons(t))
	})
}

func TestBusyKeyCostsFewWrites(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const handOffs = 2000
		store := newPageStore()
		r := newReplica(t, store)
		r.term(func() {
			for i := range handOffs {
				r.must(r.view.Claims.Delete(r.show(newClaim("busy", fmt.Sprint(i)), queue, hold)))
				time.Sleep(5 * time.Millisecond)
			}
			r.show(newClaim("busy", "unlucky"), hold, to(v1alpha1.Stopping, v1alpha1.ReasonLost))
			r.show(newClaim("quiet", "a"), queue, hold)
		})
		if writes := len(r.events) + store.writes; writes > handOffs/25 {
			t.Errorf("%d hand-offs cost %d Events and %d writes of history", handOffs, len(r.events), store.writes)
		}
		r.expect("the last Events", []string{"Warning LockLost on DistributedLock", "Normal LockAcquired on DistributedLock"}, r.events[len(r.events)-2:])
		r.expect("log lines", 2*handOffs+3, len(r.lines))

		writes := store.writes
		r.term(func() { time.Sleep(time.Hour) })
		r.expect("writes after an idle term", writes, store.writes)
	})
}

func TestKeyOnTwoBackends(t *testing.T) {
	ended := to(v1alpha1.Released, v1alpha1.ReasonExpired)
	tests := map[string]struct {
		first, second *claim
		warnings      int
	}{
		"one namespace":          {newClaim("a", "1"), newClaim("a", "2", on("redis")), 1},
		"two Global backends":    {newClaim("a", "1", on("etcd")), newClaim("b", "2", on("redis")), 1},
		"another tenant's key":   {newClaim("a", "1"), newClaim("b", "2", on("redis")), 0},
		"one backend":            {newClaim("a", "1"), newClaim("a", "2"), 0},
		"the first has ended":    {newClaim("a", "1", ended), newClaim("a", "2", on("redis")), 0},
		"a backend that is none": {newClaim("a", "1"), newClaim("a", "2", on("typo")), 0},
	}
	for name, test := range tests {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				r := newReplica(t, newPageStore(), test.first)
				r.term(func() {
					r.must(r.view.Claims.Delete(r.show(test.second)))
					r.show(test.second)
				})
				r.expect("warnings", test.warnings, strings.Count(strings.Join(r.events, ","), "Warning KeyOnTwoBackends"))
			})
		})
	}
}

func TestOnlyTheLeaderCountsClaims(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newReplica(t, newPageStore(),
			newClaim("shop", "runs", gate, hold), newClaim("shop", "unscheduled", gate, hold),
			newClaim("shop", "waits", queue), newClaim("shop", "typo", on("rediss")),
			newClaim("shop", "ended", to(v1alpha1.Failed, v1alpha1.ReasonTimedOut)))
		pod := func(name, node string) *corev1.Pod {
			return &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Namespace: "shop", Name: name}, Spec: corev1.PodSpec{NodeName: node}}
		}
		r.must(r.view.Pods.Replace([]any{pod("runs", "node-1"), pod("unscheduled", "")}, ""))
		r.term(func() {
			time.Sleep(time.Minute)
			r.samples()
			time.Sleep(time.Minute)
			r.expect("the leader's gauges", map[string]float64{
				"leader": 1, "holders": 2, "stalled_holders": 1, "oldest_stall_seconds": 60,
				"waiters": 1, "oldest_wait_seconds": 120, "waiters (missing)": 1, "oldest_wait_seconds (missing)": 120,
			}, r.samples())
		})
		r.expect("a standby's gauges", map[string]float64{}, r.samples())
	})
}

func FuzzEventNote(f *testing.F) {
	f.Add("by ana: \x1b[2J%s\n\u202e")
	f.Add(strings.Repeat("鍵", 1024))
	f.Fuzz(func(t *testing.T, text string) {
		r := &replica{T: t}
		newNotifier(r).send(newClaim("shop", "a"), corev1.EventTypeWarning, "LockBroken", text)
		if note := r.notes[0]; len(note) > 1024 || !utf8.ValidString(note) || strings.ContainsAny(note, "\x1b\n\r\u009b\u202e") {
			t.Errorf("the note is %q", note)
		}
	})
}

// BenchmarkObserve is what the watch waits for in one claim's life.
func BenchmarkObserve(b *testing.B) {
	trail := New(watch.NewView(), nil, nil, logr.Discard(), prometheus.NewRegistry(), 10_000)
	for i := 0; b.Loop(); i++ {
		created := newClaim("shop", fmt.Sprint(i))
		held := new(*created)
		hold(held)
		for _, change := range []watch.Change[*claim]{{New: created}, {Old: created, New: held}, {Old: held, New: held, Deleted: true}} {
			trail.observe([]watch.Change[*claim]{change}, time.Now())
		}
	}
}
