package admin

import (
	"context"
	"errors"
	"html"
	"net/http"
	"regexp"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"example.com/kdelay/relay"
	"example.com/kdelay/relay/inspect"
)

var htmlTag = regexp.MustCompile(`<[^>]*>`)

// pageText is the page's words, with one space between them.
func pageText(t *testing.T, handler http.Handler, path string) string {
	t.Helper()
	text := html.UnescapeString(htmlTag.ReplaceAllString(get(t, handler, path), " "))
	return strings.Join(strings.Fields(text), " ")
}

func withGroup(status relay.Status, group []inspect.TopicCounts, err error) http.Handler {
	return withOverview(status, inspect.Overview{Topics: group}, err)
}

func withOverview(status relay.Status, overview inspect.Overview, err error) http.Handler {
	return New(Options{Status: fixed(status), Group: func(context.Context) (inspect.Overview, error) { return overview, err }})
}

func TestEmptyPage(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		mustHave(t, pageText(t, withGroup(relay.Status{Ready: true}, nil, nil), "/"),
			"kdelay Ready", "Whole group Pending 0", "No delay topics yet", "Next minute 0 nothing due", "Median –")
		mustHave(t, pageText(t, withGroup(relay.Status{Waiting: "joining the group"}, nil, nil), "/"),
			"kdelay Not ready", "joining the group")
	})
}

func TestBusyPage(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		mustHave(t, pageText(t, withGroup(busyStatus(), busyGroup(), nil), "/"),
			"kdelay Held as of",
			"Whole group Pending 52,434 8 unread Overdue ≥ 17",
			"delay-elsewhere → elsewhere 50,000 0 0 – 0 of 2 0 0 0 0 0 –",
			"delay-mail → mail 34 0 0 in 3 h 1 of 1",
			"delay-orders → orders Held for 20 s Late by 2 min 33 offsets lost unread 2,400 ≥ 17 8 2 min ago 3 of 6 2 4,500 behind 1,000 31 32 13 4 d",
			"Next minute 101 busiest second: 100 within 1 s: 100 records in 59 s to 1 min: 1 record",
			"Next hour 201 busiest minute", "Next day 301 busiest hour", "Next month 401 busiest day",
			"Median ≤ 5 ms 99% ≤ 25 ms Worst > 1 h",
			"bad-header 9 expired 4",
			"Wheel on disk 3.0 MiB Free disk 5.0 GiB", "Throttled by quotas 1.5 min")
	})
}

func TestPageOfOneTopic(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		handler := withGroup(busyStatus(), busyGroup(), nil)
		text := pageText(t, handler, "/?topic=delay-mail")
		mustHave(t, text, "All topics / delay-mail", "Pending 34", "Next minute 0", "Delivered 0")
		mustLack(t, text, "→ orders", "bad-header")
		mustHave(t, text, "kdelay Held as of", "delay-orders · Held for 20 s")

		text = pageText(t, handler, "/?topic=call-this-number")
		mustHave(t, text, "No delay topic has that name", "Pending 52,434", "Delivered 1,000")
		mustLack(t, text, "call-this-number")
	})
}

func TestProblemsComeFirstWithTheirCures(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ignored := relay.Problem{Kind: relay.ProblemIgnored, Topic: "delay-stats", Detail: "rename it", Since: time.Now().Add(-time.Hour)}
		status := relay.Status{Ready: true, Problems: []relay.Problem{ignored}}
		mustHave(t, pageText(t, withGroup(status, nil, nil), "/"), "kdelay Ready", "A topic is left alone")

		status.Problems = append(status.Problems,
			relay.Problem{Kind: relay.ProblemDisk, Detail: "free some space", Since: time.Now().Add(-time.Minute)},
			relay.Problem{Kind: relay.ProblemTarget, Topic: "delay-mail", Detail: "run `kafka-topics --create`", Since: time.Now().Add(-5 * time.Minute)})
		handler := withGroup(status, nil, nil)
		mustHave(t, pageText(t, handler, "/"), "kdelay 2 problems",
			"Records wait for their target delay-mail · for 5 min run kafka-topics --create "+
				"Trouble with the disk whole relay · for 1 min free some space "+
				"A topic is left alone delay-stats · for 1 h rename it Whole group")
		mustHave(t, get(t, handler, "/"), "<code>kafka-topics --create</code>")
	})
}

func TestOldFiguresAreNotShownAsWell(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		handler := withGroup(relay.Status{At: time.Now(), Ready: true}, nil, nil)
		mustLack(t, pageText(t, handler, "/"), "held up")
		time.Sleep(20 * time.Second)
		mustHave(t, pageText(t, handler, "/"), "kdelay Figures are old", "Its figures are 20 s old")
	})
}

func TestEveryKindOfProblemHasATitle(t *testing.T) {
	for _, kind := range relay.ProblemKinds {
		if problemTitles[kind] == "" {
			t.Errorf("%s has no title", kind)
		}
	}
}

func TestTextStaysText(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const markup = `"'><marquee>&`
		status := relay.Status{
			Waiting:  markup,
			Topics:   []relay.TopicStatus{{Name: markup, Target: markup + strings.Repeat("x", longName), Partitions: 1, DeadLetters: map[string]int64{markup: 1}}},
			Problems: []relay.Problem{{Kind: markup, Topic: markup, Detail: markup + "`" + markup + "`"}},
		}
		for _, handler := range []http.Handler{
			withGroup(status, []inspect.TopicCounts{{Name: markup, Target: markup, Err: errors.New(markup)}}, nil),
			withGroup(status, nil, errors.New(markup)),
			withOverview(status, inspect.Overview{DeadLetters: []inspect.DeadLetterLog{{Topic: markup, Err: errors.New(markup)}}}, nil),
			New(Options{Status: fixed(status), Version: markup}),
		} {
			for _, path := range []string{"/", "/?topic=%22%27%3E%3Cmarquee%3E%26"} {
				mustLack(t, get(t, handler, path), "<marquee", `"'`)
				mustHave(t, pageText(t, handler, path), markup)
			}
		}
	})
}

func TestPageNeedsNothingFromOutside(t *testing.T) {
	handler := New(Options{Status: busyStatus, Profiling: true})
	response := request(handler, http.MethodGet, "/")
	policy := response.Header().Get("Content-Security-Policy")
	mustHave(t, policy, "default-src 'none'", "script-src 'self'", "frame-ancestors 'none'")
	mustLack(t, policy, "unsafe", "*", "data:")
	mustLack(t, response.Body.String(), "style=", "<style", "<script>")

	links := regexp.MustCompile(`(?:href|src)="([^"]*)"`).FindAllStringSubmatch(response.Body.String(), -1)
	if len(links) == 0 {
		t.Fatal("found no links")
	}
	for _, link := range links {
		if address := link[1]; strings.HasPrefix(address, "/") || strings.Contains(address, ":") {
			t.Errorf("%s is not relative", address)
		} else {
			get(t, handler, "/"+strings.TrimPrefix(address, "./"))
		}
	}
}

func TestDuration(t *testing.T) {
	for d, want := range map[time.Duration]string{
		0:                          "0 ms",
		250 * time.Millisecond:     "250 ms",
		2500 * time.Millisecond:    "2.5 s",
		time.Minute - 1:            "59 s",
		90 * time.Second:           "1.5 min",
		24 * time.Hour:             "24 h",
		30 * 24 * time.Hour:        "30 d",
		100 * 365 * 24 * time.Hour: "100 y",
		time.Duration(1<<63 - 1):   "292 y",
	} {
		if got := strings.ReplaceAll(duration(d), "\u00a0", " "); got != want {
			t.Errorf("duration(%v) = %q, want %q", d, got, want)
		}
	}
}

func TestOneRecordShowsBesideAMillion(t *testing.T) {
	bars := newChart("", []int64{1_000_000, 0, 1}, func(int) string { return "" }).Bars
	if bars[0].Height != chartHeight || bars[1].Height != 0 || bars[2].Height == 0 {
		t.Errorf("bars: %+v", bars)
	}
}
