package sim

import (
	"context"
	"time"

	"github.com/dlock-io/dlock/api/v1alpha1"
	"github.com/dlock-io/dlock/backends"
)

// aWhile is how long a fault lasts: mostly a few beats, and sometimes longer than a lease.
func (w *world) aWhile() time.Duration {
	if w.chance(0.08) {
		return w.upTo(20 * time.Second)
	}
	return w.upTo(8 * w.tempo)
}

// victim favours the leader.
func (w *world) victim() *operator {
	if w.chance(0.4) {
		return w.leader
	}
	return oneOf(w.agenda, w.operators...)
}

// usurp elects another process, perhaps a new one, while the leader goes on.
func (w *world) usurp() {
	o := oneOf(w.agenda, w.operators...)
	if o == w.leader && len(w.operators) < 3 {
		o = w.startOperator()
		w.operators = append(w.operators, o)
	}
	w.note("fault: a new election", o.name)
	if w.chance(0.5) {
		w.leader.claims.stall(w.aWhile())
	}
	w.elect(o, 20*w.tempo)
}

func (w *world) pause() {
	o := w.victim()
	w.note("fault: an operator is paused", o.name)
	o.pausedUntil, w.storeServer.troubled = time.Now().Add(w.aWhile()), true
	w.disturb(time.Until(o.pausedUntil))
	if o == w.leader && w.chance(0.7) {
		w.usurp()
	}
}

func (w *world) crash() {
	o := w.victim()
	w.note("fault: an operator crashes", o.name)
	o.crash()
	for i := range w.operators {
		if w.operators[i] == o {
			w.operators[i] = w.startOperator()
			w.operators[i].pausedUntil = time.Now().Add(w.upTo(3 * w.tempo))
		}
	}
	if o == w.leader || w.rivalry {
		w.elect(oneOf(w.agenda, w.operators...), 20*w.tempo)
	}
}

// meddle changes a request while a grant is on its way, and may show that to an operator that has been behind.
func (w *world) meddle() {
	oneOf(w.agenda, w.changes...)()
	if w.chance(0.5) {
		oneOf(w.agenda, w.operators...).claims.resume()
	}
}

// blind keeps every change of claims from an operator until the storm ends, or meddle wakes it.
func (w *world) blind() {
	o := oneOf(w.agenda, w.operators...)
	w.note("fault: a watch stalls", o.name)
	o.claims.stall(stormBeats * w.tempo)
}

func (w *world) stallWatch() {
	o := w.victim()
	w.note("fault: a watch stalls", o.name)
	oneOf(w.agenda, o.feeds...).stall(w.aWhile())
}

func (w *world) severWatch() {
	o := w.victim()
	w.note("fault: a watch breaks", o.name)
	oneOf(w.agenda, o.feeds...).sever(w.aWhile(), w.chance(0.8))
}

func (w *world) loseAPIServer() {
	d := w.aWhile()
	w.note("fault: the API server is away", d.String())
	w.api.awayUntil, w.api.hangs = time.Now().Add(d), w.chance(0.2)
	for _, o := range w.operators {
		for _, f := range o.feeds {
			f.sever(d, w.chance(0.5))
		}
	}
}

func (w *world) cutNode() { oneOf(w.agenda, w.nodes...).cut() }

func (w *world) loseNode() { oneOf(w.agenda, w.nodes...).hang() }

// strandPod forces a pod out at about the time that its node fails.
func (w *world) strandPod() {
	p := w.somePod()
	if p == nil || !p.running || p.endless {
		return
	}
	w.note("fault: a pod is deleted by force", p.object.Name)
	p.endless = true
	beat := heartbeatEvery - time.Since(p.node.beatsSince)%heartbeatEvery
	w.after(oneOf(w.agenda, 0, beat-w.upTo(2*time.Second), w.upTo(time.Minute)), func() { p.delete(0) })
	w.after(oneOf(w.agenda, 0, beat), oneOf(w.agenda, p.node.cut, p.node.hang))
}

// touchBackend stands for the writes of a backend's status, which race with those of its ceiling.
func (w *world) touchBackend() {
	w.backendTable.edit(w.backendTable.objects[backendName], func(b *v1alpha1.LockBackend) { b.Status.ObservedGeneration++ })
}

// shutOutGuests closes the backend to them for a while. Leaders may hear of either change late.
func (w *world) shutOutGuests() {
	d := w.upTo(2 * stormBeats * w.tempo)
	w.note("fault: the backend is closed to guests", d.String())
	w.disturb(d)
	if w.chance(0.5) {
		oneOf(w.agenda, w.operators...).backends.stall(d)
	}
	w.closeFor(d)
}

func (w *world) closeFor(d time.Duration) {
	admit := func(labels map[string]string) {
		w.backendTable.edit(w.backendTable.objects[backendName], func(b *v1alpha1.LockBackend) {
			b.Spec.NamespaceSelector.MatchLabels, b.Generation = labels, b.Generation+1
		})
	}
	admit(map[string]string{"name": namespace})
	w.after(d, func() { admit(nil) })
}

func (w *world) loseStore() {
	d := oneOf(w.agenda, w.aWhile(), w.upTo(2*w.storeConfig.Lease))
	w.note("fault: the store is away", d.String())
	w.disturb(d)
	w.storeServer.awayUntil, w.storeServer.hangs = time.Now().Add(d), w.chance(0.5)
}

func (w *world) wipeStore() {
	w.note("fault: the store forgets everything", "")
	w.store.skew = oneOf(w.agenda, 0, -time.Hour)
	w.loseData(storeData{})
}

func (w *world) restoreStore() {
	backup := w.store.clone()
	w.after(w.upTo(4*w.tempo), func() {
		w.note("fault: the store is restored", "")
		w.loseData(backup)
	})
}

func (w *world) loseData(left storeData) {
	w.disturb(w.storeConfig.Lease) // for entries that are back, and for those that are gone to be missed
	w.store.restore(left)
	w.storeServer.troubled = true
	for _, s := range w.stories {
		s.outlivedData = true
	}
	if w.chance(0.6) {
		oneOf(w.agenda, w.intrude, w.crash)()
	}
}

// intrude has a program outside the cluster queue for a key, and leave after a while.
func (w *world) intrude() {
	e := backends.Entry{Key: backends.Key{Space: namespace, Name: oneOf(w.agenda, w.keys...)}, ID: w.newName("outsider"), Limit: oneOf(w.agenda, 1, 1, 0)}
	w.note("fault: an outsider asks", e.ID)
	outsider, stay := w.directDriver(), w.aWhile()
	outsider.config.Lease = stay + time.Second
	w.disturb(stay)
	_, err := outsider.Acquire(context.Background(), e, 0)
	w.must(err)
	w.after(stay, func() {
		w.logf("%s leaves", e.ID)
		w.must(outsider.Release(context.Background(), e))
	})
}
