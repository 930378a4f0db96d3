package connect_test

import (
	"crypto/ed25519"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"log"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"example.com/kdelay/relay/connect"
)

// secret is in every password and token here, and must be in no error.
const secret = "s3cr3t"

// TestMain keeps the tests on this machine, whatever a library defaults to: an
// HTTP request for any host but loopback goes to a proxy that fails the run.
func TestMain(m *testing.M) {
	var strayed atomic.Bool
	proxy := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		strayed.Store(true)
		log.Printf("a test asked for %s", r.Host)
		w.WriteHeader(http.StatusForbidden)
	}))
	for name, value := range map[string]string{"HTTP_PROXY": proxy.URL, "HTTPS_PROXY": proxy.URL, "NO_PROXY": "localhost"} {
		if err := os.Setenv(name, value); err != nil {
			log.Fatal(err)
		}
	}
	if status := m.Run(); status != 0 || strayed.Load() {
		os.Exit(1)
	}
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func startBroker(t *testing.T, options ...kfake.Opt) *kfake.Cluster {
	cluster := kfake.MustCluster(append(options, kfake.NumBrokers(1))...)
	t.Cleanup(cluster.Close)
	return cluster
}

// gate stands in for a broker's side of a one-message SASL mechanism.
type gate struct {
	addresses []string

	mu   sync.Mutex
	last string
}

func startGate(t *testing.T, mechanism string, admits func(message string) bool, options ...kfake.Opt) *gate {
	cluster := startBroker(t, options...)
	g := &gate{addresses: cluster.ListenAddrs()}
	cluster.ControlKey(kmsg.SASLHandshake.Int16(), func(request kmsg.Request) (kmsg.Response, error, bool) {
		cluster.KeepControl()
		response := request.ResponseKind().(*kmsg.SASLHandshakeResponse)
		if request.(*kmsg.SASLHandshakeRequest).Mechanism != mechanism {
			response.ErrorCode = kerr.UnsupportedSaslMechanism.Code
		}
		return response, nil, true
	})
	cluster.ControlKey(kmsg.SASLAuthenticate.Int16(), func(request kmsg.Request) (kmsg.Response, error, bool) {
		cluster.KeepControl()
		g.mu.Lock()
		defer g.mu.Unlock()
		g.last = string(request.(*kmsg.SASLAuthenticateRequest).SASLAuthBytes)
		response := request.ResponseKind().(*kmsg.SASLAuthenticateResponse)
		if !admits(g.last) {
			response.ErrorCode, response.ErrorMessage = kerr.SaslAuthenticationFailed.Code, new("refused "+g.last)
		} else if mechanism == connect.AWSMSKIAM {
			response.SASLAuthBytes = []byte(`{"version":"2020_10_22"}`)
		}
		return response, nil, true
	})
	return g
}

func anyone(string) bool { return true }

// expect signs in on a new connection, and checks what the gate was sent.
func (g *gate) expect(t *testing.T, options []kgo.Opt, parts ...string) {
	t.Helper()
	if err := ping(t, options); err != nil {
		t.Fatal(err)
	}
	g.mu.Lock()
	defer g.mu.Unlock()
	for _, part := range parts {
		if !strings.Contains(g.last, part) {
			t.Errorf("the broker got %q, want %q in it", g.last, part)
		}
	}
}

func ping(t *testing.T, options []kgo.Opt) error {
	client := must(kgo.NewClient(options...))
	defer client.Close()
	return client.Ping(t.Context())
}

// expectSentence checks that err is one line that says want, and no secret.
func expectSentence(t *testing.T, err error, want string) {
	t.Helper()
	got := connect.Describe(err)
	if err == nil || !strings.Contains(got, want) || strings.Contains(got, "\n") || strings.Contains(got, secret) {
		t.Errorf("got %q, want one line with %q and no secret", got, want)
	}
}

func writeFile(t *testing.T, path, content string) string {
	t.Helper()
	if path == "" {
		path = filepath.Join(t.TempDir(), "file")
	}
	if err := os.WriteFile(path, []byte(content), 0o600); err != nil {
		t.Fatal(err)
	}
	return path
}

// closedAddress is one where nothing listens.
func closedAddress(t *testing.T) string {
	listener := must(net.Listen("tcp", "127.0.0.1:0"))
	if err := listener.Close(); err != nil {
		t.Fatal(err)
	}
	return listener.Addr().String()
}

// identity is a certificate and its key, with both in one PEM text.
type identity struct {
	tls.Certificate
	pem string
}

// issue makes an authority if signer is nil. host is a name or an IP address.
func issue(signer *identity, host string, life time.Duration) *identity {
	key := ed25519.NewKeyFromSeed([]byte(rand.Text() + rand.Text())[:ed25519.SeedSize])
	template := &x509.Certificate{
		Subject: pkix.Name{CommonName: host}, NotBefore: time.Now().Add(-2 * time.Hour), NotAfter: time.Now().Add(life),
		IsCA: signer == nil, BasicConstraintsValid: true,
	}
	if ip := net.ParseIP(host); ip != nil {
		template.IPAddresses = []net.IP{ip}
	} else {
		template.DNSNames = []string{host}
	}
	parent, parentKey := template, any(key)
	if signer != nil {
		parent, parentKey = signer.Leaf, signer.PrivateKey
	}
	text := pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: must(x509.CreateCertificate(rand.Reader, template, parent, key.Public(), parentKey))})
	text = append(text, pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: must(x509.MarshalPKCS8PrivateKey(key))})...)
	return &identity{must(tls.X509KeyPair(text, text)), string(text)}
}

func (i *identity) serving() *tls.Config {
	return &tls.Config{Certificates: []tls.Certificate{i.Certificate}}
}
