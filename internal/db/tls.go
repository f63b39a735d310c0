package db

import (
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/go-mysql-org/go-mysql/mysql"

	"github.com/partwise/partwise/internal/spelling"
	"github.com/partwise/partwise/internal/textfile"
)

// CodeTLS is the Code of a connection that could not be secured as its ssl-mode
// demands. The mysql client gives that the same number. Waiting does not mend it.
const CodeTLS = 2026

type sslMode string

const (
	sslDisabled       sslMode = "DISABLED"
	sslPreferred      sslMode = "PREFERRED"
	sslRequired       sslMode = "REQUIRED"
	sslVerifyCA       sslMode = "VERIFY_CA"
	sslVerifyIdentity sslMode = "VERIFY_IDENTITY"
)

var sslModes = []sslMode{sslDisabled, sslPreferred, sslRequired, sslVerifyCA, sslVerifyIdentity}

// security is how connections are to be encrypted, and whom to trust.
type security struct {
	mode sslMode
	// roots is nil for the system's.
	roots *x509.CertPool
	// identity is empty unless there is a client certificate.
	identity tls.Certificate
}

func newSecurity(o options) (s *security, err error) {
	s = &security{mode: sslPreferred}
	if given := o[optSSLMode]; given != "" {
		i := slices.IndexFunc(sslModes, func(mode sslMode) bool { return spelling.Fold(string(mode)) == spelling.Fold(given) })
		if i < 0 {
			return nil, errors.New("ssl-mode must be DISABLED, PREFERRED, REQUIRED, VERIFY_CA or VERIFY_IDENTITY")
		}
		s.mode = sslModes[i]
	} else if o[optSSLCA] != "" {
		s.mode = sslVerifyCA
	}
	switch {
	case s.mode == sslDisabled:
		return s, nil
	case s.verifies() && o[optSSLCA] != "":
		if s.roots, err = readRoots(o[optSSLCA]); err != nil {
			return nil, fmt.Errorf("%s: %w", optSSLCA, err)
		}
	case s.mode == sslVerifyCA:
		// Anyone can get a certificate from one of the system's CAs.
		return nil, errors.New("ssl-mode=VERIFY_CA needs ssl-ca=PATH; for a certificate from a public CA, use VERIFY_IDENTITY")
	}
	s.identity, err = readIdentity(o[optSSLCert], o[optSSLKey])
	return s, err
}

func (s *security) verifies() bool { return s.mode == sslVerifyCA || s.mode == sslVerifyIdentity }

func readRoots(path string) (*x509.CertPool, error) {
	text, err := textfile.Read(path)
	if err != nil {
		return nil, err
	}
	roots := x509.NewCertPool()
	if !roots.AppendCertsFromPEM([]byte(text)) {
		return nil, fmt.Errorf("%s holds no certificate in PEM form", path)
	}
	return roots, nil
}

// readIdentity looks for the key in the certificate's file unless it has its own.
func readIdentity(certPath, keyPath string) (identity tls.Certificate, err error) {
	if certPath == "" {
		if keyPath != "" {
			err = errors.New("ssl-key needs ssl-cert=PATH")
		}
		return identity, err
	}
	cert, err := textfile.Read(certPath)
	if err != nil {
		return identity, fmt.Errorf("%s: %w", optSSLCert, err)
	}
	key := cert
	if keyPath != "" {
		if key, err = textfile.Read(keyPath); err != nil {
			return identity, fmt.Errorf("%s: %w", optSSLKey, err)
		}
	}
	if identity, err = tls.X509KeyPair([]byte(cert), []byte(key)); err != nil {
		return identity, fmt.Errorf("ssl-cert and ssl-key must be a certificate and its key, in PEM form with no passphrase: %w", err)
	}
	return identity, nil
}

// config returns how to secure a connection to a server that does or does not
// offer TLS, or nil to leave it plain.
func (s *security) config(to endpoint, offered bool) (*tls.Config, error) {
	switch {
	case s.mode == sslDisabled, s.mode == sslPreferred && (!offered || to.network == "unix"):
		return nil, nil
	case !offered:
		return nil, tlsError(fmt.Sprintf("the server does not offer TLS, which ssl-mode=%s demands", s.mode))
	}
	config := &tls.Config{
		ServerName: to.host,
		// Go cannot check a chain without the name, so VerifyConnection does both.
		InsecureSkipVerify:   true,
		GetClientCertificate: func(*tls.CertificateRequestInfo) (*tls.Certificate, error) { return &s.identity, nil },
		// Many builds of MySQL 5.7 share no other cipher with Go. They are chosen last.
		CipherSuites: []uint16{tls.TLS_RSA_WITH_AES_128_GCM_SHA256, tls.TLS_RSA_WITH_AES_256_GCM_SHA384},
	}
	for _, suite := range tls.CipherSuites() {
		config.CipherSuites = append(config.CipherSuites, suite.ID)
	}
	if s.verifies() {
		config.VerifyConnection = func(state tls.ConnectionState) error { return s.verify(state.PeerCertificates, to.host) }
	}
	return config, nil
}

func (s *security) verify(chain []*x509.Certificate, host string) error {
	leaf, intermediates := *chain[0], x509.NewCertPool()
	for _, cert := range chain[1:] {
		intermediates.AddCert(cert)
	}
	if _, err := leaf.Verify(x509.VerifyOptions{Roots: s.roots, Intermediates: intermediates}); err != nil {
		return tlsError("the server's certificate is not trusted: " + err.Error())
	}
	if s.mode == sslVerifyCA {
		return nil
	}
	// MySQL takes the common name where a certificate lists no host names, and Go never does.
	if len(leaf.DNSNames) == 0 {
		leaf.DNSNames = []string{leaf.Subject.CommonName}
	}
	if leaf.VerifyHostname(host) == nil || slices.Contains(leaf.DNSNames, host) {
		return nil
	}
	names := slices.Clone(leaf.DNSNames)
	for _, ip := range leaf.IPAddresses {
		names = append(names, ip.String())
	}
	return tlsError(fmt.Sprintf("the server's certificate is for %q, not for %s", names, host))
}

func tlsError(cause string) error {
	return &mysql.MyError{Code: CodeTLS, State: mysql.DEFAULT_MYSQL_STATE, Message: "TLS failed: " + cause}
}

// tlsFailure tells a handshake that the two sides cannot agree on from one that
// broke off. It goes by the words, since go-mysql keeps only those of a failed read.
func tlsFailure(err error) error {
	before, cause, found := strings.Cut(err.Error(), "tls: ")
	cause, _, _ = strings.Cut(cause, ": "+mysql.ErrBadConn.Error())
	_, garbled := errors.AsType[tls.RecordHeaderError](err)
	switch {
	case !found, Code(err) != 0, garbled, cause == "bad record MAC", cause == "internal error":
		return err
	case !strings.HasSuffix(before, "remote error: "):
		return tlsError(cause)
	case strings.Contains(cause, "certificate"):
		return tlsError("the server refused the certificate in ssl-cert: " + cause)
	}
	return tlsError("the server refused the handshake: " + cause)
}
