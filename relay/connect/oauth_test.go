package connect_test

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"sync/atomic"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kfake"

	"example.com/kdelay/relay/connect"
)

// issuer numbers its tokens. Like some real ones, it quotes a request that it refuses.
type issuer struct {
	lifeSeconds int
	issued      atomic.Int32
}

func (i *issuer) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	w.Header().Set("Content-Type", "application/json")
	id, password, _ := r.BasicAuth()
	if id != "relay" || password != secret || r.FormValue("grant_type") != "client_credentials" || r.FormValue("scope") != "kafka read" {
		w.WriteHeader(http.StatusUnauthorized)
		_, _ = fmt.Fprintf(w, `{"error":"invalid_client","error_description":%q}`, password+r.FormValue("client_secret"))
		return
	}
	_, _ = fmt.Fprintf(w, `{"access_token":"%s-%d","expires_in":%d}`, secret, i.issued.Add(1), i.lifeSeconds)
}

func startOAuth(t *testing.T, tokens *issuer) (*gate, connect.Config) {
	server := httptest.NewServer(tokens)
	t.Cleanup(server.Close)
	gate := startGate(t, connect.OAuthBearer, anyone)
	return gate, connect.Config{Brokers: gate.addresses, SASL: connect.SASL{
		Mechanism: connect.OAuthBearer, Username: "relay", Password: secret, TokenURL: server.URL,
		Scopes: []string{"kafka", "read"}, Extensions: map[string]string{"logicalCluster": "lkc-1"},
	}}
}

func TestOAuthSharesAToken(t *testing.T) {
	gate, config := startOAuth(t, &issuer{lifeSeconds: 3600})
	options := must(config.Options())
	for range 3 {
		gate.expect(t, options, "auth=Bearer "+secret+"-1\x01", "logicalCluster=lkc-1")
	}
}

func TestOAuthRenewsAToken(t *testing.T) {
	t.Parallel()
	gate, config := startOAuth(t, &issuer{lifeSeconds: 1})
	options := must(config.Options())
	gate.expect(t, options, secret+"-1\x01")
	time.Sleep(600 * time.Millisecond) // past half of its life
	gate.expect(t, options, secret+"-2\x01")
}

func TestOAuthNamesTheIssuersFaults(t *testing.T) {
	_, config := startOAuth(t, &issuer{})
	config.SASL.Password = secret + "-wrong"
	expectSentence(t, config.Probe(t.Context()), "refused the client with HTTP 401")

	closed := closedAddress(t)
	config.SASL.TokenURL = "http://" + closed + "/token?key=" + secret
	expectSentence(t, config.Probe(t.Context()), "cannot get a token from "+closed)
}

func TestOAuthTrustsTheBrokersAuthority(t *testing.T) {
	authority := issue(nil, "authority", time.Hour)
	serving := issue(authority, "127.0.0.1", time.Hour).serving()
	server := httptest.NewUnstartedServer(&issuer{lifeSeconds: 3600})
	server.TLS = serving
	server.StartTLS()
	defer server.Close()

	_, config := startOAuth(t, &issuer{})
	config.SASL.TokenURL = server.URL
	expectSentence(t, config.Probe(t.Context()), "unknown authority")

	config.Brokers = startGate(t, connect.OAuthBearer, anyone, kfake.TLS(serving)).addresses
	config.TLS.CAFile = writeFile(t, "", authority.pem)
	if err := config.Probe(t.Context()); err != nil {
		t.Error(err)
	}
}
