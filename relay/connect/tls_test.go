package connect_test

import (
	"crypto/tls"
	"crypto/x509"
	"sync/atomic"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kfake"

	"example.com/kdelay/relay/connect"
)

func mutual(server, clientsAuthority *identity) *tls.Config {
	config := server.serving()
	config.ClientAuth, config.ClientCAs = tls.RequireAndVerifyClientCert, x509.NewCertPool()
	config.ClientCAs.AddCert(clientsAuthority.Leaf)
	return config
}

func TestTLS(t *testing.T) {
	authority, stranger := issue(nil, "authority", time.Hour), issue(nil, "stranger", time.Hour)
	server, named := issue(authority, "127.0.0.1", time.Hour), issue(authority, "kafka.test", time.Hour)
	ca, client := writeFile(t, "", authority.pem), writeFile(t, "", issue(authority, "relay", time.Hour).pem)
	junk := writeFile(t, "", secret)

	for name, c := range map[string]struct {
		broker *tls.Config
		client connect.TLS
		want   string // empty for success
	}{
		"trusted":            {server.serving(), connect.TLS{CAFile: ca}, ""},
		"named":              {named.serving(), connect.TLS{CAFile: ca, ServerName: "kafka.test"}, ""},
		"mutual":             {mutual(server, authority), connect.TLS{CAFile: ca, CertFile: client, KeyFile: client}, ""},
		"system authorities": {server.serving(), connect.TLS{Enabled: true}, "certificate is not trusted"},
		"other authority":    {server.serving(), connect.TLS{CAFile: writeFile(t, "", stranger.pem)}, "signed it in --tls-ca"},
		"other name":         {named.serving(), connect.TLS{CAFile: ca}, "not valid for 127.0.0.1"},
		"expired":            {issue(authority, "127.0.0.1", -time.Hour).serving(), connect.TLS{CAFile: ca}, "expired"},
		"broker wants TLS":   {server.serving(), connect.TLS{}, "--tls"},
		// The broker's alert races its reset; either sentence names the certificate.
		"no client certificate":        {mutual(server, authority), connect.TLS{CAFile: ca}, "client certificate"},
		"untrusted client certificate": {mutual(server, stranger), connect.TLS{CAFile: ca, CertFile: client, KeyFile: client}, "client certificate"},
		"no key":                       {nil, connect.TLS{CertFile: client}, "go together"},
		"other key":                    {nil, connect.TLS{CertFile: client, KeyFile: ca}, "does not match"},
		"encrypted key":                {nil, connect.TLS{CertFile: client, KeyFile: writeFile(t, "", "-----BEGIN ENCRYPTED PRIVATE KEY-----")}, "is encrypted"},
		"key in place of its file":     {nil, connect.TLS{CertFile: client, KeyFile: secret}, "the file that --tls-key names"},
		"not PEM":                      {nil, connect.TLS{CAFile: junk}, "no PEM certificate"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			config := connect.Config{Brokers: startBroker(t, kfake.TLS(c.broker)).ListenAddrs(), TLS: c.client}
			if err := config.Probe(t.Context()); c.want != "" {
				expectSentence(t, err, c.want)
			} else if err != nil {
				t.Error(err)
			}
		})
	}
}

func TestRenewedCertificatesNeedNoRestart(t *testing.T) {
	ca, client := writeFile(t, "", ""), writeFile(t, "", "")
	var current atomic.Pointer[tls.Config]
	renewBroker := func() *identity {
		authority := issue(nil, "authority", time.Hour)
		current.Store(mutual(issue(authority, "127.0.0.1", time.Hour), authority))
		return authority
	}
	renewClient := func(authority *identity) {
		writeFile(t, ca, authority.pem)
		writeFile(t, client, issue(authority, "relay", time.Hour).pem)
	}
	renewClient(renewBroker())
	broker := startBroker(t, kfake.TLS(&tls.Config{
		GetConfigForClient: func(*tls.ClientHelloInfo) (*tls.Config, error) { return current.Load(), nil },
	}))
	options := must((&connect.Config{Brokers: broker.ListenAddrs(), TLS: connect.TLS{CAFile: ca, CertFile: client, KeyFile: client}}).Options())
	if err := ping(t, options); err != nil {
		t.Fatal(err)
	}

	authority := renewBroker()
	expectSentence(t, ping(t, options), "not trusted")
	writeFile(t, ca, "half written")
	expectSentence(t, ping(t, options), "no PEM certificate")
	renewClient(authority)
	if err := ping(t, options); err != nil {
		t.Error(err)
	}
}
