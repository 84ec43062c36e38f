package main

import (
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
)

const s = time.Second

func held(w way, limit int, token int64, start, end time.Duration) hold {
	return hold{lockName: lockName{"etcd", "k"}, span: span{start, end}, Way: w, Limit: limit, Token: token, Asked: start - s/2, Accepted: end, Checked: end, Deadline: end + s}
}

func (h hold) refusedAfter(t time.Duration) hold { h.Accepted, h.Refused = t, 1; return h }

func (h hold) askedAt(t time.Duration) hold { h.Asked = t; return h }

func (h hold) checkedAt(t, deadline time.Duration) hold {
	h.Checked, h.Deadline = t, deadline
	return h
}

func (h hold) expiringAt(t time.Duration) hold { h.Expiries = []expiry{{h.Start, t}}; return h }

func flushAt(t time.Duration) []fault { return []fault{{span{t, t}, "flush", "etcd", losesData}} }

func TestBadHistoriesAreCaught(t *testing.T) {
	stalePod, outsider := held(byPod, 1, 1, 10*s, 20*s).refusedAfter(14*s), held(direct, 1, 2, 15*s, 16*s)
	outage := []span{{11 * s, 19 * s}}
	for name, tt := range map[string]struct {
		history
		want string
	}{
		"two exclusive holders":  {history{Holds: []hold{stalePod, outsider}}, "no exception"},
		"a reader with a writer": {history{Holds: []hold{held(direct, 0, 1, 10*s, 20*s), outsider}}, "no exception"},
		"three in two places":    {history{Holds: []hold{held(byPod, 0, 1, s, 9*s), held(direct, 2, 2, 2*s, 9*s), held(byClaim, 0, 3, 3*s, 4*s)}}, "no exception"},
		"a falling token":        {history{Holds: []hold{held(direct, 0, 2, s, 2*s), held(direct, 0, 1, 3*s, 4*s)}}, "not linearizable"},
		"a repeated token":       {history{Holds: []hold{held(direct, 1, 1, s, 2*s), held(direct, 1, 1, 3*s, 4*s)}}, "not linearizable"},
		"a token of 2^53":        {history{Holds: []hold{held(direct, 1, 1<<53, s, 2*s)}}, "not linearizable"},
		"a rightful write lost":  {history{Holds: []hold{stalePod}}, "refused a rightful holder"},
		"two recorded holders":   {history{Records: []hold{stalePod, held(byClaim, 1, 2, 15*s, 16*s)}, Faults: flushAt(12 * s)}, "records"},

		"a flush before the request":    {history{Holds: []hold{stalePod, outsider}, Faults: flushAt(9 * s)}, "no exception"},
		"a flush after the overlap":     {history{Holds: []hold{stalePod, outsider}, Faults: flushAt(17 * s)}, "no exception"},
		"a flush of another store":      {history{Holds: []hold{stalePod, outsider}, Faults: []fault{{span{12 * s, 12 * s}, "flush", "redis", losesData}}}, "no exception"},
		"a partition":                   {history{Holds: []hold{stalePod, outsider}, Faults: []fault{{outage[0], "cut", "etcd", excusesNothing}}}, "no exception"},
		"two claims after a flush":      {history{Holds: []hold{stalePod, held(byClaim, 1, 2, 15*s, 16*s)}, Faults: flushAt(12 * s), Outages: outage}, "no exception"},
		"an outsider as a fig leaf":     {history{Holds: []hold{stalePod, held(direct, 0, 2, 14*s+1, 17*s), held(byClaim, 0, 3, 15*s, 16*s)}, Faults: flushAt(12 * s)}, "within the cluster"},
		"a stale write taken":           {history{Holds: []hold{held(byPod, 1, 1, 10*s, 20*s), outsider}, Faults: flushAt(12 * s)}, "took a write"},
		"an outage within the expiry":   {history{Holds: []hold{stalePod.expiringAt(16 * s), outsider}, Outages: outage}, "no exception"},
		"an outage long over":           {history{Holds: []hold{stalePod, outsider}, Outages: []span{{9 * s, 10 * s}}}, "no exception"},
		"a direct client in an outage":  {history{Holds: []hold{held(direct, 1, 1, 10*s, 20*s).refusedAfter(14 * s), outsider}, Outages: outage}, "no exception"},
		"a claim's client in an outage": {history{Holds: []hold{held(byClaim, 1, 1, 10*s, 20*s).refusedAfter(14 * s), outsider}, Outages: outage}, "no exception"},
		"a client long after a flush":   {history{Holds: []hold{held(direct, 1, 1, 10*s, 20*s).refusedAfter(14 * s), outsider}, Faults: flushAt(10 * s)}, "no exception"},
		"a freeze within the deadline":  {history{Holds: []hold{held(direct, 1, 1, 10*s, 20*s).checkedAt(12*s, 16*s).refusedAfter(12 * s), outsider}}, "no exception"},
		"a lock that hid its expiry":    {history{Holds: []hold{held(direct, 1, 1, 10*s, 20*s).checkedAt(20*s, 14*s).refusedAfter(12 * s), outsider}}, "no exception"},
		"a token below the clock":       {history{Holds: []hold{held(byPod, 1, 9e6, s, 2*s), held(direct, 1, 1e6, 4*s, 5*s)}, Faults: flushAt(3 * s)}, "not linearizable"},
		"a claim's token on the clock":  {history{Holds: []hold{held(byPod, 1, 9e6, s, 2*s), held(byClaim, 1, 4e6, 4*s, 5*s)}, Faults: flushAt(3 * s)}, "not linearizable"},
	} {
		t.Run(name, func(t *testing.T) {
			tt.Began, tt.Lease = time.Unix(0, 0), 4*s
			if got := tt.check().Violations; !slices.ContainsFunc(got, func(v string) bool { return strings.Contains(v, tt.want) }) {
				t.Errorf("got the violations %q, want one with %q", got, tt.want)
			}
		})
	}
}

func TestExceptionsAreCountedApart(t *testing.T) {
	stalePod, outsider := held(byPod, 1, 1, 10*s, 20*s).refusedAfter(14*s), held(direct, 1, 2, 15*s, 16*s)
	outage, frozen := span{11 * s, 19 * s}, held(byClaim, 1, 1, 10*s, 20*s).checkedAt(11*s, 14*s).refusedAfter(11*s)
	for name, tt := range map[string]struct {
		history
		want      []excuse
		lowTokens int
	}{
		"one after another":       {history: history{Holds: []hold{held(byPod, 1, 1, s, 2*s), outsider}}},
		"readers that begin late": {history: history{Holds: []hold{held(byPod, 0, 1, 4*s, 9*s).askedAt(s), held(direct, 2, 2, 2*s, 9*s)}}},
		"a flush":                 {history: history{Holds: []hold{stalePod, outsider}, Faults: flushAt(12 * s)}, want: []excuse{{dataLost, "flush"}}},
		"a stale holder that begins late": {
			history: history{Holds: []hold{held(byPod, 1, 1, 18*s, 20*s).askedAt(s).refusedAfter(0), outsider}, Faults: flushAt(12 * s)},
			want:    []excuse{{dataLost, "flush"}},
		},
		"a restore while it waits, and a flush while it holds": {
			history: history{Holds: []hold{stalePod.askedAt(s), outsider}, Faults: append([]fault{{span{2 * s, 3 * s}, "restore", "etcd", losesData}}, flushAt(12*s)...)},
			want:    []excuse{{dataLost, "flush"}},
		},
		"a dead leader": {
			history: history{Holds: []hold{stalePod.expiringAt(14 * s), outsider}, Outages: []span{outage}, Faults: []fault{{outage, "kill", "", stopsOperator}}},
			want:    []excuse{{leaseRanOut, "kill"}},
		},
		"a starved operator": {history: history{Holds: []hold{stalePod, outsider}, Outages: []span{outage}}, want: []excuse{{leaseRanOut, overload}}},
		"a starved client":   {history: history{Holds: []hold{frozen, held(byPod, 1, 2, 15*s, 16*s)}}, want: []excuse{{clientFrozen, overload}}},
		"a frozen client": {
			history: history{Holds: []hold{frozen, outsider}, Faults: []fault{{outage, "freeze", "etcd", freezesClaims}}},
			want:    []excuse{{clientFrozen, "freeze"}},
		},
		"a token ahead of the clock, forgotten": {
			history:   history{Holds: []hold{held(byPod, 1, 9e6, s, 2*s), held(direct, 1, 4e6, 4*s, 5*s).refusedAfter(0)}, Faults: flushAt(3 * s)},
			lowTokens: 1,
		},
	} {
		t.Run(name, func(t *testing.T) {
			tt.Began, tt.Lease = time.Unix(0, 0), 4*s
			v := tt.check()
			var got []excuse
			for _, o := range v.Overlaps {
				got = append(got, o.excuse)
			}
			if diff := cmp.Diff(tt.want, got); diff != "" || len(v.Violations) > 0 || len(v.LowTokens) != tt.lowTokens {
				t.Errorf("violations %q, low tokens %v, excuses (-want +got):\n%s", v.Violations, v.LowTokens, diff)
			}
		})
	}
}

func TestTheResourceRefusesOnlyConflictingOlderTokens(t *testing.T) {
	var r resource
	for i, tt := range []struct {
		limit   int
		token   int64
		refused bool
	}{{1, 2, false}, {1, 2, false}, {0, 1, true}, {0, 4, false}, {places, 3, false}, {1, 2, true}, {1, 5, false}, {0, 4, true}} {
		h := hold{Limit: tt.limit, Token: tt.token}
		if r.write(&h, func() time.Duration { return s }); (h.Refused > 0) != tt.refused {
			t.Errorf("write %d, %+v, was refused %d times", i, tt, h.Refused)
		}
	}
}
