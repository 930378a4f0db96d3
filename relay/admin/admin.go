// Package admin serves what an operator sees of a relay over HTTP: its health,
// its metrics and a page.
//
// Everything is read-only and worked out when it is asked for, so a relay that
// nobody watches spends nothing here. The package is given counts, names of
// topics and sentences on problems, and so cannot show a key, an id or a value.
package admin

import (
	"cmp"
	"context"
	"io"
	"net/http"
	"net/http/pprof"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"example.com/kdelay/relay"
	"example.com/kdelay/relay/inspect"
)

// Options says where the handler gets its facts.
type Options struct {
	// Status reports on this relay. It is required, and is called for each
	// request, from any goroutine.
	Status func() relay.Status
	// Group reports on the whole group, by asking Kafka. Only the page calls
	// it, one call at a time. Without it the page shows this relay alone.
	Group func(context.Context) (inspect.Overview, error)
	// Registry holds any further metrics for /metrics, such as a Kafka
	// client's. Those of the Go runtime and the process are served already.
	Registry *prometheus.Registry
	// Profiling adds Go's profiles under /debug/pprof/. Whoever can reach them
	// can slow the relay down.
	Profiling bool
	// Version is the release, for the page and kdelay_build_info.
	Version string
}

// New returns the handler of /healthz, /readyz, /metrics and the page.
func New(opts Options) http.Handler {
	mux := http.NewServeMux()
	mux.HandleFunc("GET /healthz", func(w http.ResponseWriter, _ *http.Request) {
		if status := opts.Status(); status.Stalled {
			plain(w, http.StatusServiceUnavailable, "stalled since "+status.At.UTC().Format(time.RFC3339))
			return
		}
		plain(w, http.StatusOK, "alive")
	})
	mux.HandleFunc("GET /readyz", func(w http.ResponseWriter, _ *http.Request) {
		if status := opts.Status(); !status.Ready {
			plain(w, http.StatusServiceUnavailable, "not ready: "+cmp.Or(status.Waiting, "starting"))
			return
		}
		plain(w, http.StatusOK, "ready")
	})
	mux.Handle("GET /metrics", metricsHandler(opts))
	mux.Handle("GET /{$}", pageHandler(opts))
	mux.HandleFunc("GET /assets/{name}", serveAsset)
	if opts.Profiling {
		// No /debug/pprof/cmdline: a flag can hold a password.
		mux.HandleFunc("GET /debug/pprof/", pprof.Index)
		mux.HandleFunc("GET /debug/pprof/profile", pprof.Profile)
		mux.HandleFunc("GET /debug/pprof/trace", pprof.Trace)
	}
	return withBrowserHeaders(mux)
}

func metricsHandler(opts Options) http.Handler {
	own := prometheus.NewRegistry()
	own.MustRegister(
		collector{status: opts.Status, version: opts.Version},
		collectors.NewGoCollector(),
		collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}),
	)
	all := prometheus.Gatherers{own}
	if opts.Registry != nil {
		all = append(all, opts.Registry)
	}
	// A fault in one metric must not blind the alerts on all the others.
	return promhttp.HandlerFor(all, promhttp.HandlerOpts{ErrorHandling: promhttp.ContinueOnError})
}

func plain(w http.ResponseWriter, code int, line string) {
	w.Header().Set("Content-Type", "text/plain; charset=utf-8")
	w.WriteHeader(code)
	_, _ = io.WriteString(w, line+"\n") // fails only if the caller has gone
}
