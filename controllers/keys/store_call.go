package keys

import (
	"context"
	"errors"
	"time"

	"github.com/dlock-io/dlock/backends"
)

// inStore makes one call to the store, unless its checks show that to be futile.
func (p *pass) inStore(call func(context.Context) error) error {
	if p.store == nil {
		return errors.New("the backend has no connection")
	}
	if !p.state.Up {
		return p.state.Problem
	}
	if earlier := p.recentHang(); earlier != nil {
		return earlier.err
	}
	sent, timeout := time.Now(), p.state.CallTimeout()
	ctx, cancel := context.WithTimeout(p.ctx, timeout)
	defer cancel()
	err := call(ctx)
	if err == nil || errors.Is(err, backends.ErrUnsupported) {
		return err
	}
	p.store.Recheck()
	// A call that took much longer than its timeout tells only that this process was paused.
	if errors.Is(ctx.Err(), context.DeadlineExceeded) && time.Since(sent) < 2*timeout {
		p.hang.Store(&hang{since: sent, until: time.Now(), err: err})
	}
	return err
}

// hang is a call that the store did not answer.
type hang struct {
	since, until time.Time
	err          error
}

// recentHang stands for the calls that come just after it. Their timeouts would
// add up, and a holder would be stopped too late.
func (k *key) recentHang() *hang {
	if h := k.hang.Load(); h != nil && time.Since(h.until) < 250*time.Millisecond {
		return h
	}
	return nil
}
