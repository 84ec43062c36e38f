package keys

import (
	"slices"
	"sync"

	"github.com/dlock-io/dlock/backends"
)

const readersAtOnce = 32

// askForReaders takes a run of shared claims to the store together, so that it
// can sync them as one. Their order there does not matter, since they all share.
// Any that is not granted is asked for again in its turn.
func (p *pass) askForReaders(claims []*claim) {
	if i := slices.IndexFunc(claims, func(c *claim) bool { return c.grant.Limit != backends.Unlimited || c.Spec.Reenters != "" }); i >= 0 {
		claims = claims[:i]
	}
	if len(claims) < 2 {
		return
	}
	floor, err := p.floor()
	if err != nil {
		return
	}
	entries, results := make([]*entry, len(claims)), make([]backends.Result, len(claims))
	var calls sync.WaitGroup
	for i, c := range claims {
		entries[i] = p.entryOf(c.grant, c)
		calls.Go(func() { results[i], _ = p.ask(entries[i], floor) })
	}
	calls.Wait()
	p.offers = map[*entry]backends.Result{}
	// The calls had one floor, so a store that lost its data between two can have repeated a token.
	taken := map[int64]bool{}
	for i, e := range entries {
		if token := results[i].Token; results[i].Granted() && !taken[token] {
			taken[token], p.offers[e] = true, results[i]
			p.tokens.saw(token)
		}
	}
}
