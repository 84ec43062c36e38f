package zookeeper

import (
	"errors"
	"fmt"
	"path"
	"slices"
	"strings"

	"github.com/go-zookeeper/zk"
)

// ephemeralACL lets outside waiters read a node, which they must to watch it,
// and lets `setAcl -R` pass. The right to list or delete it is its directory's.
func (s *session) ephemeralACL() []zk.ACL {
	if s.login == "" {
		return zk.WorldACL(zk.PermRead | zk.PermAdmin)
	}
	return append(zk.WorldACL(zk.PermRead), zk.AuthACL(zk.PermAdmin)...)
}

// acl is what a new node in dir inherits, so that whoever protects the top of
// the tree protects it all, and every user named there can adopt our entries.
func (s *session) acl(dir string) ([]zk.ACL, error) {
	cached, _ := s.acls.Load(dir)
	if acl, ok := cached.([]zk.ACL); ok {
		return acl, nil
	}
	acl, _, err := s.conn.GetACL(dir)
	if err != nil {
		return nil, err
	}
	// The server blanks digests for a user without the admin right.
	if slices.ContainsFunc(acl, func(a zk.ACL) bool { return a.Scheme == "digest" && strings.HasSuffix(a.ID, ":x") }) {
		return nil, zk.ErrNoAuth
	}
	s.acls.Store(dir, acl)
	return acl, nil
}

// makeDir makes a directory and its missing parents, and reports whether it was
// missing. The server removes a container some time after its last child.
func (s *session) makeDir(dir string, flag int32) (made bool, err error) {
	parent := path.Dir(dir)
	for {
		acl, err := s.acl(parent)
		if err == nil && flag == zk.FlagContainer {
			_, err = s.conn.CreateContainer(dir, nil, flag, acl)
		} else if err == nil {
			_, err = s.conn.Create(dir, nil, flag, acl)
		}
		if errors.Is(err, zk.ErrNoAuth) {
			// Using a directory needs no right on its parent.
			if exists, _, _ := s.conn.Exists(dir); exists {
				return false, nil
			}
			return false, fmt.Errorf("making %q: %w", dir, err)
		}
		if !errors.Is(err, zk.ErrNoNode) {
			return err == nil, except(err, zk.ErrNodeExists)
		}
		s.acls.Delete(parent)
		if _, err := s.makeDir(parent, flag); err != nil {
			return false, err
		}
	}
}

// makeDirFor makes a lasting directory, and returns the ACL for a node in it.
func (s *session) makeDirFor(dir string) ([]zk.ACL, error) {
	acl, err := s.acl(dir)
	if !errors.Is(err, zk.ErrNoNode) {
		return acl, err
	}
	if _, err := s.makeDir(dir, zk.FlagPersistent); err != nil {
		return nil, err
	}
	return s.acl(dir)
}

// children lists a directory that may be missing.
func (s *session) children(dir string) ([]string, error) {
	names, _, err := s.conn.Children(dir)
	return names, except(err, zk.ErrNoNode)
}
