package redis

import (
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"time"
)

// places has one place for each entry that the driver looks after.
type places struct {
	mu  sync.Mutex
	all map[string]*place
}

// place keeps what comes between one call for an entry and the next.
type place struct {
	woken   chan struct{}
	granted atomic.Bool             // by the last Acquire that succeeded
	waiting atomic.Pointer[waiting] // nil unless the last Acquire said to wait
	offer   atomic.Pointer[offer]
}

type waiting struct {
	standing
	sent time.Time
}

// offer is a token that was drawn for an exclusive waiter as it was admitted.
// The rest is its entry as the admitting server had it.
type offer struct{ token, ticket, expiry int64 }

// wantsOffers ends the name of a session that takes offers. queue.lua knows it too.
const wantsOffers = "+"

// offerLife bounds how long after its last answer a waiter may take an offer.
// Past it, one more request is a small part of the wait.
const offerLife = 250 * time.Millisecond

// begin clears the place for an Acquire. It returns a token if the entry needs
// no request, with the time from which its lease counts.
//
// A message can overtake the replicas, so only a master without any makes
// offers that count. The ticket ties one to this stay in the queue, and the
// expiry to a server that has the last Acquire's write: a subscription can stay
// with a master that has been replaced.
func (p *place) begin(lease time.Duration) (token int64, sent time.Time) {
	select {
	case <-p.woken:
	default:
	}
	w, o := p.waiting.Swap(nil), p.offer.Swap(nil)
	if w == nil || o == nil || o.ticket != w.ticket || o.expiry != w.expiry ||
		w.replicated || time.Since(w.sent) > min(offerLife, lease/32) {
		return 0, time.Time{}
	}
	return o.token, w.sent
}

// deliver takes a script's message: an entry's field, and perhaps "TOKEN TICKET EXPIRY".
func (p *places) deliver(message string) {
	words := strings.Split(strings.TrimPrefix(message, fieldPrefix), " ")
	number := func(i int) int64 {
		n, _ := strconv.ParseInt(words[i], 10, 54) // 0 is no token, and matches no entry
		return n
	}
	p.with(words[0], func(p *place) {
		if len(words) == 4 {
			p.offer.Store(&offer{token: number(1), ticket: number(2), expiry: number(3)})
		}
		signal(p.woken)
	})
}

func (p *places) take(id string) *place {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.all == nil {
		p.all = map[string]*place{}
	}
	if p.all[id] == nil {
		p.all[id] = &place{woken: make(chan struct{}, 1)}
	}
	return p.all[id]
}

// with calls f if the entry has a place, which it keeps until f returns.
func (p *places) with(id string, f func(*place)) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if place := p.all[id]; place != nil {
		f(place)
	}
}

func (p *places) leave(id string) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if place := p.all[id]; place != nil {
		signal(place.woken)
		delete(p.all, id)
	}
}

func (p *places) wakeAll() {
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, place := range p.all {
		signal(place.woken)
	}
}
