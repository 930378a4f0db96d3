package kafka

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"
)

// Security describes a cluster's two TLS listeners. On them, only the admin
// may do what no ACL allows. Create users and ACLs through [Cluster.Addrs].
type Security struct {
	// SASLAddrs take SCRAM-SHA-256 and SCRAM-SHA-512 over TLS.
	SASLAddrs []string
	// MutualTLSAddrs take a client certificate; see [Security.ClientCertificate].
	MutualTLSAddrs []string
	// CAFile holds the authority that signed every certificate, in PEM.
	CAFile string
	// AdminUser is a super user, for either SCRAM mechanism.
	AdminUser, AdminPassword string

	dir       string
	authority *identity
}

// identity is a certificate with its key.
type identity struct {
	certificate     *x509.Certificate
	key             *ecdsa.PrivateKey
	certPEM, keyPEM []byte
}

var scramMechanisms = []string{"SCRAM-SHA-256", "SCRAM-SHA-512"}

func newSecurity(dir string, brokers []*broker) (*Security, error) {
	s := &Security{CAFile: filepath.Join(dir, "ca.pem"), AdminUser: "admin", AdminPassword: rand.Text(), dir: dir}
	for _, b := range brokers {
		s.SASLAddrs = append(s.SASLAddrs, b.sasl)
		s.MutualTLSAddrs = append(s.MutualTLSAddrs, b.mutualTLS)
	}
	var err error
	if s.authority, err = issue("kdelay test authority", nil); err != nil {
		return nil, err
	}
	server, err := issue("broker", s.authority)
	if err != nil {
		return nil, err
	}
	return s, errors.Join(
		os.WriteFile(s.CAFile, s.authority.certPEM, 0o600),
		os.WriteFile(s.keyStorePath(), slices.Concat(server.keyPEM, server.certPEM), 0o600))
}

// TLS returns a client configuration that trusts the brokers.
func (s *Security) TLS() *tls.Config {
	roots := x509.NewCertPool()
	roots.AddCert(s.authority.certificate)
	return &tls.Config{RootCAs: roots}
}

// ClientCertificate writes, in PEM, a certificate and a key that the brokers
// know as the principal "User:CN=" + name.
func (s *Security) ClientCertificate(name string) (certFile, keyFile string, err error) {
	client, err := issue(name, s.authority)
	if err != nil {
		return "", "", err
	}
	base := filepath.Join(s.dir, "client-"+client.certificate.SerialNumber.Text(16))
	certFile, keyFile = base+".pem", base+".key"
	return certFile, keyFile, errors.Join(
		os.WriteFile(certFile, client.certPEM, 0o600),
		os.WriteFile(keyFile, client.keyPEM, 0o600))
}

func (s *Security) keyStorePath() string { return filepath.Join(s.dir, "broker.pem") }

func (s *Security) formatArgs() []string {
	var args []string
	for _, mechanism := range scramMechanisms {
		args = append(args, "--add-scram", fmt.Sprintf("%s=[name=%s,password=%s]", mechanism, s.AdminUser, s.AdminPassword))
	}
	return args
}

func (s *Security) addSettings(settings map[string]string, b *broker) {
	settings["listeners"] += ",SASL://" + b.sasl + ",MUTUAL://" + b.mutualTLS
	settings["listener.security.protocol.map"] = "PLAINTEXT:PLAINTEXT,CONTROLLER:PLAINTEXT,SASL:SASL_SSL,MUTUAL:SSL"
	settings["ssl.keystore.type"], settings["ssl.keystore.location"] = "PEM", s.keyStorePath()
	settings["ssl.truststore.type"], settings["ssl.truststore.location"] = "PEM", s.CAFile
	settings["listener.name.mutual.ssl.client.auth"] = "required"
	settings["sasl.enabled.mechanisms"] = strings.Join(scramMechanisms, ",")
	for _, mechanism := range scramMechanisms {
		name := "listener.name.sasl." + strings.ToLower(mechanism) + ".sasl.jaas.config"
		settings[name] = "org.apache.kafka.common.security.scram.ScramLoginModule required;"
	}
	settings["authorizer.class.name"] = "org.apache.kafka.metadata.authorizer.StandardAuthorizer"
	settings["super.users"] = "User:ANONYMOUS;User:" + s.AdminUser // plaintext clients are anonymous
}

// issue makes an identity for loopback, signed by authority. With none, it
// makes an authority.
func issue(name string, authority *identity) (*identity, error) {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return nil, err
	}
	template := &x509.Certificate{
		Subject:               pkix.Name{CommonName: name},
		NotBefore:             time.Now().Add(-time.Hour),
		NotAfter:              time.Now().AddDate(0, 1, 0),
		KeyUsage:              x509.KeyUsageDigitalSignature,
		BasicConstraintsValid: true,
	}
	if authority == nil {
		template.IsCA, template.KeyUsage = true, x509.KeyUsageCertSign
		authority = &identity{certificate: template, key: key}
	} else {
		template.IPAddresses = []net.IP{net.IPv4(127, 0, 0, 1)}
		template.ExtKeyUsage = []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth, x509.ExtKeyUsageClientAuth}
	}
	certDER, err := x509.CreateCertificate(rand.Reader, template, authority.certificate, key.Public(), authority.key)
	if err != nil {
		return nil, err
	}
	certificate, err := x509.ParseCertificate(certDER)
	if err != nil {
		return nil, err
	}
	keyDER, err := x509.MarshalPKCS8PrivateKey(key)
	if err != nil {
		return nil, err
	}
	return &identity{
		certificate: certificate,
		key:         key,
		certPEM:     pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: certDER}),
		keyPEM:      pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: keyDER}),
	}, nil
}
