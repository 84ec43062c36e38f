package redis

import (
	"context"
	"time"

	"github.com/dlock-io/dlock/backends"
)

// grace is how long the rest of the voters get once a majority has answered. A
// voter that misses it is not waited for until it has answered something.
const grace = 250 * time.Millisecond

// answer is one voter's reply to one request.
type answer struct {
	voter, request int
	reply          any
	err            error
	replicated     bool // replicas had to confirm it
}

// ask puts the requests to every voter at once. It returns the answers by
// request, then by voter.
func (d *driver) ask(ctx context.Context, requests ...request) [][]answer {
	done := make(chan answer, len(requests)*len(d.voters))
	wanted := ctx
	if len(d.voters) > 1 {
		wanted = d.ctx // a slow voter still gets what the majority got
	}
	deadline, bounded := ctx.Deadline()
	inPerson := len(requests) == 1 && len(d.voters) == 1 && (!bounded || time.Until(deadline) > backends.Linger)
	for _, v := range d.voters {
		for i, r := range requests {
			if ctx.Err() == nil {
				v.submit(&call{request: r, ctx: wanted, index: i, done: done, inPerson: inPerson})
			}
		}
	}
	return d.gather(ctx, done, len(requests))
}

// survey runs a task for every voter at once. Its context ends with the survey.
func (d *driver) survey(ctx context.Context, task func(context.Context, *voter) (any, error)) []answer {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	done := make(chan answer, len(d.voters))
	for _, v := range d.voters {
		d.spawn(func() {
			reply, err := task(ctx, v)
			done <- answer{voter: v.index, reply: reply, err: err}
		})
	}
	return d.gather(ctx, done, 1)[0]
}

// gather collects each voter's answers to so many requests.
func (d *driver) gather(ctx context.Context, done <-chan answer, requests int) [][]answer {
	n := len(d.voters)
	answers, missing := make([][]answer, requests), make([]progress, n)
	for i := range answers {
		answers[i] = make([]answer, n)
		for v := range n {
			answers[i][v].err = errLate
			missing[v].left++
		}
	}
	var enough <-chan time.Time
	for {
		decided, awaited := d.weigh(missing)
		if requests == 0 || decided && !awaited {
			return answers
		}
		if decided && enough == nil {
			enough = time.After(grace)
		}
		select {
		case a := <-done:
			answers[a.request][a.voter] = a
			missing[a.voter].left--
			missing[a.voter].failed = missing[a.voter].failed || a.err != nil
		case <-enough:
			for v, p := range missing {
				if p.left > 0 {
					d.voters[v].late.Store(true)
				}
			}
			return answers
		case <-ctx.Done():
			return abandon(answers, ctx.Err())
		case <-d.ctx.Done():
			return abandon(answers, errClosed)
		}
	}
}

type progress struct {
	left   int
	failed bool
}

// weigh reports whether a majority has succeeded or failed, and whether a voter
// that is not known to be late has yet to finish.
func (d *driver) weigh(voters []progress) (decided, awaited bool) {
	var succeeded, failed int
	for i, p := range voters {
		switch {
		case p.left > 0:
			awaited = awaited || !d.voters[i].late.Load()
		case p.failed:
			failed++
		default:
			succeeded++
		}
	}
	return max(succeeded, failed) > len(voters)/2, awaited
}

func abandon(answers [][]answer, cause error) [][]answer {
	for _, row := range answers {
		for i := range row {
			if row[i].err == errLate { //nolint:errorlint // gather put it there
				row[i].err = cause
			}
		}
	}
	return answers
}
