package sim

import "time"

// theme is the mix of work and faults in one schedule.
type theme struct {
	begin                     func()
	requests, changes, faults []func()

	tempo    time.Duration // the usual time between two things that people do
	slowness float64       // the share of messages that take about as long as that
	meddling float64       // the share of grants that are held up while a request changes
	patience time.Duration // how much longer than usual some holders work
	keys     []string
	limits   []int32 // of claims; 0 is shared
	onceOnly float64 // the share of claims with a once id
	stored   bool    // the backend has a store
	global   bool    // the backend, which has no store, serves guests on the same keys
	rivalry  bool    // every operator believes that it leads

	onlyStoreFails bool // so the operator has no excuse for a pod that outlives its lease
}

// drawTheme leaves most kinds of work and fault out, so that the rest are dense
// enough to meet. About half of the themes lean toward one safeguard.
func drawTheme(w *world) theme {
	a := w.agenda
	t := theme{
		begin:    w.storm,
		tempo:    a.multipleOf(time.Millisecond, 3, 10, 10, 30, 100, 300, 1000, 2000),
		slowness: oneOf(a, 0, 0.03, 0.1, 0.3), meddling: oneOf(a, 0, 0, 0.3), onceOnly: oneOf(a, 0, 0, 0.1, 0.6),
		keys:     oneOf(a, []string{"a"}, []string{"a"}, []string{"a", "b"}),
		limits:   oneOf(a, []int32{1}, []int32{1, 1, 0}, []int32{1, 0, 2, 2, 3}, []int32{2}),
		stored:   w.chance(0.6),
		requests: someOf(a, w.addHold, w.addHold, w.addTimedHold, w.addClient, w.addReentry, w.addGatedPod, w.addGatedPod, w.addPodsClaim),
		changes:  someOf(a, w.reprioritize, w.reprioritize, w.withdraw, w.breakClaim, w.stripFinalizer, w.deletePod, w.forcePod),
	}
	faults := []func(){
		w.usurp, w.usurp, w.pause, w.crash, w.crash, w.stallWatch, w.stallWatch, w.severWatch, w.severWatch,
		w.loseAPIServer, w.cutNode, w.loseNode, w.touchBackend,
	}
	if t.stored {
		faults = append(faults, w.wipeStore, w.restoreStore, w.loseStore, w.intrude, w.intrude)
	}
	t.faults = someOf(a, faults...)

	switch w.IntN(13) {
	case 0, 1, 2, 3: // leaders who disagree on the queue
		t.rivalry, t.stored, t.keys, t.onceOnly = true, false, []string{"a"}, 0
		t.tempo, t.slowness, t.meddling = a.multipleOf(time.Millisecond, 30, 100, 300), oneOf(a, 0.1, 0.3, 0.6), 0.7
		t.requests = append(someOf(a, w.addHold, w.addPodsClaim, w.addReentry), w.addHold)
		t.changes = []func(){w.reprioritize, w.reprioritize, w.addHold, w.withdraw}
		t.faults = someOf(a, w.blind, w.stallWatch, w.severWatch, w.pause, w.crash, w.touchBackend)
		if t.global = w.chance(0.4); t.global {
			t.begin = func() { w.storm(); w.shutOutGuests() }
			t.requests, t.changes = append(t.requests, w.addClient), append(t.changes, w.shutOutGuests)
		}
	case 4: // pods that vanish from nodes that fail
		t.requests, t.changes, t.patience = []func(){w.addGatedPod}, []func(){w.strandPod, w.strandPod, w.forcePod, w.deletePod}, 2*time.Minute
		t.tempo = a.multipleOf(time.Millisecond, 300, 1000, 2000)
		t.faults = someOf(a, w.cutNode, w.loseNode, w.crash, w.usurp, w.stallWatch, w.severWatch)
	case 5: // a store that fails
		t.stored, t.rivalry, t.patience, t.meddling = true, w.chance(0.5), oneOf(a, 0, 0, 20*time.Second), 0.3
		t.requests = append(someOf(a, w.addHold, w.addReentry, w.addClient, w.addGatedPod), w.addHold)
		t.faults = append(someOf(a, w.wipeStore, w.restoreStore, w.loseStore, w.intrude, w.crash, w.stallWatch), w.intrude)
	case 6: // an outage of the store alone
		t.stored, t.onlyStoreFails, t.tempo, t.slowness, t.meddling, t.patience = true, true, 300*time.Millisecond, 0, 0, time.Minute
		t.requests, t.changes, t.faults = []func(){w.addGatedPod}, []func(){w.reprioritize}, []func(){w.loseStore}
	}
	return t
}

func someOf(a *agenda, all ...func()) []func() {
	a.Shuffle(len(all), func(i, j int) { all[i], all[j] = all[j], all[i] })
	return all[:1+a.IntN(min(len(all), 5))]
}
