package servers

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"errors"
	"net"
	"os"
	"path/filepath"
	"time"
)

// Certs is a throwaway authority, with a certificate for servers on loopback
// (localhost, 127.0.0.1, 127.0.0.2 and ::1) and one for clients.
type Certs struct {
	CA, Server, Client KeyPair
}

// KeyPair is a certificate and its PKCS #8 key, as PEM and as files.
type KeyPair struct {
	Cert, Key         []byte
	CertFile, KeyFile string

	parsed tls.Certificate
}

// NewCerts makes new certificates, and writes them into dir.
func NewCerts(dir string) (*Certs, error) {
	ca, err := issue(dir, "ca", nil, &x509.Certificate{IsCA: true, BasicConstraintsValid: true, KeyUsage: x509.KeyUsageCertSign})
	if err != nil {
		return nil, err
	}
	server, serverErr := issue(dir, "server", &ca.parsed, &x509.Certificate{
		KeyUsage: x509.KeyUsageDigitalSignature,
		// Servers are each other's clients.
		ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth, x509.ExtKeyUsageClientAuth},
		DNSNames:    []string{"localhost"},
		IPAddresses: []net.IP{net.IPv4(127, 0, 0, 1), net.IPv4(127, 0, 0, 2), net.IPv6loopback},
	})
	client, clientErr := issue(dir, "client", &ca.parsed, &x509.Certificate{
		KeyUsage:    x509.KeyUsageDigitalSignature,
		ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageClientAuth},
	})
	return &Certs{CA: ca, Server: server, Client: client}, errors.Join(serverErr, clientErr)
}

// TLS is the configuration of a client that trusts the authority.
func (c *Certs) TLS() *tls.Config {
	roots := x509.NewCertPool()
	roots.AddCert(c.CA.parsed.Leaf)
	return &tls.Config{RootCAs: roots, MinVersion: tls.VersionTLS12}
}

// MutualTLS is TLS, with the client's certificate.
func (c *Certs) MutualTLS() *tls.Config {
	config := c.TLS()
	config.Certificates = []tls.Certificate{c.Client.parsed}
	return config
}

// issue signs template with ca, or with its own key if ca is nil.
func issue(dir, name string, ca *tls.Certificate, template *x509.Certificate) (KeyPair, error) {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return KeyPair{}, err
	}
	template.Subject = pkix.Name{CommonName: name}
	template.NotBefore, template.NotAfter = time.Now().Add(-time.Hour), time.Now().AddDate(1, 0, 0)
	if ca == nil {
		ca = &tls.Certificate{Leaf: template, PrivateKey: key}
	}
	certDER, certErr := x509.CreateCertificate(rand.Reader, template, ca.Leaf, key.Public(), ca.PrivateKey)
	keyDER, keyErr := x509.MarshalPKCS8PrivateKey(key)
	if err := errors.Join(certErr, keyErr, os.MkdirAll(dir, 0o700)); err != nil {
		return KeyPair{}, err
	}
	pair := KeyPair{
		Cert:     pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: certDER}),
		Key:      pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: keyDER}),
		CertFile: filepath.Join(dir, name+".crt"),
		KeyFile:  filepath.Join(dir, name+".key"),
	}
	pair.parsed, err = tls.X509KeyPair(pair.Cert, pair.Key)
	return pair, errors.Join(err, os.WriteFile(pair.CertFile, pair.Cert, 0o600), os.WriteFile(pair.KeyFile, pair.Key, 0o600))
}

// clientTLS is what a store's clients need: nil, if it has no Certs.
func (c *Certs) clientTLS(mutual bool) *tls.Config {
	switch {
	case c == nil:
		return nil
	case mutual:
		return c.MutualTLS()
	}
	return c.TLS()
}
