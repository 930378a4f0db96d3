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
	"time"

	"example.com/kdelay/e2e/child"
)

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

// open loads an address, and waits until its script runs.
func (tab *browserTab) open(address string) {
	tab.w.Helper()
	tab.evaluate(`window.left = true`, new(bool))
	tab.call("Page.navigate", nil, map[string]any{"url": address})
	tab.await(`!window.left && !document.getElementById("pause").hidden`)
}

func (tab *browserTab) resize(width, height int) {
	tab.w.Helper()
	tab.call("Emulation.setDeviceMetricsOverride", nil, map[string]any{"width": width, "height": height, "deviceScaleFactor": 1, "mobile": false})
	tab.await(fmt.Sprintf(`innerWidth == %d && innerHeight == %d`, width, height))
}

// expect is await for what must hold already.
func (tab *browserTab) expect(condition string) {
	tab.w.Helper()
	var holds bool
	if tab.evaluate(condition, &holds); !holds {
		tab.w.Errorf("%s is false; the page says: %s", condition, tab.text("body"))
	}
}

// pressEnter gives an element the focus, and presses the key on it.
func (tab *browserTab) pressEnter(selector string) {
	tab.w.Helper()
	tab.expect(fmt.Sprintf(`((e) => (e.focus(), document.activeElement == e))(document.querySelector(%q))`, selector))
	for _, event := range []string{"keyDown", "keyUp"} {
		tab.call("Input.dispatchKeyEvent", nil, map[string]any{"type": event, "key": "Enter", "windowsVirtualKeyCode": 13, "text": "\r"})
	}
}

// inSight is a condition: the middle of the element is on the screen, under nothing else.
func inSight(selector string) string {
	return fmt.Sprintf(`((e, box = e.getBoundingClientRect()) =>
		e.contains(document.elementFromPoint(box.x + box.width / 2, box.y + box.height / 2)))(document.querySelector(%q))`, selector)
}

func (tab *browserTab) expectNoComplaints() {
	tab.w.Helper()
	if len(tab.complaints) > 0 {
		tab.w.Errorf("the browser complained:\n%s", strings.Join(tab.complaints, "\n"))
	}
}
