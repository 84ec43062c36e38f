package zookeeper

import (
	"fmt"
	"slices"

	"github.com/go-zookeeper/zk"

	"github.com/dlock-io/dlock/backends"
)

func (s *session) check() (backends.Health, error) {
	if _, err := s.now(); err != nil {
		return backends.Health{}, err
	}
	warning, err := s.rightsWarning()
	return backends.Health{Lease: s.lease.timeout(), Warning: warning}, err
}

// rightsWarning tells a user with a password that it protects nothing.
func (s *session) rightsWarning() (string, error) {
	if s.login == "" || s.prefix.Verbatim() {
		return "", nil
	}
	acl, err := s.acl(s.counter())
	if !slices.ContainsFunc(acl, func(a zk.ACL) bool { return a.Scheme == "world" && a.Perms&zk.PermDelete != 0 }) {
		return "", err
	}
	return fmt.Sprintf("anyone may delete locks, with no password; in zkCli, log in with addauth digest and run: setAcl -R %s auth::cdrwa", s.top()), nil
}
