package sim

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/dlock-io/dlock/api/v1alpha1"
	"github.com/dlock-io/dlock/backends"
)

const (
	namespace   = "shop"
	guests      = "lab" // a namespace that a Global backend is closed to at times
	onceID      = "order-1"
	backendName = "locks"
	stormBeats  = 12
	mostSteps   = 500_000
)

type claim = v1alpha1.DistributedLock

// world is one schedule: a storm of work and faults, and then a calm in which all must be served.
type world struct {
	*agenda
	theme
	stormy bool
	over   bool

	api          server
	claimTable   *table[*claim]
	podTable     *table[*corev1.Pod]
	nodeTable    *table[*corev1.Node]
	backendTable *table[*v1alpha1.LockBackend]
	leaseTable   *table[*coordinationv1.Lease]
	writerKnew   int                      // the version of claims on which the status now being written was decided
	heldUp       map[string]time.Duration // by a plot
	inFlight     int                      // calls that have yet to land

	store       *store // nil on a backend without one
	storeServer server
	storeConfig backends.Config

	operators []*operator
	leader    *operator // whom the election has chosen
	started   int
	running   sync.WaitGroup

	stories []*story
	pods    map[types.UID]*pod
	nodes   []*node
	named   int
	amiss   map[string]time.Time // what should soon be put right, and since when
	calmAt  time.Time            // when the last fault will have passed
	active  time.Time            // when a claim last changed its phase, or the storm ended
}

func newWorld(seed uint64, traced bool, draw func(*world) theme) *world {
	w := &world{
		agenda:     newAgenda(seed, traced),
		claimTable: newTable[*claim]("claims"), podTable: newTable[*corev1.Pod]("pods"), nodeTable: newTable[*corev1.Node]("nodes"),
		backendTable: newTable[*v1alpha1.LockBackend]("backends"), leaseTable: newTable[*coordinationv1.Lease]("leases"),
		pods: map[types.UID]*pod{},
	}
	w.theme = draw(w)
	w.api.flakiness, w.storeServer.flakiness = oneOf(w.agenda, 0, 0, 0.05, 0.2), oneOf(w.agenda, 0, 0, 0.05, 0.2)
	if w.onlyStoreFails {
		w.api.flakiness = 0
	}
	w.podTable.watchers = append(w.podTable.watchers, w.podChanged)
	w.claimTable.watchers = append(w.claimTable.watchers, w.claimChanged)

	spec := v1alpha1.LockBackendSpec{Kubernetes: &v1alpha1.KubernetesStore{}, NamespaceSelector: &metav1.LabelSelector{}}
	if w.global {
		spec.KeyScope = v1alpha1.ScopeGlobal
	}
	if w.stored {
		w.store, w.storeConfig = newStore(), backends.Config{Prefix: "dlock", Lease: w.multipleOf(time.Second, 6, 12, 30)}
		if w.onlyStoreFails { // a third of the lease must cover a call's timeout, a second of grace and the kubelet's lag
			w.storeConfig.Lease = max(w.storeConfig.Lease, 12*time.Second)
		}
		w.store.skew = oneOf(w.agenda, 0, time.Hour)
		spec.Kubernetes, spec.Etcd, spec.LeaseDuration = nil, &v1alpha1.EtcdStore{}, v1alpha1.NewDuration(w.storeConfig.Lease)
		if spec.OnOutage = v1alpha1.StopHolders; !w.onlyStoreFails && w.chance(0.3) {
			spec.OnOutage = v1alpha1.KeepHolders
		}
	}
	w.must(w.backendTable.create(&v1alpha1.LockBackend{ObjectMeta: metav1.ObjectMeta{Name: backendName}, Spec: spec}))
	w.logf("tempo %s, slowness %v, lease %s, %s", w.tempo, w.slowness, w.storeConfig.Lease, spec.OnOutage)
	w.addNode()
	w.addNode()
	for range 1 + w.IntN(3) {
		w.operators = append(w.operators, w.startOperator())
	}
	w.elect(w.operators[0], 0)
	return w
}

func (w *world) must(err error) {
	if err != nil {
		panic(err)
	}
}

func (w *world) newName(kind string) string {
	w.named++
	return fmt.Sprint(kind, w.named)
}

func (w *world) run() {
	defer w.running.Wait()
	w.after(10*time.Millisecond+w.upTo(time.Second), w.begin)
	for steps := 0; !w.over && w.failure == nil; steps++ {
		for _, c := range w.advance() {
			w.dispatch(c)
		}
		w.checkState()
		if steps == mostSteps {
			w.fail("no busy loop", "%d steps were not enough", steps)
		}
	}
	for _, o := range w.operators {
		o.crash()
	}
}

func (w *world) storm() {
	w.stormy = true
	for w.rivalry && len(w.operators) < 2 {
		w.operators = append(w.operators, w.startOperator())
	}
	if w.elect(w.leader, 0); w.rivalry && w.chance(0.7) {
		w.blind()
	}
	length := stormBeats * w.tempo
	scatter := func(most int, actions []func()) {
		for range most/2 + w.IntN(most/2+1) {
			w.after(w.upTo(length), oneOf(w.agenda, actions...))
		}
	}
	scatter(8, w.requests)
	scatter(6, w.changes)
	scatter(8, w.faults)
	w.after(length+w.tempo, w.calm)
}

func (w *world) calm() {
	w.logf("the faults stop")
	w.stormy, w.active = false, time.Now()
	w.disturb(8 * w.tempo)
	w.elect(w.leader, 0)
	w.awaitEnd(100 * time.Millisecond)
}

// directDriver reaches the store at once, and never fails.
func (w *world) directDriver() *storeDriver {
	return &storeDriver{store: w.store, config: w.storeConfig, call: func(_ context.Context, _, _ string, apply func() error) error { return apply() }}
}

// elect makes o the leader. The others hear of it after up to lag.
func (w *world) elect(o *operator, lag time.Duration) {
	w.leader = o
	for _, other := range w.operators {
		delay := w.upTo(lag)
		if other == o {
			delay = 0
		}
		other.after(delay, func() { other.tell(other == w.leader || w.stormy && w.rivalry) })
	}
}

func (w *world) beginTerm(o *operator) {
	w.note("terms", fmt.Sprint(o.name, " with epoch ", o.epoch))
	rivals := slices.DeleteFunc(slices.Clone(w.operators), func(other *operator) bool { return other == o || !other.leading })
	if len(rivals) > 0 {
		w.note(fmt.Sprint("terms with ", len(rivals)+1, " leaders"), o.name)
	}
	if slices.ContainsFunc(rivals, func(other *operator) bool { return other.epoch > o.epoch }) {
		w.note("terms with a lower epoch than an earlier one", o.name)
	}
}
