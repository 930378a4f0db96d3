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
