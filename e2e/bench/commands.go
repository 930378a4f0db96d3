package main

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"example.com/kdelay/e2e/harness"
	"example.com/kdelay/relay/header"
)

// command returns a kdelay command for the group of a relay.
func (t *trial) command(ctx context.Context, group string, args ...string) *exec.Cmd {
	cmd := exec.CommandContext(ctx, t.binary, slices.Concat(args, []string{"--brokers", t.brokers, "--group", group})...)
	cmd.Env = harness.Environ()
	return cmd
}

func groupOf(relay *harness.Relay) string { return relay.Args[slices.Index(relay.Args, "--group")+1] }

// output runs a command, and returns what it printed on stdout.
func output(cmd *exec.Cmd) ([]byte, error) {
	var stderr bytes.Buffer
	cmd.Stderr = &stderr
	stdout, err := cmd.Output()
	if err != nil {
		return nil, fmt.Errorf("%s: %w: %s", cmd, err, bytes.TrimSpace(stderr.Bytes()))
	}
	return stdout, nil
}

// timeCommand is output, and notes the time from the start to the exit.
func (t *trial) timeCommand(cmd *exec.Cmd, records int) ([]byte, error) {
	began := time.Now()
	stdout, err := output(cmd)
	if err == nil {
		t.note(timeTaken, time.Since(began).Seconds())
		t.note(cpuPerRecord, (cmd.ProcessState.UserTime()+cmd.ProcessState.SystemTime()).Seconds()*1e6/float64(records))
	}
	return stdout, err
}

// read times the plain read, in a process of its own as a command has.
func (k *backlog) read(ctx context.Context, t *trial) error {
	self, err := os.Executable()
	if err != nil {
		return err
	}
	cmd := exec.CommandContext(ctx, self, t.brokers, k.route.delay)
	cmd.Env = append(os.Environ(), baselineVariable+"=read")
	stdout, err := t.timeCommand(cmd, k.load.count)
	if want := strconv.Itoa(k.load.count + k.left); err == nil && string(stdout) != want {
		err = fmt.Errorf("the read found %s records, not %s", stdout, want)
	}
	return err
}

// readTopic reads a topic to its end, and prints how many records had a time.
func readTopic(ctx context.Context, brokers []string, topic string) error {
	kafka, err := harness.Connect(brokers, kgo.ConsumeTopics(topic), kgo.FetchIsolationLevel(kgo.ReadCommitted()),
		kgo.KeepControlRecords(), kgo.FetchMaxPartitionBytes(2<<20))
	if err != nil {
		return err
	}
	ends, err := kafka.Ends(ctx, topic)
	if err != nil {
		return err
	}
	count := 0
	for slices.Max(ends) > 0 {
		fetches := kafka.Client.PollFetches(ctx)
		if err := fetches.Err(); err != nil {
			return err
		}
		for record := range fetches.RecordsAll() {
			if len(record.Headers) > 0 && record.Headers[0].Key == header.NameDeliverAt {
				count++
			}
			if record.Offset+1 >= ends[record.Partition] {
				ends[record.Partition] = 0
			}
		}
	}
	_, err = fmt.Print(count)
	return err
}

// listed is what the benchmark checks of a record that a command shows.
type listed struct {
	ID  string    `json:"id"`
	Due time.Time `json:"due"`
}

func (l *load) listed(n int) listed {
	return listed{harness.Header(l.record(n), header.NameID), l.due(n).UTC()}
}

// soonest returns the records that are due first, in that order.
func (l *load) soonest(count int) (first []listed) {
	for n := range l.count {
		if len(first) < count || l.due(n).Before(first[count-1].Due) {
			first = append(first, l.listed(n))
			slices.SortStableFunc(first, func(a, b listed) int { return a.Due.Compare(b.Due) })
			first = first[:min(len(first), count)]
		}
	}
	return first
}

// checkRows fails unless the lines are records of the load, each once, and due
// as the wanted ones are. Records of one millisecond may stand in for each other.
func (l *load) checkRows(stdout []byte, want []listed) error {
	var got []listed
	for line := range bytes.Lines(stdout) {
		var row listed
		if err := json.Unmarshal(line, &row); err != nil {
			return err
		}
		// An id ends with the record's number.
		n, err := strconv.ParseUint(row.ID[len(row.ID)/2:], 16, 31)
		if err != nil || int(n) >= l.count || row != l.listed(int(n)) || slices.Contains(got, row) {
			return fmt.Errorf("the list has %v, which is not pending or is there twice", row)
		}
		got = append(got, row)
	}
	if !slices.EqualFunc(got, want, func(a, b listed) bool { return a.Due.Equal(b.Due) }) {
		return fmt.Errorf("the list is %v, not %v", got, want)
	}
	return nil
}

func (k *backlog) ask(ctx context.Context, t *trial, name string, flags ...string) ([]byte, error) {
	args := append([]string{name, k.route.delay, "--format", "json"}, flags...)
	return t.timeCommand(t.command(ctx, groupOf(k.route.relay), args...), k.load.count)
}

func (k *backlog) listSoonest(ctx context.Context, t *trial) error {
	stdout, err := k.ask(ctx, t, "list", "--soonest", "10")
	if err != nil {
		return err
	}
	return k.load.checkRows(stdout, k.load.soonest(10))
}

func (k *backlog) listID(ctx context.Context, t *trial) error {
	want := k.load.listed(k.load.count / 2)
	stdout, err := k.ask(ctx, t, "list", "--id", want.ID)
	if err != nil {
		return err
	}
	if !strings.Contains(string(stdout), want.ID) {
		return errors.New("the list lacks the record")
	}
	return k.load.checkRows(stdout, []listed{want})
}

func (k *backlog) explainID(ctx context.Context, t *trial) error {
	want := k.load.listed(k.load.count / 2)
	stdout, err := k.ask(ctx, t, "explain", "--id", want.ID)
	if err != nil {
		return err
	}
	var got struct {
		State  string `json:"state"`
		Record listed `json:"record"`
	}
	if err := json.Unmarshal(stdout, &got); err != nil {
		return err
	}
	if got.State != "pending" || got.Record != want {
		return fmt.Errorf("explain says that %v is %s, not that %v is pending", got.Record, got.State, want)
	}
	return nil
}
