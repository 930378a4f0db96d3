package connect

import (
	"net/http"
	"net/http/httptest"
	"slices"
	"testing"
	"time"
)

func TestBrokersAsPeopleWriteThem(t *testing.T) {
	for written, want := range map[string][]string{
		"a:1":                       {"a:1"},
		"a":                         {"a:9092"},
		" a:1, b:2 ,":               {"a:1", "b:2"},
		"a:1 b:2\na:1":              {"a:1", "b:2"},
		"PLAINTEXT://a:1/":          {"a:1"},
		"::1,[::2],[::3]:1":         {"[::1]:9092", "[::2]:9092", "[::3]:1"},
		"SASL_PLAINTEXT://10.0.0.1": {"10.0.0.1:9092"},
	} {
		if got, err := (&Config{Brokers: []string{written}}).seeds(); err != nil || !slices.Equal(got, want) {
			t.Errorf("%q gave %q, %v; want %q", written, got, err, want)
		}
	}
}

func TestATokenServesUntilItExpiresWhileTheIssuerIsDown(t *testing.T) {
	down := httptest.NewServer(http.NotFoundHandler())
	defer down.Close()
	source := &tokenSource{settings: SASL{TokenURL: down.URL}, token: "old", expires: time.Now().Add(time.Hour)}
	if token, err := source.current(t.Context()); token != "old" || err != nil {
		t.Errorf("before it expires: got %q, %v; want the old token", token, err)
	}
	source.renewAt, source.expires = time.Time{}, time.Now()
	if token, err := source.current(t.Context()); err == nil {
		t.Errorf("once it has expired: got %q, want an error", token)
	}
}

func TestWhichSettingsImplyTLS(t *testing.T) {
	for _, test := range []struct {
		mechanism, brokers string
		cleartext, want    bool
	}{
		{"PLAIN", "kafka.test", false, true},
		{"oauthbearer", "SASL_SSL://kafka.test", false, true},
		{"PLAIN", "localhost,kafka.test", false, true},
		{"PLAIN", "localhost.kafka.test", false, true},
		{"PLAIN", "kafka.test", true, false},
		{"PLAIN", "LocalHost,127.0.0.2:1,::1", false, false},
		{"SCRAM-SHA-512", "kafka.test", false, false},
		{"", "kafka.test", false, false},
	} {
		config := Config{Brokers: []string{test.brokers}, SASL: SASL{Mechanism: test.mechanism}, Cleartext: test.cleartext}
		if seeds, err := config.seeds(); err != nil || config.impliesTLS(seeds) != test.want {
			t.Errorf("%+v: got the opposite, or %v", test, err)
		}
	}
}
