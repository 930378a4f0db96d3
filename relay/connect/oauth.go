package connect

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"net/http"
	"net/url"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/sasl"
	"github.com/twmb/franz-go/pkg/sasl/oauth"
	"golang.org/x/oauth2"
	"golang.org/x/oauth2/clientcredentials"
)

// issuerTimeout is under probeTimeout, so that a silent issuer is not taken
// for a silent broker.
const issuerTimeout = 6 * time.Second

// tokenSource shares one token among all connections.
type tokenSource struct {
	settings SASL
	trust    TLS
	issuer   string // the token URL's host, the only part that is safe to print

	mu      sync.Mutex
	token   string
	renewAt time.Time
	expires time.Time
}

func oauthMechanism(settings SASL, trust TLS) (sasl.Mechanism, error) {
	endpoint, err := url.Parse(settings.TokenURL)
	if err != nil || endpoint.Host == "" || (endpoint.Scheme != "https" && endpoint.Scheme != "http") {
		return nil, errors.New("OAUTHBEARER needs --sasl-oauth-token-url, as in https://login.example.com/oauth2/token")
	}
	source := &tokenSource{settings: settings, trust: trust, issuer: endpoint.Host}
	return oauth.Oauth(func(ctx context.Context) (oauth.Auth, error) {
		token, err := source.current(ctx)
		return oauth.Auth{Token: token, Extensions: settings.Extensions}, err
	}), nil
}

// current renews the token at half of its life. A broker ends a session when
// its token expires, so the old one would buy ever shorter sessions; it still
// serves while the issuer is down. A token of unknown life is not reused.
func (s *tokenSource) current(ctx context.Context) (string, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if time.Now().Before(s.renewAt) {
		return s.token, nil
	}
	fresh, err := s.fetch(ctx)
	if err == nil {
		s.token, s.expires = fresh.AccessToken, fresh.Expiry
	} else if !time.Now().Before(s.expires) {
		return "", err
	}
	s.renewAt = time.Now().Add(time.Until(s.expires) / 2)
	return s.token, nil
}

func (s *tokenSource) fetch(ctx context.Context) (*oauth2.Token, error) {
	secret, err := s.settings.password()
	if err != nil {
		return nil, err
	}
	client, err := s.httpClient()
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(context.WithValue(ctx, oauth2.HTTPClient, client), issuerTimeout)
	defer cancel()
	request := clientcredentials.Config{
		ClientID: s.settings.Username, ClientSecret: secret, TokenURL: s.settings.TokenURL, Scopes: s.settings.Scopes,
	}
	token, err := request.Token(ctx)
	// Neither cause is kept: an issuer's reply can quote the request, and a URL can hold a secret.
	if refusal, ok := errors.AsType[*oauth2.RetrieveError](err); ok {
		return nil, explain(nil, "the token issuer at %s refused the client with HTTP %d; check --sasl-username, the password, --sasl-oauth-scope and --sasl-oauth-token-url",
			s.issuer, refusal.Response.StatusCode)
	}
	if failure, ok := errors.AsType[*url.Error](err); ok {
		err = failure.Err
	}
	if err != nil {
		return nil, explain(nil, "cannot get a token from %s (%v); check --sasl-oauth-token-url", s.issuer, err)
	}
	return token, nil
}

// httpClient trusts the brokers' authorities beside the system's, since an
// issuer may be public or inside the same cluster.
func (s *tokenSource) httpClient() (*http.Client, error) {
	roots, err := x509.SystemCertPool()
	if err != nil {
		return nil, err
	}
	if s.trust.CAFile != "" {
		if err := s.trust.addAuthorities(roots); err != nil {
			return nil, err
		}
	}
	return &http.Client{Transport: &http.Transport{
		Proxy:             http.ProxyFromEnvironment,
		TLSClientConfig:   &tls.Config{RootCAs: roots, MinVersion: tls.VersionTLS12},
		DisableKeepAlives: true,
	}}, nil
}
