package sim

import (
	"context"
	"fmt"
	"sync"
	"time"

	"github.com/go-logr/logr"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/tools/events"

	"github.com/dlock-io/dlock/api/v1alpha1"
	"github.com/dlock-io/dlock/backends"
	"github.com/dlock-io/dlock/backends/incluster"
	"github.com/dlock-io/dlock/controllers/keys"
	"github.com/dlock-io/dlock/controllers/pods"
	"github.com/dlock-io/dlock/controllers/stores"
	"github.com/dlock-io/dlock/controllers/watch"
)

const (
	operatorNamespace = "dlock-system"
	epochsRandomBits  = 22 // which the seed must choose
)

// operator is one process. It has the real engine, pod controller and pool, and in place of the
// election it leads whenever the scheduler says so.
type operator struct {
	world *world
	name  string
	ctx   context.Context
	crash context.CancelFunc

	engine   keys.Options
	claims   *tableFeed[*claim]
	backends feed
	feeds    []feed
	knew     map[string]int // by key: the version of claims that its latest pass began with

	pausedUntil time.Time
	slowClock   bool // so that only the stamps in its view raise its epoch
	elected     bool // or so it believes
	leading     bool
	epoch       int64
	endRole     context.CancelFunc
}

func (w *world) startOperator() *operator {
	w.started++
	o := &operator{world: w, name: fmt.Sprint("op", w.started), knew: map[string]int{}, slowClock: w.stormy && w.chance(0.3)}
	o.ctx, o.crash = context.WithCancel(context.Background())
	view := watch.NewView()
	o.claims, o.backends = follow(o, w.claimTable, view.Claims), follow(o, w.backendTable, view.Backends)
	// Claims are there twice, so that they get more of the faults.
	o.feeds = []feed{o.claims, o.claims, follow(o, w.podTable, view.Pods), follow(o, w.nodeTable, view.Nodes), o.backends}
	_ = view.Namespaces.Replace([]any{
		&corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: metav1.NamespaceSystem, UID: "cluster"}},
		&corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: namespace, Labels: map[string]string{"name": namespace}}},
	}, "")
	o.engine = keys.Options{
		Client: apiClient{operator: o}, View: view, Recorder: &events.FakeRecorder{}, StuckAfter: time.Hour,
		Stores: stores.NewPool(view, operatorNamespace, o.open, nil),
	}
	w.running.Go(func() { o.engine.Stores.Run(o.ctx) })
	o.after(w.latency(), o.takeRole)
	return o
}

func (o *operator) open(backend *v1alpha1.LockBackend, config backends.Config) (backends.Driver, error) {
	if backend.Spec.Kubernetes != nil {
		return inclusterDriver{incluster.Open(o.engine.Client, operatorNamespace, backend.Name, 100), o}, nil
	}
	return &storeDriver{store: o.world.store, config: config, call: func(ctx context.Context, verb, about string, apply func() error) error {
		return o.call(ctx, &o.world.storeServer, verb, about, apply)
	}}, nil
}

// inclusterDriver is the real driver, with its races left to the scheduler.
type inclusterDriver struct {
	backends.Driver
	*operator
}

func (d inclusterDriver) Acquire(ctx context.Context, e backends.Entry, floor int64) (backends.Result, error) {
	d.step("draws a token for", e.ID, func() {})
	return d.Driver.Acquire(ctx, e, floor)
}

// callTag tells apart the calls of claims that settle one record at the same time.
type callTag struct{}

func (d inclusterDriver) Settle(ctx context.Context, r backends.Record) error {
	return d.Driver.Settle(context.WithValue(ctx, callTag{}, r.Claim), r)
}

func (o *operator) paused() bool { return time.Now().Before(o.pausedUntil) }

// after schedules a step of this process, which a pause delays and a crash drops.
func (o *operator) after(d time.Duration, do func()) {
	o.world.after(d, func() {
		switch {
		case o.ctx.Err() != nil:
		case o.paused():
			o.after(time.Until(o.pausedUntil)+o.world.latency(), do)
		default:
			do()
		}
	})
}

// tell brings the process news of the election.
func (o *operator) tell(elected bool) {
	if o.elected = elected; o.leading != elected && o.endRole != nil {
		o.endRole()
	}
}

// takeRole serves one term, or stands by, and then takes the next role.
func (o *operator) takeRole() {
	var ctx context.Context
	ctx, o.endRole = context.WithCancel(o.ctx)
	if o.leading = o.elected; o.leading {
		term := keys.NextEpoch(o.engine.View, o.epoch) >> epochsRandomBits
		if o.slowClock {
			term = o.epoch>>epochsRandomBits + 1
			for _, c := range o.engine.View.Claims.List() {
				term = max(term, c.Status.Epoch>>epochsRandomBits+1)
			}
		}
		o.epoch = term<<epochsRandomBits | o.world.Int64N(1<<epochsRandomBits)
		o.world.beginTerm(o)
	}
	serve, pause := o.engine.Stores.StandBy, time.Duration(0)
	if o.leading {
		serve, pause = o.serveTerm, 100*time.Millisecond
	}
	epoch := o.epoch
	o.world.running.Go(func() {
		serve(ctx, epoch)
		o.step("ends", "its role", func() {
			o.leading = false
			o.after(pause, o.takeRole)
		})
	})
}

func (o *operator) serveTerm(ctx context.Context, epoch int64) {
	ctx, end := context.WithCancel(logr.NewContext(ctx, logr.New(passGate{o})))
	defer end()
	var parts sync.WaitGroup
	parts.Go(func() { pods.Run(ctx, o.engine.Client, o.engine.View, o.engine.Recorder) })
	_ = keys.Run(ctx, o.engine, epoch) // why it ended changes nothing
	o.step("stops", "serving pods", end)
	parts.Wait()
}

// step has the scheduler do something on the process's behalf, at a time of its choosing.
func (o *operator) step(verb, about string, do func()) {
	_ = o.call(o.ctx, nil, verb, about, func() error { do(); return nil }) // it fails only in a crash
}

// passGate stops each pass of the engine at the log line with which it begins.
type passGate struct{ *operator }

func (g passGate) Info(_ int, message string, fields ...any) {
	for i := 0; message == "reconciling" && i < len(fields); i += 2 {
		if fields[i] == "key" {
			key := fields[i+1].(string)
			g.step("reconciles", key, func() { g.knew[key] = g.claims.version })
		}
	}
}

func (passGate) Init(logr.RuntimeInfo)            {}
func (passGate) Enabled(int) bool                 { return true }
func (passGate) Error(error, string, ...any)      {}
func (g passGate) WithValues(...any) logr.LogSink { return g }
func (g passGate) WithName(string) logr.LogSink   { return g }
