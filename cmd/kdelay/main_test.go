package main

import (
	"context"
	"encoding/pem"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"regexp"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/rogpeppe/go-internal/testscript"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"

	"example.com/kdelay/cmd/kdelay/embedded"
)

// storyPatience is generous, since only a failing story waits that long.
const storyPatience = time.Minute

func TestMain(m *testing.M) {
	testscript.Main(m, map[string]func(){"kdelay": main})
}

// TestStories runs each script in testdata. Beside testscript's own commands,
// they have those that the story functions below describe.
func TestStories(t *testing.T) {
	testscript.Run(t, testscript.Params{
		Dir:                 "testdata",
		RequireExplicitExec: true,
		Cmds: map[string]func(*testscript.TestScript, bool, []string){
			"broker":    story(storyBroker),
			"records":   story(storyRecords),
			"await":     story(storyAwait),
			"get":       story(storyGet),
			"terminate": story(storyTerminate),
		},
		Setup: func(env *testscript.Env) error {
			// No story may reach a real broker, or take the usual port.
			listener, err := net.Listen("tcp", "127.0.0.1:0")
			if err != nil {
				return err
			}
			// A connected socket holds its port, so that nothing else can listen there.
			holder, err := net.Dial("tcp", listener.Addr().String())
			if err != nil {
				return err
			}
			env.Defer(func() { _ = errors.Join(holder.Close(), listener.Close()) })
			env.Setenv("KDELAY_BROKERS", holder.LocalAddr().String())
			env.Setenv("KDELAY_HTTP", "127.0.0.1:0")
			// Under the race detector, every command would sleep for a second as it exits.
			env.Setenv("GORACE", "atexit_sleep_ms=0 "+os.Getenv("GORACE"))
			return nil
		},
	})
}

func story(do func(*testscript.TestScript, []string) error) func(*testscript.TestScript, bool, []string) {
	return func(ts *testscript.TestScript, negated bool, args []string) {
		if err := do(ts, args); err != nil && !negated {
			ts.Fatalf("%v", err)
		} else if err == nil && negated {
			ts.Fatalf("unexpected success")
		}
	}
}

// storyBroker is `broker [TOPIC:PARTITIONS | auto | USER=PASSWORD | tls]...`. It
// starts one, and sets $KDELAY_BROKERS and $PORT. With auto it creates topics on
// first use, with a user it wants SCRAM-SHA-512, and with tls it writes ca.pem.
func storyBroker(ts *testscript.TestScript, args []string) error {
	options := []kfake.Opt{kfake.NumBrokers(1), kfake.DefaultNumPartitions(1)}
	for _, arg := range args {
		if topic, count, ok := strings.Cut(arg, ":"); ok {
			partitions, err := strconv.Atoi(count)
			ts.Check(err)
			options = append(options, kfake.SeedTopics(int32(partitions), topic))
		} else if user, password, ok := strings.Cut(arg, "="); ok {
			options = append(options, kfake.EnableSASL(), kfake.Superuser("SCRAM-SHA-512", user, password))
		} else if arg == "auto" {
			options = append(options, kfake.AllowAutoTopicCreation())
		} else if arg == "tls" {
			server := httptest.NewTLSServer(nil) // for its certificate, which is valid for loopback
			server.Close()
			authority := pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: server.Certificate().Raw})
			ts.Check(os.WriteFile(ts.MkAbs("ca.pem"), authority, 0o600))
			options = append(options, embedded.TLS(server.TLS))
		} else {
			return fmt.Errorf("unknown argument %q", arg)
		}
	}
	cluster, err := embedded.Start(options...)
	if err != nil {
		return err
	}
	ts.Defer(cluster.Close)
	ts.Setenv("KDELAY_BROKERS", cluster.ListenAddrs()[0])
	_, port, err := net.SplitHostPort(cluster.ListenAddrs()[0])
	ts.Setenv("PORT", port)
	return err
}

// storyRecords is `records TOPIC COUNT`. It waits for that many, and prints
// each one's partition, key, value and headers.
func storyRecords(ts *testscript.TestScript, args []string) error {
	count, err := strconv.Atoi(args[1])
	ts.Check(err)
	client, err := kgo.NewClient(kgo.SeedBrokers(ts.Getenv("KDELAY_BROKERS")), kgo.ConsumeTopics(args[0]), kgo.FetchIsolationLevel(kgo.ReadCommitted()))
	ts.Check(err)
	defer client.Close()
	ctx, cancel := context.WithTimeout(context.Background(), storyPatience)
	defer cancel()
	for count > 0 && err == nil {
		fetches := client.PollFetches(ctx)
		for r := range fetches.RecordsAll() {
			line := strings.TrimSpace(fmt.Sprintln(r.Partition, quoted(r.Key), quoted(r.Value), showHeaders(r.Headers)))
			_, err := io.WriteString(ts.Stdout(), line+"\n")
			ts.Check(err)
			count--
		}
		err = fetches.Err()
	}
	return err
}

// storyAwait is `await FILE PATTERN`. It waits for a match, and sets $MATCH to
// its last group.
func storyAwait(ts *testscript.TestScript, args []string) error {
	pattern := regexp.MustCompile("(?m)" + args[1])
	return storyPoll(func() error {
		content, err := os.ReadFile(ts.MkAbs(args[0]))
		groups := pattern.FindSubmatch(content)
		if groups == nil {
			return errors.Join(err, fmt.Errorf("no match in:\n%s", content))
		}
		ts.Setenv("MATCH", string(groups[len(groups)-1]))
		return nil
	})
}

// storyGet is `get URL STATUS`. It waits for that status, and prints the body.
func storyGet(ts *testscript.TestScript, args []string) error {
	return storyPoll(func() error {
		response, err := http.Get(args[0])
		if err != nil {
			return err
		}
		defer func() { _ = response.Body.Close() }()
		if strconv.Itoa(response.StatusCode) != args[1] {
			return errors.New(response.Status)
		}
		_, err = io.Copy(ts.Stdout(), response.Body)
		return err
	})
}

// storyTerminate is `terminate`. It sends SIGTERM to the background commands.
func storyTerminate(ts *testscript.TestScript, _ []string) error {
	for _, command := range ts.BackgroundCmds() {
		if err := command.Process.Signal(syscall.SIGTERM); err != nil {
			return err
		}
	}
	return nil
}

func storyPoll(check func() error) error {
	deadline := time.Now().Add(storyPatience)
	for {
		if err := check(); err == nil || time.Now().After(deadline) {
			return err
		}
		time.Sleep(20 * time.Millisecond)
	}
}
