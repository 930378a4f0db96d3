package admin

import (
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	"example.com/kdelay/relay"
	"example.com/kdelay/relay/inspect"
)

// busyStatus is a relay at work, with something in every field.
func busyStatus() relay.Status {
	now := time.Now()
	orders := relay.TopicStatus{
		Name: "delay-orders", Target: "orders", Owned: 3, Partitions: 6, Standbys: 2, StandbyLag: 4500,
		Pending: 1200, Unread: 7, Retention: 168 * time.Hour,
		NextDue: now.Add(-90 * time.Second), HeldSince: now.Add(-20 * time.Second), RetainedUntil: now.Add(96 * time.Hour),
		Delivered: 1000, Cancelled: 31, Replaced: 32, LostOffsets: 33,
		DeadLetters: map[string]int64{"expired": 4, "bad-header": 9},
		Copies:      map[string]int64{"carry": 5},
		Lateness:    relay.Histogram{Buckets: [...]int64{0: 500, 2: 490, 7: 9, len(relay.LatenessBounds): 1}, SumSeconds: 4012.5},
	}
	mail := relay.TopicStatus{Name: "delay-mail", Target: "mail", Owned: 1, Partitions: 1, Pending: 34, NextDue: now.Add(3 * time.Hour)}
	for i, outlook := range relay.Outlooks {
		orders.Upcoming[i] = make([]int64, outlook.Steps)
		orders.Upcoming[i][0], orders.Upcoming[i][outlook.Steps-1] = int64(100*(i+1)), 1
	}
	return relay.Status{
		Ready:      true,
		Topics:     []relay.TopicStatus{mail, orders},
		StoreBytes: 3 << 20, DiskFreeBytes: 5 << 30, StoreRebuilds: 1,
		Committed: 70, Aborted: 2, Unknown: 1, Throttled: 90 * time.Second,
	}
}

func busyGroup() []inspect.TopicCounts {
	return []inspect.TopicCounts{
		{Name: "delay-elsewhere", Target: "elsewhere", Partitions: 2, Pending: 50_000},
		{Name: "delay-mail", Target: "mail", Partitions: 1, Pending: 34, NextDue: time.Now().Add(3 * time.Hour)},
		{Name: "delay-orders", Target: "orders", Partitions: 6, Pending: 2400, Overdue: 17, Unread: 8, NextDue: time.Now().Add(-2 * time.Minute)},
	}
}

func fixed(status relay.Status) func() relay.Status {
	return func() relay.Status { return status }
}

func request(handler http.Handler, method, path string) *httptest.ResponseRecorder {
	response := httptest.NewRecorder()
	handler.ServeHTTP(response, httptest.NewRequest(method, path, nil))
	return response
}

func get(t *testing.T, handler http.Handler, path string) string {
	t.Helper()
	response := request(handler, http.MethodGet, path)
	if response.Code != http.StatusOK {
		t.Fatalf("GET %s: %d %s", path, response.Code, response.Body)
	}
	return response.Body.String()
}

func mustHave(t *testing.T, text string, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if !strings.Contains(text, part) {
			t.Errorf("no %q in:\n%s", part, text)
		}
	}
}

func mustLack(t *testing.T, text string, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if strings.Contains(text, part) {
			t.Errorf("%q in:\n%s", part, text)
		}
	}
}

func TestProbes(t *testing.T) {
	status := relay.Status{Waiting: "joining the group"}
	handler := New(Options{Status: func() relay.Status { return status }})

	get(t, handler, "/healthz")
	response := request(handler, http.MethodGet, "/readyz")
	if response.Code != http.StatusServiceUnavailable || response.Body.String() != "not ready: joining the group\n" {
		t.Errorf("/readyz before joining: %d %q", response.Code, response.Body)
	}
	status = relay.Status{Ready: true}
	get(t, handler, "/readyz")
}

func TestNothingCanBeChanged(t *testing.T) {
	handler := New(Options{Status: busyStatus, Profiling: true})
	for _, path := range []string{"/", "/healthz", "/readyz", "/metrics", "/assets/page.js", "/debug/pprof/"} {
		for _, method := range []string{http.MethodPost, http.MethodPut, http.MethodDelete} {
			if code := request(handler, method, path).Code; code != http.StatusMethodNotAllowed {
				t.Errorf("%s %s: %d", method, path, code)
			}
		}
	}
}

func TestProfiles(t *testing.T) {
	off, on := New(Options{Status: busyStatus}), New(Options{Status: busyStatus, Profiling: true})
	for _, path := range []string{"/debug/pprof/", "/debug/pprof/heap", "/debug/pprof/profile", "/debug/pprof/trace"} {
		if code := request(off, http.MethodGet, path).Code; code != http.StatusNotFound {
			t.Errorf("%s by default: %d", path, code)
		}
	}
	mustHave(t, get(t, on, "/debug/pprof/goroutine?debug=1"), "TestProfiles")
	if code := request(on, http.MethodGet, "/debug/pprof/cmdline").Code; code != http.StatusNotFound {
		t.Errorf("the command line, which can hold a password: %d", code)
	}
}
