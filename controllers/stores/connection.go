package stores

import (
	"context"
	"reflect"

	"github.com/dlock-io/dlock/api/v1alpha1"
	"github.com/dlock-io/dlock/backends"
)

// connection is a driver, and the settings that it was opened with.
type connection struct {
	settings settings
	driver   backends.Driver
}

// connect returns latest if it has the backend's present settings, and else a new connection.
func (s *Store) connect(backend *v1alpha1.LockBackend, latest *connection) (*connection, error) {
	now, err := settingsOf(backend, s.pool.view.Secrets, s.pool.namespace)
	if err != nil {
		return nil, err
	}
	if latest != nil && reflect.DeepEqual(latest.settings, now) {
		return latest, nil
	}
	config, err := now.config()
	if err != nil {
		return nil, err
	}
	driver, err := s.pool.open(backend, config)
	if err != nil {
		return nil, err
	}
	return &connection{settings: now, driver: driver}, nil
}

func (c *connection) check(ctx context.Context, state *State) error {
	ctx, cancel := context.WithTimeout(ctx, checkTimeout)
	defer cancel()
	health, err := c.driver.Check(ctx)
	if err == nil {
		state.Health = health
	}
	return err
}

func (c *connection) close() {
	if c != nil {
		_ = c.driver.Close() // it releases nothing, so nothing depends on it
	}
}

// connections are a store's two connections. They are one and the same, except
// while new settings do not work.
type connections struct{ inUse, wanted *connection }

// want reports whether next is new, and then closes the connection that it replaces.
func (c *connections) want(next *connection) bool {
	if next == c.wanted {
		return false
	}
	if c.wanted != c.inUse {
		c.wanted.close()
	}
	c.wanted = next
	return true
}

func (c *connections) close() {
	c.want(nil)
	c.inUse.close()
}
