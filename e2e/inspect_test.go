package e2e_test

import (
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"example.com/kdelay/offsets"
)

// reportOf runs a command that must succeed, and returns each JSON value that it prints.
func reportOf[T any](w *world, args ...string) (values []T) {
	w.Helper()
	got := w.kdelay(append(args, w.flags("--format", "json")...)...)
	if got.status != 0 {
		w.Fatalf("%q ended with %+v", args, got)
	}
	for decoder := json.NewDecoder(strings.NewReader(got.stdout)); decoder.More(); {
		var value T
		w.must(decoder.Decode(&value))
		values = append(values, value)
	}
	return values
}

type listedRecord struct {
	Source, At, Value, Reason string
	DeadLetter                string `json:"dead_letter"`
	Redriven                  bool
}

// expectStory checks the events that explain finds, and returns their details.
func (w *world) expectStory(want string, args ...string) string {
	w.Helper()
	story := reportOf[struct {
		Steps []struct{ Event, Detail string }
	}](w, append([]string{"explain"}, args...)...)[0]
	var events, details []string
	for _, step := range story.Steps {
		events, details = append(events, step.Event), append(details, step.Detail)
	}
	if got := strings.Join(events, " "); got != want {
		w.Errorf("explain %q tells %q, want %q: %q", args, got, want, details)
	}
	return strings.Join(details, "\n")
}

func TestListShowsExactlyThePendingRecordsWithNoRelay(t *testing.T) {
	w := newWorld(t)
	const partitions, records = 3, 60
	orders := w.route("orders", partitions, "message.timestamp.type=LogAppendTime")
	relay := w.startRelay()

	written, pending := map[string]*kgo.Record{}, map[string]string{} // by id, and sources by value
	write := func(partition int, value string, headers ...string) *kgo.Record {
		r := record(orders.delay, value, headers...)
		r.Partition = int32(partition % partitions)
		w.produce(r)
		return r
	}
	schedule := func(partition int, id, value string) {
		written[id] = write(partition, value, "deliver-after=1h", "delay-id="+id)
		pending[value] = sourceOf(written[id])
	}
	// Every way to supersede a record: in its partition and in another.
	supersede := func(first int) {
		for i := first; i < first+8; i++ {
			id := fmt.Sprint("id", i)
			delete(pending, id)
			if elsewhere := i + i%2; i%4 < 2 {
				write(elsewhere, "", "delay-cancel="+id)
			} else {
				schedule(elsewhere, id, "new "+id)
			}
		}
	}
	for i := range records {
		schedule(i, fmt.Sprint("id", i), fmt.Sprint("id", i))
	}
	pending["no id"] = sourceOf(write(0, "no id", "deliver-after=1h"))
	pending["series"] = sourceOf(write(1, "series", "deliver-after=0s", "delay-id=series", "delay-repeat=1h"))
	delivered := write(2, "delivered", "deliver-after=1s")
	w.watch(orders.target).expect("series", "delivered")
	supersede(0)
	w.awaitPending(relay, orders, len(pending))
	w.expectStory("written delivered", sourceOf(delivered))
	w.expectStory("written cancelled", orders.delay, "--id", "id1")

	// A short retention makes the relay carry every record.
	ends := w.ends(orders.delay)
	w.alterTopic(orders.delay, "retention.ms", "10000")
	w.awaitCheckpoints(orders, func(partition int32, c offsets.Checkpoint) bool { return c.Low >= ends[partition] })
	w.alterTopic(orders.delay, "retention.ms", "-1")
	supersede(8)
	w.awaitPending(relay, orders, len(pending))
	w.stop(relay)

	supersede(16)
	pending["overdue"] = sourceOf(write(0, "overdue", "deliver-after=0s"))
	commits := w.commits(orders)
	listed, carried := map[string]string{}, 0
	rows := reportOf[listedRecord](w, "list")
	for _, row := range rows {
		listed[row.Value] = row.Source
		if row.At != row.Source {
			carried++
		}
	}
	if !maps.Equal(listed, pending) || len(rows) != len(pending) || carried < records/2 {
		t.Errorf("list has %d rows, %d of them copies:\n%v\nwant:\n%v", len(rows), carried, listed, pending)
	}
	w.expectStory("written copied pending", pending["id59"])
	w.expectStory("written copied cancelled", sourceOf(written["id17"]))
	if details := w.expectStory("written pending", pending["overdue"]); !strings.Contains(details, "none runs") {
		t.Errorf("explain does not say that no relay runs: %s", details)
	}
	if !maps.Equal(w.commits(orders), commits) {
		t.Error("the group's commits have changed")
	}

	// A relay, and so status, comes to the same count.
	w.start(relay)
	w.eventually(func() error {
		status := reportOf[struct {
			Relays int
			Topics []struct{ Pending, Unread int }
		}](w, "status")[0]
		if status.Relays != 1 || status.Topics[0].Pending != len(pending)-1 || status.Topics[0].Unread != 0 {
			return fmt.Errorf("status is %+v, want %d pending", status, len(pending)-1)
		}
		return nil
	})
}

func TestADeadLetterIsFoundExplainedAndRedrivenOnce(t *testing.T) {
	w := newWorld(t)
	orders := w.names("orders")
	w.createTopic(orders.delay, 1)
	relay := w.startRelay("--retry-for", "1s")
	sent := w.kdelay(append([]string{"send", orders.delay, "--after", "1s", "--id", "order-42", "--key", "42", "-H", "trace=abc", "lost"},
		"--prefix", w.prefix, "--brokers", strings.Join(w.addrs, ","))...)
	if sent.status != 0 {
		t.Fatalf("send ended with %+v", sent)
	}

	var letters []listedRecord
	w.eventually(func() error {
		if letters = reportOf[listedRecord](w, "list", "--dead-letters", "--id", "order-42"); len(letters) != 1 {
			return fmt.Errorf("the dead letters are %+v", letters)
		}
		return nil
	})
	if details := w.expectStory("dead-lettered", letters[0].DeadLetter); !hasAll(details, "target-unavailable", orders.target) {
		t.Errorf("explain gives no cause: %s", details)
	}

	w.createTopic(orders.target, 1)
	w.awaitNoProblem(relay)
	type redriven struct{ Outcome string }
	for _, run := range []struct {
		args []string
		want []redriven
	}{
		{[]string{"redrive", "--dry-run"}, []redriven{{"would-send"}}},
		{[]string{"redrive", "--reason", "expired"}, nil},
		{[]string{"redrive", letters[0].DeadLetter}, []redriven{{"sent"}}},
		{[]string{"redrive"}, nil},
	} {
		if got := reportOf[redriven](w, run.args...); !slices.Equal(got, run.want) {
			t.Fatalf("%q reports %v, want %v", run.args, got, run.want)
		}
	}

	target := w.watch(orders.target)
	got := target.expect("lost")[0]
	if string(got.Key) != "42" || got.header("trace") != "abc" || got.header("delay-source-id") != "" || got.header("delay-error") != "" {
		t.Errorf("it arrived with key %q and headers %q", got.Key, got.Headers)
	}
	w.expectStory("dead-lettered redriven delivered", letters[0].DeadLetter)
	if letters = reportOf[listedRecord](w, "list", "--dead-letters"); len(letters) != 1 || !letters[0].Redriven {
		t.Errorf("the dead letters are now %+v", letters)
	}
	w.awaitSettled(orders)
	target.expect("lost")
}

func TestRacingRedrivesSendEachDeadLetterOnce(t *testing.T) {
	w := newWorld(t)
	const letters = 5000
	orders := w.route("orders", 2)
	w.createTopic(w.deadLetters, 1)
	var records []*kgo.Record
	for i := range letters {
		records = append(records, record(w.deadLetters, fmt.Sprint(i), dueIn(time.Hour), "delay-error=rejected", fmt.Sprintf("delay-source=%s/%d/%d", orders.delay, i%2, i)))
	}
	w.produce(records...)

	var runs sync.WaitGroup
	for i := range 4 {
		runs.Go(func() {
			time.Sleep(time.Duration(i) * 150 * time.Millisecond) // so that some start amid another's batches
			if got := w.kdelay(append([]string{"redrive"}, w.flags()...)...); got.status != 0 && !strings.Contains(got.stderr, "another redrive has started") {
				t.Errorf("a run ended with status %d: %s", got.status, got.stderr)
			}
		})
	}
	runs.Wait()
	reportOf[struct{}](w, "redrive") // the rest, if the last to start was not the last to take the id

	values := valuesOf(w.watch(orders.delay).exactly(letters))
	if slices.Sort(values); len(slices.Compact(values)) != letters {
		t.Error("some dead letter was sent twice, and another not at all")
	}
}
