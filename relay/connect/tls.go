package connect

import (
	"bytes"
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"io/fs"
	"net"
	"os"
	"time"
)

const dialTimeout = 10 * time.Second

// TLS says how connections are encrypted. Setting any field turns it on.
type TLS struct {
	Enabled bool
	// CAFile holds, in PEM, the only authorities trusted for brokers. Without
	// it the system's are.
	CAFile string
	// CertFile and KeyFile hold the client's certificate and key in PEM, for
	// mutual TLS. They may be one file.
	CertFile, KeyFile string
	// ServerName is the name that brokers' certificates must have, in place of
	// the host that was dialled.
	ServerName string
}

func (t TLS) on() bool { return t != TLS{} }

func (t TLS) dial(ctx context.Context, network, address string) (net.Conn, error) {
	config, err := t.load()
	if err != nil {
		// As a failed dial it is retried, which outlasts a half-written renewal.
		return nil, &net.OpError{Op: "dial", Net: network, Err: err}
	}
	dialer := tls.Dialer{NetDialer: &net.Dialer{Timeout: dialTimeout}, Config: config}
	return dialer.DialContext(ctx, network, address)
}

// load reads the files as they are now.
func (t TLS) load() (*tls.Config, error) {
	config := &tls.Config{ServerName: t.ServerName, MinVersion: tls.VersionTLS12}
	if t.CAFile != "" {
		config.RootCAs = x509.NewCertPool()
		if err := t.addAuthorities(config.RootCAs); err != nil {
			return nil, err
		}
	}
	if t.CertFile != "" || t.KeyFile != "" {
		pair, err := t.keyPair()
		if err != nil {
			return nil, err
		}
		// Offered even where the broker lists other authorities, so that its
		// refusal says "untrusted" and not "missing".
		config.GetClientCertificate = func(*tls.CertificateRequestInfo) (*tls.Certificate, error) { return pair, nil }
	}
	return config, nil
}

func (t TLS) addAuthorities(pool *x509.CertPool) error {
	authorities, err := readFile("--tls-ca", t.CAFile)
	if err != nil {
		return err
	}
	if !pool.AppendCertsFromPEM(authorities) {
		return explain(nil, "--tls-ca %s holds no PEM certificate; export one from a Java trust store with keytool -exportcert -rfc", t.CAFile)
	}
	return nil
}

func (t TLS) keyPair() (*tls.Certificate, error) {
	if t.CertFile == "" || t.KeyFile == "" {
		return nil, errors.New("--tls-cert and --tls-key go together; give both, even if they are one file")
	}
	certificate, err := readFile("--tls-cert", t.CertFile)
	if err != nil {
		return nil, err
	}
	key, err := readFile("--tls-key", t.KeyFile)
	if err != nil {
		return nil, err
	}
	pair, err := tls.X509KeyPair(certificate, key)
	switch {
	case err == nil:
		return &pair, nil
	case bytes.Contains(key, []byte("ENCRYPTED")):
		return nil, explain(err, "--tls-key %s is encrypted; decrypt it with openssl pkey", t.KeyFile)
	default:
		return nil, explain(err, "--tls-cert %s and --tls-key %s are not a PEM certificate and its key (%v)", t.CertFile, t.KeyFile, err)
	}
}

// readFile keeps the path out of its error: people put the secret itself where
// its file's name belongs.
func readFile(flag, path string) ([]byte, error) {
	content, err := os.ReadFile(path)
	if failure, ok := errors.AsType[*fs.PathError](err); ok {
		return nil, explain(failure.Err, "cannot read the file that %s names: %v", flag, failure.Err)
	}
	return content, err
}
