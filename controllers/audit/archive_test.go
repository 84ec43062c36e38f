package audit

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"pgregory.net/rapid"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/dlock-io/dlock/api/v1alpha1"
)

// pageStore is the API server's compare-and-swap, with faults that a real one
// cannot be made to have on cue. test/e2e runs the trail on a real one.
type pageStore struct {
	client.Client

	mu     sync.Mutex
	pages  map[client.ObjectKey]*v1alpha1.LockHistory
	writes int
	claims []*v1alpha1.DistributedLock // what a live read finds
	// fault, if set, is asked before each write whether to apply it and what to reply.
	fault func(namespace string) (apply bool, err error)
}

func newPageStore() *pageStore {
	return &pageStore{pages: map[client.ObjectKey]*v1alpha1.LockHistory{}}
}

func (s *pageStore) Get(_ context.Context, key client.ObjectKey, into client.Object, _ ...client.GetOption) error {
	for _, c := range s.claims {
		if client.ObjectKeyFromObject(c) == key {
			c.DeepCopyInto(into.(*v1alpha1.DistributedLock))
			return nil
		}
	}
	return apierrors.NewNotFound(schema.GroupResource{}, key.Name)
}

func (s *pageStore) List(_ context.Context, into client.ObjectList, options ...client.ListOption) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	list, namespace := into.(*v1alpha1.LockHistoryList), new(client.ListOptions).ApplyOptions(options).Namespace
	for key, page := range s.pages {
		if namespace == "" || namespace == key.Namespace {
			list.Items = append(list.Items, *page.DeepCopy())
		}
	}
	return nil
}

func (s *pageStore) Create(_ context.Context, page client.Object, _ ...client.CreateOption) error {
	return s.swap(page.(*v1alpha1.LockHistory))
}

func (s *pageStore) Update(_ context.Context, page client.Object, _ ...client.UpdateOption) error {
	return s.swap(page.(*v1alpha1.LockHistory))
}

func (s *pageStore) Delete(_ context.Context, page client.Object, _ ...client.DeleteOption) error {
	return s.swap(page.(*v1alpha1.LockHistory))
}

func (s *pageStore) swap(page *v1alpha1.LockHistory) (err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	key, version := client.ObjectKeyFromObject(page), ""
	if stored := s.pages[key]; stored != nil {
		version = stored.ResourceVersion
	}
	if version != page.ResourceVersion {
		return apierrors.NewConflict(schema.GroupResource{}, page.Name, errors.New("modified"))
	}
	if s.fault != nil {
		var apply bool
		if apply, err = s.fault(page.Namespace); !apply {
			return err
		}
	}
	s.writes++
	page.ResourceVersion = strconv.Itoa(s.writes)
	if s.pages[key] = page.DeepCopy(); len(page.Holds) == 0 {
		delete(s.pages, key)
	}
	return err
}

// reasons returns how each stored hold ended, by namespace/claim.
func (s *pageStore) reasons(t interface{ Errorf(string, ...any) }) map[string]v1alpha1.Reason {
	s.mu.Lock()
	defer s.mu.Unlock()
	reasons := map[string]v1alpha1.Reason{}
	for key, page := range s.pages {
		if len(page.Holds) > pageSize {
			t.Errorf("%s has %d holds", key, len(page.Holds))
		}
		for _, hold := range page.Holds {
			name := key.Namespace + "/" + hold.Claim
			if _, twice := reasons[name]; twice {
				t.Errorf("%s is stored twice", name)
			}
			reasons[name] = hold.Reason
		}
	}
	return reasons
}

// numbered is a hold that began at second n and, given a reason, ended at second end.
func numbered(n, end int, reason v1alpha1.Reason) *v1alpha1.Hold {
	hold := &v1alpha1.Hold{Claim: strconv.Itoa(n), UID: types.UID(strconv.Itoa(n)), AcquiredAt: metav1.NewMicroTime(time.Unix(int64(n), 0))}
	if reason != "" {
		hold.EndedAt, hold.Reason = metav1.NewMicroTime(time.Unix(int64(end), 0)), reason
	}
	return hold
}

func startTerm(store *pageStore, l *ledger) *archive {
	return newArchive(store, l, time.Now(), func(string, *v1alpha1.Hold) {})
}

func TestFaultsAndRivalLeadersLoseAndRepeatNoHold(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		store, want := newPageStore(), map[string]v1alpha1.Reason{}
		store.fault = func(string) (bool, error) {
			switch rapid.IntRange(0, 5).Draw(t, "fault") {
			case 4:
				return false, errors.New("refused")
			case 5:
				return true, errors.New("the reply was lost")
			}
			return true, nil
		}
		current, deposed := newLedger(1_000_000), newLedger(1_000_000)
		terms, next, open := []*archive{startTerm(store, current), startTerm(store, deposed)}, 0, []int{}
		record := func(n int, reason v1alpha1.Reason, seenByBoth bool) {
			namespace := strconv.Itoa(n % 2)
			want[fmt.Sprint(namespace, "/", n)] = reason
			current.record(namespace, numbered(n, next, reason))
			if seenByBoth {
				deposed.record(namespace, numbered(n, next, reason))
			}
		}
		t.Repeat(map[string]func(*rapid.T){
			"grant": func(t *rapid.T) {
				both := rapid.Bool().Draw(t, "both")
				for range rapid.IntRange(1, 2*pageSize).Draw(t, "grants") {
					next++
					record(next, "", both)
					open = append(open, next)
				}
			},
			"release": func(t *rapid.T) {
				both, n := rapid.Bool().Draw(t, "both"), rapid.IntRange(0, len(open)).Draw(t, "releases")
				for _, ended := range open[:n] {
					record(ended, v1alpha1.ReasonDeleted, both)
				}
				open = open[n:]
			},
			"flush":    func(t *rapid.T) { _ = rapid.SampledFrom(terms).Draw(t, "term").flush(t.Context()) },
			"new term": func(*rapid.T) { terms[0] = startTerm(store, current) },
		})

		store.fault = nil
		if err := startTerm(store, current).flush(t.Context()); err != nil {
			t.Fatal(err)
		}
		got := store.reasons(t)
		for name, reason := range want {
			if stored, ok := got[name]; !ok || stored != reason || len(got) != len(want) {
				t.Fatalf("history (-want +got):\n%s", cmp.Diff(want, got))
			}
		}
	})
}

func TestEachNamespaceKeepsItsShareOfTheLatestHolds(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		size, namespaces := rapid.IntRange(1, 3*pageSize).Draw(t, "size"), []string{"a", "b", "c"}
		store, l, ended, next := newPageStore(), newLedger(size), map[string][]int{}, 0
		term := startTerm(store, l)
		l.record("a", numbered(0, 0, ""))
		for range rapid.IntRange(1, 8).Draw(t, "bursts") {
			namespace := rapid.SampledFrom(namespaces).Draw(t, "namespace")
			for range rapid.IntRange(1, 2*size).Draw(t, "holds") {
				next++
				l.record(namespace, numbered(next, next, v1alpha1.ReasonDeleted))
				ended[namespace] = append(ended[namespace], next)
			}
			if err := term.flush(t.Context()); err != nil {
				t.Fatal(err)
			}
		}

		got := store.reasons(t)
		if _, kept := got["a/0"]; !kept || len(got) != min(size, next)+1 {
			t.Fatalf("%d holds are stored; the open one: %t", len(got), kept)
		}
		for namespace, holds := range ended {
			for _, n := range holds[max(len(holds)-size/len(ended), 0):] {
				if name := fmt.Sprint(namespace, "/", n); got[name] == "" {
					t.Fatalf("%s was evicted from within its namespace's share", name)
				}
			}
		}
	})
}

func TestRefusingNamespaceDelaysNoOtherAndCatchesUp(t *testing.T) {
	store, l := newPageStore(), newLedger(10)
	store.fault = func(namespace string) (bool, error) {
		if namespace == "full" {
			return false, errors.New("exceeded quota")
		}
		return true, nil
	}
	l.record("full", numbered(1, 0, ""))
	l.record("shop", numbered(2, 0, ""))
	term := startTerm(store, l)
	if err := term.flush(t.Context()); err == nil || !strings.Contains(err.Error(), "namespace full: exceeded quota") || len(store.reasons(t)) != 1 {
		t.Errorf("flush stored %v and returned %v", store.reasons(t), err)
	}
	store.fault = nil
	if err := term.flush(t.Context()); err != nil || len(store.reasons(t)) != 2 || term.behind() {
		t.Errorf("the next flush stored %v and returned %v", store.reasons(t), err)
	}
}

func TestSmallerSizeTrimsWhatIsStored(t *testing.T) {
	store, l := newPageStore(), newLedger(1000)
	for n := 1; n <= 250; n++ {
		l.record("shop", numbered(n, n, v1alpha1.ReasonDeleted))
	}
	for _, l := range []*ledger{l, newLedger(120), newLedger(0)} {
		if err := startTerm(store, l).flush(t.Context()); err != nil {
			t.Fatal(err)
		}
		if got := store.reasons(t); len(got) != min(l.size, 250) || l.size > 0 && got["shop/131"] == "" {
			t.Errorf("with size %d, %d holds are stored: %v", l.size, len(got), got)
		}
	}
}
