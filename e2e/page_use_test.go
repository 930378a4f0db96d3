package e2e_test

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"example.com/kdelay/relay"
	"example.com/kdelay/relay/admin"
	"example.com/kdelay/relay/inspect"
)

// longTarget gives its delay topic a name of 200 characters.
var longTarget = strings.Repeat("long-", 38) + "name"

// madeUpRelay serves the real page, of a status that a test can change.
type madeUpRelay struct {
	*httptest.Server
	mu     sync.Mutex
	status relay.Status
	silent bool
}

// newMadeUpRelay has 60 healthy topics: delay-t00 to delay-t58, and a long one.
func newMadeUpRelay(t *testing.T) *madeUpRelay {
	r := &madeUpRelay{status: relay.Status{Ready: true}}
	for i := range 60 {
		target := fmt.Sprintf("t%02d", i)
		if i == 59 {
			target = longTarget
		}
		topic := relay.TopicStatus{Name: "delay-" + target, Target: target, Owned: 6, Partitions: 6, Pending: 1_234_567, Delivered: 98_765_432, NextDue: time.Now().Add(time.Hour)}
		topic.Upcoming[0] = []int64{0, 7}
		topic.Lateness.Buckets[6] = 1 // the widest figure
		r.status.Topics = append(r.status.Topics, topic)
	}
	status := func() relay.Status {
		r.mu.Lock()
		defer r.mu.Unlock()
		s := r.status
		s.Topics = slices.Clone(s.Topics)
		return s
	}
	page := admin.New(admin.Options{Status: status, Group: func(context.Context) (overview inspect.Overview, _ error) {
		for _, t := range status().Topics {
			if t.Partitions > 0 {
				overview.Topics = append(overview.Topics, inspect.TopicCounts{Name: t.Name, Target: t.Target, Partitions: t.Partitions, Pending: t.Pending, NextDue: t.NextDue})
			}
		}
		overview.DeadLetters = []inspect.DeadLetterLog{{Topic: "dead-" + longTarget, Offsets: 1234, LastWritten: time.Now()}}
		return overview, nil
	}})
	r.Server = httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, request *http.Request) {
		var silent bool
		if r.change(func(*relay.Status) { silent = r.silent }); silent {
			_, _ = io.WriteString(w, "<!doctype html><p>Sign in") // as a proxy might say
			return
		}
		page.ServeHTTP(w, request)
	}))
	t.Cleanup(r.Close)
	return r
}

func (r *madeUpRelay) change(change func(*relay.Status)) {
	r.mu.Lock()
	defer r.mu.Unlock()
	change(&r.status)
}

func makeLate(t *relay.TopicStatus) { t.NextDue = time.Now().Add(-time.Hour) }

// These share one browser, as starting it is the dear part.
func TestPageInUse(t *testing.T) {
	t.Parallel()
	browser := emptyWorld(t).openBrowserTab()
	for name, use := range map[string]func(*browserTab, *madeUpRelay){
		"sixty topics on a desk":       func(tab *browserTab, r *madeUpRelay) { useSixtyTopics(tab, r, 1280, 800) },
		"sixty topics on a phone":      func(tab *browserTab, r *madeUpRelay) { useSixtyTopics(tab, r, 320, 640) },
		"old figures never look well":  useOldFigures,
		"the keyboard keeps its place": useTheKeyboard,
		"controls":                     useControls,
	} {
		t.Run(name, func(t *testing.T) {
			tab, r := *browser, newMadeUpRelay(t)
			tab.w = emptyWorld(t)
			defer func() { browser.lastID = tab.lastID }()
			tab.resize(1280, 800)
			use(&tab, r)
			tab.expectNoComplaints()
			tab.call("Page.navigate", nil, map[string]any{"url": "about:blank"}) // before the server goes
		})
	}
}

func useSixtyTopics(tab *browserTab, r *madeUpRelay, width, height int) {
	r.change(func(s *relay.Status) {
		for i := range 20 {
			t := s.Topics[59-i]
			s.Problems = append(s.Problems, relay.Problem{Kind: relay.ProblemTarget, Topic: t.Name, Detail: fmt.Sprintf("records of %s wait for %s; run `create %[2]s`", t.Name, t.Target)})
		}
		makeLate(&s.Topics[30])
	})
	tab.resize(width, height)
	tab.open(r.URL)
	tab.awaitText("#state", "20 problems")
	tab.expect(`document.documentElement.scrollWidth <= innerWidth`)
	tab.expect(`document.querySelector(".outlooks .chart").getBoundingClientRect().bottom < 2 * innerHeight`)
	tab.expect(`[...document.querySelectorAll("tbody tr, .notice, header")].every((e) => e.offsetHeight < innerHeight / 3)`)
	tab.expect(`[...document.querySelectorAll("tbody a")].slice(19, 22).map((a) => a.innerText).join() == "delay-t58,delay-t30,delay-t00"`)
	// What is cut short on the screen is whole when copied.
	tab.expect(fmt.Sprintf(`getSelection().selectAllChildren(document.querySelector(".notice code")), getSelection() == "create %s"`, longTarget))

	tab.evaluate(`document.querySelector("tbody tr:last-child td:last-child").scrollIntoView({block: "end", inline: "end"}), true`, new(bool))
	for _, selector := range []string{"tbody tr:last-child td:last-child", "tbody tr:last-child a", "thead tr:last-child th:last-child", "#state .pill"} {
		tab.await(inSight(selector))
	}
	tab.await(`scrollBy(0, document.getElementById("table").getBoundingClientRect().top), ` + inSight("thead tr:last-child th:last-child"))
	tab.expect(`document.getElementById("table").getBoundingClientRect().top < document.querySelector("header").offsetHeight`)

	// The header covers nothing that has the focus.
	tab.expect(`((e) => (scrollBy(0, e.getBoundingClientRect().top), e.focus()))(document.querySelector(".outlooks summary")), ` + inSight(":focus"))

	tab.open(r.URL + "/?topic=delay-" + longTarget)
	tab.awaitText("nav", "delay-"+longTarget)
	tab.expect(`document.documentElement.scrollWidth <= innerWidth && document.querySelector("nav").offsetHeight < innerHeight / 3`)
}

func useOldFigures(tab *browserTab, r *madeUpRelay) {
	tab.resize(320, 640)
	tab.open(r.URL)
	tab.awaitText("#state", "Ready")
	tab.await(`scrollTo(0, document.body.scrollHeight), scrollY > innerHeight`)
	warned := func(selector, warning string) {
		tab.w.Helper()
		tab.awaitText(selector, warning)
		tab.expect(`scrollY > innerHeight && ` + inSight(selector))
		tab.expect(`!(document.title + document.querySelector("header").innerText).includes("Ready")`)
	}
	recovered := func() {
		tab.w.Helper()
		tab.await(`document.title.startsWith("Ready") && document.querySelector("header").innerText.includes("Ready") &&
			[...document.querySelectorAll("p.banner")].every((e) => e.offsetHeight == 0)`)
	}

	tab.pressEnter("#pause")
	warned("#silence", "refresh is paused")
	tab.pressEnter("#pause")
	recovered()

	// A tab in the background shows only its title. Headless, none ever is.
	setHidden := func(hidden bool) {
		tab.expect(fmt.Sprintf(`Object.defineProperty(document, "hidden", {value: %t, configurable: true}), document.dispatchEvent(new Event("visibilitychange"))`, hidden))
	}
	setHidden(true)
	warned("#silence", "last in view")
	setHidden(false)
	recovered()

	r.change(func(s *relay.Status) { s.At = time.Now().Add(-time.Minute) })
	warned("#stale", "held up")
	r.change(func(s *relay.Status) { s.At, r.silent = time.Time{}, true })
	warned("#silence", "does not answer")
	r.change(func(*relay.Status) { r.silent = false })
	recovered()
}

func useTheKeyboard(tab *browserTab, r *madeUpRelay) {
	tab.open(r.URL)
	tab.pressEnter(".outlooks summary")
	tab.awaitText(".outlooks figure", "in 1 s to 2 s 420")

	const focusKept = `document.activeElement == link && link.innerText == "delay-t20"`
	tab.expect(`(window.link = document.querySelector("tbody a[href$=t20]")).focus(), ` + focusKept)
	// One row passes it, one goes, and one comes.
	r.change(func(s *relay.Status) {
		makeLate(&s.Topics[40])
		s.Topics[3].Partitions = 0
		s.Topics = append(s.Topics, relay.TopicStatus{Name: "delay-a", Target: "a", Partitions: 1})
	})
	const names = `[...document.querySelectorAll("tbody a")].map((a) => a.innerText.slice("delay-".length, 10)).join()`
	tab.await(names + `.startsWith("t40,a,long,t00,t01,t02,t04,")`)
	tab.expect(focusKept)
	// It passes the others.
	r.change(func(s *relay.Status) { makeLate(&s.Topics[20]) })
	tab.await(names + `.startsWith("t20,t40,a,")`)
	tab.expect(focusKept + " && " + inSight("tbody a"))

	r.change(func(s *relay.Status) { s.Topics[20].Partitions = 0 })
	tab.await(`!document.body.innerText.includes("delay-t20")`)
	tab.expect(`document.activeElement.id == "table"`)
	tab.awaitText(".outlooks figure", "in 1 s to 2 s") // still open
}

func useControls(tab *browserTab, r *madeUpRelay) {
	r.change(func(s *relay.Status) {
		makeLate(&s.Topics[50])
		s.Topics[50].Paused, s.Topics[50].PausedUntil = true, time.Date(2100, 1, 2, 3, 4, 5, 0, time.UTC)
		s.Topics[51].Rate, s.Topics[51].Filters = 1500, 2
	})
	tab.open(r.URL + "/?topic=delay-t00")
	tab.expect(`document.getElementById("state").innerText == "1 topic paused"`)
	tab.open(r.URL)
	tab.awaitText("#problems", "delay-t50 · Paused until 2100-01-02 03:04:05 UTC")
	tab.awaitText("tbody tr:nth-child(1)", "delay-t50", "Paused until")
	tab.awaitText("tbody tr:nth-child(2)", "delay-t51", "2 filters to apply", "At most 1,500 a second")
	tab.expect(`document.getElementById("overdue").innerText == "0" && !/\blate\b/i.test(document.body.innerText)`)
	tab.expect(`document.querySelectorAll("form, input, button:not(#pause)").length == 0`)
}
