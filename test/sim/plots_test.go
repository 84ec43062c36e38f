package sim

import (
	"strings"
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/dlock-io/dlock/api/v1alpha1"
)

// Some parts of the rule against deposed leaders matter only in races that
// chance seldom draws. Each plot stages one, and would end with a holder too
// many without its part.
func TestRivalLeaders(t *testing.T) {
	for name, script := range map[string]func(plot){
		"a stamp over a rival's moves the anchor": func(p plot) {
			p.ask(1, "x", 0)
			p.ask(1, "y", 1)
			p.holdUp(p.older, "writes Held on y", time.Second)
			p.holdUp(p.newer, "writes Waiting on y", 2*time.Second)
			p.older.claims.catchUp()
			p.then(1, func() {
				p.prioritize("x", 2)
				p.newer.claims.catchUp()
			})
		},
		"a claim that was admitted once still needs its stamp": func(p plot) {
			p.ask(2, "x", 0)
			p.ask(2, "y", 1)
			p.ask(2, "z", 2)
			p.holdUp(p.older, "writes Held on y", 300*time.Millisecond)
			p.holdUp(p.older, "writes Held on z", 300*time.Millisecond)
			p.holdUp(p.older, "writes Waiting on y", 2*time.Second)
			p.holdUp(p.newer, "writes Waiting on x", refused)
			p.holdUp(p.newer, "writes Waiting on z", refused)
			p.holdUp(p.newer, "writes Held on y", time.Second)
			p.older.claims.catchUp()
			p.then(1, func() {
				p.prioritize("x", 3)
				p.prioritize("y", 4)
				p.newer.claims.catchUp()
			})
			p.then(2, func() { p.prioritize("x", 5) })
			p.then(4, p.older.claims.catchUp)
		},
		"after a list, any claim may be the oldest": func(p plot) {
			p.ask(1, "x", 0)
			p.holdUp(p.older, "writes Held on x", time.Second)
			p.holdUp(p.newer, "writes Waiting on x", 2*time.Second)
			p.older.claims.catchUp()
			p.then(1, func() {
				p.newer.claims.catchUp()
				p.ask(1, "y", 1)
				p.newer.claims.list()
			})
		},
		"a grant that timed out counts as held": func(p plot) {
			p.ask(1, "holder", 1)
			p.ask(1, "x", 0)
			p.older.claims.catchUp()
			p.then(1, func() {
				p.holdUp(p.older, "writes Held on x", 11*time.Second)
				p.holdUp(p.older, "writes Waiting on x", 2*time.Second)
				p.deleteClaim(p.stories[0])
				p.older.claims.catchUp()
			})
			p.then(2, func() {
				p.ask(1, "y", 1)
				p.older.claims.catchUp()
			})
		},
	} {
		t.Run(name, func(t *testing.T) { perform(t, theme{}, script) })
	}
}

func TestARivalKeepsTheEntryThatAReentryIsAboutToShare(t *testing.T) {
	perform(t, theme{stored: true}, func(p plot) {
		p.ask(1, "outer", 0, func(s *v1alpha1.DistributedLockSpec) { s.TTL = v1alpha1.NewDuration(time.Second) })
		p.older.claims.catchUp()
		p.then(1, p.newer.claims.catchUp)
		p.then(5, func() {
			p.ask(1, "inner", 0, func(s *v1alpha1.DistributedLockSpec) { s.Reenters = "outer" })
			p.holdUp(p.older, "writes Held on inner", time.Second)
			p.older.claims.catchUp()
		})
	})
}

func TestAStampThatOutrunsEditsLosesToARivalsGrant(t *testing.T) {
	perform(t, theme{global: true}, func(p plot) {
		p.older.backends.stall(10 * time.Second)
		p.closeFor(10 * time.Second)
		p.askAsGuest("guest")
		p.ask(1, "x", 0)
		p.holdUp(p.older, "writes Held on guest", time.Second)
		p.holdUp(p.newer, "writes Waiting on guest", 2*time.Second)
		p.older.claims.catchUp()
		p.then(1, p.newer.claims.catchUp)
		p.then(30, p.newer.claims.catchUp)
	})
}

func TestARenewalCountsInAClosedNamespace(t *testing.T) {
	perform(t, theme{global: true}, func(p plot) {
		p.closeFor(10 * time.Second)
		guest := p.askAsGuest("guest")
		p.claimTable.edit(guest.now(), func(c *claim) { c.Spec.TTL = v1alpha1.NewDuration(time.Second) })
		for beats := range 100 {
			p.then(beats, func() { p.renew(guest) })
		}
		p.holdUp(p.older, "writes Failed on guest", time.Millisecond)
		p.then(1, p.older.claims.catchUp)
		p.then(5, p.older.claims.catchUp)
	})
}

func perform(t *testing.T, setting theme, script func(plot)) {
	t.Helper()
	for seed := range uint64(10) {
		w := simulate(t, seed, true, func(w *world) theme {
			setting.tempo, setting.begin = 100*time.Millisecond, func() { w.stage(script) }
			return setting
		})
		if w.failure != nil {
			t.Fatalf("%s\n\n%s", strings.Join(w.trace, "\n"), w.failure)
		}
		if w.seen["calls held up by a plot"] == 0 {
			t.Fatalf("%s\n\nthe race did not happen", strings.Join(w.trace, "\n"))
		}
	}
}

// plot has two leaders, who see changes of claims only when it shows them.
type plot struct {
	*world
	older, newer *operator
}

const refused = -1

func (w *world) stage(script func(plot)) {
	const length = 15 * time.Second
	p := plot{world: w, older: w.leader, newer: w.startOperator()}
	w.operators, w.heldUp = append(w.operators, p.newer), map[string]time.Duration{}
	p.newer.epoch, p.newer.elected = time.Now().Add(time.Minute).Unix()<<epochsRandomBits, true
	p.older.claims.stall(length)
	p.newer.claims.stall(length)
	p.then(1, func() { script(p) })
	w.after(length, func() {
		w.heldUp = nil
		for _, s := range w.stories {
			w.deleteClaim(s)
		}
		w.calm()
	})
}

func (p plot) then(beats int, do func()) { p.after(time.Duration(beats)*p.tempo, do) }

func (p plot) holdUp(o *operator, call string, d time.Duration) { p.heldUp[o.name+" "+call] = d }

func (p plot) ask(limit int32, name string, priority int32, changes ...func(*v1alpha1.DistributedLockSpec)) {
	spec := v1alpha1.DistributedLockSpec{Backend: backendName, Key: "a", MaxHolders: limit, Priority: priority}
	for _, change := range changes {
		change(&spec)
	}
	p.addClaim(&claim{ObjectMeta: metav1.ObjectMeta{Name: name}, Spec: spec}, nil)
}

func (p plot) askAsGuest(name string) *story {
	meta := metav1.ObjectMeta{Namespace: guests, Name: name, Annotations: map[string]string{}}
	return p.addClaim(&claim{ObjectMeta: meta, Spec: v1alpha1.DistributedLockSpec{Backend: backendName, Key: "a"}}, nil)
}

func (p plot) prioritize(name string, priority int32) {
	p.setPriority(p.claimTable.objects[name], priority)
}
