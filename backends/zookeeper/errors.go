package zookeeper

import (
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"strings"

	"github.com/go-zookeeper/zk"

	"github.com/dlock-io/dlock/backends"
)

// The client has no name for the error of a server that demands a login.
const loginRequired = "unknown error: -124"

// explain turns the client's errors into those of the contract.
func explain(doing string, err error) error {
	switch {
	case err == nil:
		return nil
	case isAny(err, zk.ErrNoAuth, zk.ErrAuthFailed, zk.ErrInvalidACL) || strings.HasSuffix(err.Error(), loginRequired):
		return fmt.Errorf("%s: %w, or the user lacks the rights cdrwa: %w", doing, backends.ErrCredentials, err)
	case isAny(err, errSessionOver, zk.ErrConnectionClosed, zk.ErrClosing, zk.ErrNoServer, zk.ErrSessionExpired, zk.ErrSessionMoved):
		return fmt.Errorf("%s: %w: %w", doing, backends.ErrUnreachable, err)
	}
	return fmt.Errorf("%s: %w", doing, err)
}

func isAboutCertificates(err error) bool {
	_, ours := errors.AsType[*tls.CertificateVerificationError](err)
	alert, theirs := errors.AsType[*net.OpError](err)
	return ours || theirs && alert.Op == "remote error"
}

func isAny(err error, targets ...error) bool {
	for _, target := range targets {
		if errors.Is(err, target) {
			return true
		}
	}
	return false
}

// except drops an error that is one of those given.
func except(err error, harmless ...error) error {
	if isAny(err, harmless...) {
		return nil
	}
	return err
}
