package admin

import (
	"bytes"
	"embed"
	"html/template"
	"net/http"
	"os"
	"time"

	"github.com/dustin/go-humanize"
)

var (
	//go:embed assets
	assets embed.FS
	//go:embed page.html
	pageSource string

	pageTemplate = template.Must(template.New("page").Funcs(template.FuncMap{
		"count":    humanize.Comma,
		"bytes":    func(n int64) string { return humanize.IBytes(uint64(max(0, n))) },
		"duration": duration,
		"plural":   plural,
		"phrases":  phrases,
		"cut":      cut,
	}).Parse(pageSource))
)

// contentPolicy lets the page load its own three files and itself. Trusted
// types leave its script no way to turn text into markup.
const contentPolicy = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; " +
	"base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'"

// pageHandler renders the whole page on the server, so that it is complete
// without its script, which only fetches it again.
func pageHandler(opts Options) http.HandlerFunc {
	host, _ := os.Hostname() // the page does without
	cache := &groupCache{ask: opts.Group}
	return func(w http.ResponseWriter, r *http.Request) {
		var group *groupAnswer
		if opts.Group != nil {
			group = new(cache.get())
		}
		v := newView(opts.Status(), group, r.URL.Query().Get("topic"), time.Now())
		v.Host, v.Version, v.Profiling = host, opts.Version, opts.Profiling

		var page bytes.Buffer
		if err := pageTemplate.Execute(&page, v); err != nil {
			plain(w, http.StatusInternalServerError, "the page cannot be shown: "+err.Error())
			return
		}
		w.Header().Set("Content-Type", "text/html; charset=utf-8")
		_, _ = page.WriteTo(w) // fails only if the caller has gone
	}
}

func serveAsset(w http.ResponseWriter, r *http.Request) {
	http.ServeFileFS(w, r, assets, "assets/"+r.PathValue("name"))
}

func withBrowserHeaders(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Content-Security-Policy", contentPolicy)
		w.Header().Set("X-Content-Type-Options", "nosniff")
		w.Header().Set("Referrer-Policy", "no-referrer")
		w.Header().Set("Cache-Control", "no-store")
		next.ServeHTTP(w, r)
	})
}
