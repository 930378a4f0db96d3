package e2e_test

import (
	"bufio"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"example.com/kdelay/e2e/child"
)

// The page is loaded once. All that it shows after that, it fetched by itself.
func TestPageShowsLiveFigures(t *testing.T) {
	w := newWorld(t)
	tab := w.openBrowserTab()
	relay := w.startRelay()
	tab.call("Page.navigate", nil, map[string]any{"url": "http://" + relay.HTTP})

	tab.awaitText("#state", "Ready")
	tab.awaitText("main", "Whole group", "No delay topics yet")
	tab.evaluate(`window.loadedOnce = true`, new(bool))

	const private = "private"
	orders := w.route("orders", 2)
	for i := range 7 {
		r := record(orders.delay, private+"-value", dueIn(30*time.Minute), fmt.Sprint("delay-id=", private, i))
		r.Key = []byte(private + "-key")
		w.produce(r)
	}
	w.produce(
		record(orders.delay, private, dueIn(time.Second)),
		record(orders.delay, private, dueIn(time.Second)),
		record(orders.delay, private, "deliver-at=<b>"+private),
	)
	tab.awaitText("tbody", orders.delay, "2 of 2")
	tab.await(`["pending", "delivered", "dead-letters"].map((id) => document.getElementById(id).innerText).join() == "7,2,1"`)
	tab.awaitText("main", "Next minute 0", "Next day 7", "bad-header")
	tab.await(`[...document.querySelectorAll(".outlooks rect:not(.column)")].some((bar) => bar.getBoundingClientRect().height > 50)`)

	mail := w.names("mail")
	w.createTopic(mail.delay, 1)
	w.produce(record(mail.delay, private, dueIn(time.Second)))
	tab.awaitText("#state", "1 problem")
	tab.awaitText("#problems", "Records wait for their target", mail.delay)
	tab.awaitText("main", "ago and still pending")
	tab.await(fmt.Sprintf(`!document.documentElement.outerHTML.includes(%q)`, private))

	tab.call("Emulation.setDeviceMetricsOverride", nil, map[string]any{"width": 320, "height": 640, "deviceScaleFactor": 1, "mobile": false})
	// With the widest figures, whatever the real ones are.
	tab.await(`document.querySelectorAll(".quantiles dd").forEach((figure) => { figure.innerText = "≤ 500 ms" }),
		innerWidth == 320 && document.documentElement.scrollWidth <= innerWidth`)

	w.createTopic(mail.target, 1)
	tab.awaitText("#state", "Ready")
	tab.await(`document.getElementById("delivered").innerText == "3"`)
	if len(tab.complaints) > 0 {
		t.Errorf("the browser complained:\n%s", strings.Join(tab.complaints, "\n"))
	}

	w.stop(relay)
	tab.awaitText("#silence", "does not answer")
	w.start(relay)
	tab.await(`document.getElementById("silence").innerText == "" && document.getElementById("pending").innerText == "7"`)
	tab.await(`window.loadedOnce`)
}

// browserTab drives headless Chromium by its DevTools protocol, which over a
// pipe is JSON with a NUL after each message.
type browserTab struct {
	w        *world
	commands *os.File
	replies  *os.File
	reader   *bufio.Reader
	session  string
	lastID   int
	// complaints are failed loads, breaches of the page's policy and uncaught errors.
	complaints []string
}

func (w *world) openBrowserTab() *browserTab {
	w.Helper()
	needsProgram(w.T, "chromium")
	dir := w.TempDir()
	cmd := exec.Command("chromium", "--headless", "--remote-debugging-pipe", "--user-data-dir="+filepath.Join(dir, "profile"),
		"--disable-gpu", "--disable-quic", "--no-first-run", "--disable-background-networking", "--disable-component-update", "--disable-sync",
		"--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1")
	if os.Geteuid() == 0 {
		cmd.Args = append(cmd.Args, "--no-sandbox") // or it refuses to start
	}
	theirCommands, commands, err := os.Pipe()
	w.must(err)
	replies, theirReplies, err := os.Pipe()
	w.must(err)
	cmd.ExtraFiles = []*os.File{theirCommands, theirReplies}
	logPath := filepath.Join(dir, "chromium.log")
	process, err := child.Start(cmd, logPath)
	w.must(errors.Join(err, theirCommands.Close(), theirReplies.Close()))
	w.Cleanup(func() {
		// Closing the pipe ends Chromium in good order. Killed, it leaves
		// processes that go on writing to the profile.
		ctx, cancel := context.WithTimeout(context.Background(), patience)
		defer cancel()
		closed := commands.Close()
		_, err := process.Wait(ctx)
		process.Kill()
		if w.Failed() {
			w.Logf("Chromium's log ends:\n%s", child.Tail(logPath, 10))
		}
		w.must(errors.Join(closed, err, replies.Close()))
	})

	tab := &browserTab{w: w, commands: commands, replies: replies, reader: bufio.NewReader(replies)}
	var opened struct{ TargetID, SessionID string }
	tab.call("Target.createTarget", &opened, map[string]any{"url": "about:blank"})
	tab.call("Target.attachToTarget", &opened, map[string]any{"targetId": opened.TargetID, "flatten": true})
	tab.session = opened.SessionID
	tab.call("Log.enable", nil, nil)
	tab.call("Runtime.enable", nil, nil)
	return tab
}

// call sends a command, and decodes its answer into result unless that is nil.
func (tab *browserTab) call(method string, result any, params map[string]any) {
	w := tab.w
	w.Helper()
	tab.lastID++
	command, err := json.Marshal(struct {
		ID      int            `json:"id"`
		Session string         `json:"sessionId,omitempty"`
		Method  string         `json:"method"`
		Params  map[string]any `json:"params,omitempty"`
	}{tab.lastID, tab.session, method, params})
	w.must(err)
	_, err = tab.commands.Write(append(command, 0))
	w.must(errors.Join(err, tab.replies.SetReadDeadline(time.Now().Add(patience))))
	for {
		message, err := tab.reader.ReadBytes(0)
		w.must(err)
		var reply struct {
			ID                    int
			Method                string
			Params, Result, Error json.RawMessage
		}
		w.must(json.Unmarshal(message[:len(message)-1], &reply))
		switch {
		case reply.Method == "Log.entryAdded", reply.Method == "Runtime.exceptionThrown":
			tab.complaints = append(tab.complaints, string(reply.Params))
		case reply.ID != tab.lastID:
		case reply.Error != nil:
			w.Fatalf("%s: %s", method, reply.Error)
		case result != nil:
			w.must(json.Unmarshal(reply.Result, result))
			return
		default:
			return
		}
	}
}

// evaluate decodes an expression's value. One that throws leaves value alone.
func (tab *browserTab) evaluate(expression string, value any) {
	tab.w.Helper()
	var answer struct{ Result struct{ Value any } }
	answer.Result.Value = value
	tab.call("Runtime.evaluate", &answer, map[string]any{"expression": expression, "returnByValue": true})
}

// text returns the visible words of an element, with one space between them.
func (tab *browserTab) text(selector string) (text string) {
	tab.w.Helper()
	tab.evaluate(fmt.Sprintf(`document.querySelector(%q).innerText`, selector), &text)
	return strings.Join(strings.Fields(text), " ")
}

func (tab *browserTab) await(condition string) {
	tab.w.Helper()
	tab.w.eventually(func() error {
		var holds bool
		if tab.evaluate(condition, &holds); !holds {
			return fmt.Errorf("%s is false; the page says: %s", condition, tab.text("body"))
		}
		return nil
	})
}

func (tab *browserTab) awaitText(selector string, phrases ...string) {
	tab.w.Helper()
	tab.w.eventually(func() error {
		if !hasAll(tab.text(selector), phrases...) {
			return fmt.Errorf("%s lacks one of %q; the page says: %s", selector, phrases, tab.text("body"))
		}
		return nil
	})
}
