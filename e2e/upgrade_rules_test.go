package e2e_test

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"example.com/kdelay/offsets"
)

// ruleBook sends records that the two versions of the header rules read differently,
// and knows what each version makes of them.
type ruleBook struct {
	w           *world
	rows, crons route
	ids         []string // all that were ever pending
	// The values that the target is to get: soon, and once all that is pending is made due.
	delivered, pending []string
	refused            []string
}

// newRuleBook gives its records two partitions, so that one of each pair can act across them.
func (w *world) newRuleBook() *ruleBook {
	b := &ruleBook{w: w, rows: w.route("rows", 2, stampedByBroker), crons: w.route("crons", 2, stampedByBroker)}
	for partition := range int32(2) { // these keep the commits before all else, so that each replay reads it
		b.schedule(partition, fmt.Sprint("first ", partition), true)
	}
	return b
}

func (b *ruleBook) send(partition int32, value string, headers ...string) {
	b.w.produceInTurn(inPartition(partition, outboxRow(b.rows.delay, value, headers...)))
}

func (b *ruleBook) schedule(partition int32, id string, stays bool, headers ...string) {
	b.send(partition, id, append(headers, "delay-id="+id, "deliver-after=30d")...)
	if b.ids = append(b.ids, id); stays {
		b.pending = append(b.pending, id)
	}
}

// write sends one of each kind, and expects the first release's reading or today's.
func (b *ruleBook) write(stage string, old bool) {
	note := func(value string, underOld, underNew *[]string) {
		if list := map[bool]*[]string{true: underOld, false: underNew}[old]; list != nil {
			*list = append(*list, value)
		}
	}
	for partition := range int32(2) {
		name := func(kind string) string { return fmt.Sprint(kind, ", ", stage, ", from ", partition) }

		b.schedule(0, name("before a null cancel"), false)
		b.send(partition, name("null cancel"), "delay-id="+name("before a null cancel"), "deliver-after=30d", "delay-cancel")
		note(name("null cancel"), nil, &b.pending)

		if old { // no move could name this id
			b.send(0, name("called false"), "delay-id=false", "deliver-after=30d")
		}
		b.send(partition, name("false with no id"), "deliver-after=0s", "delay-cancel=false")
		note(name("false with no id"), nil, &b.delivered)

		b.schedule(0, name("before a false cancel"), old)
		b.send(partition, name("false cancel"), "delay-id="+name("before a false cancel"), "deliver-after=30d", "delay-cancel=false")
		note(name("false cancel"), &b.refused, &b.pending)

		b.schedule(partition, name("null expiry"), !old, "delay-expires")
		note(name("null expiry"), &b.refused, nil)

		b.schedule(0, name("before a move"), old)
		b.send(partition, name("own header"), "deliver-after=0s", "delay-move="+name("before a move"))
		note(name("own header"), &b.delivered, nil)
		note(name("before a move"), nil, &b.delivered)
		if old {
			b.schedule(partition, name("pending with an own header"), true, "delay-move=first 0")
		}
	}
	line := "last day, " + stage
	b.schedule(1, line, false, "delay-repeat=0 0 L 2 *")
	note(line, &b.refused, nil)
	if !old {
		b.send(1, "", "delay-cancel="+line)
	}
	b.w.watch(b.rows.target).exactly(len(b.delivered))
}

// steppedCron returns a line whose next time differs by the version, and those times.
func steppedCron() (line string, next [2]time.Time) {
	now := time.Now().UTC()
	for ahead := time.Month(2); ; ahead++ {
		// In a month that starts on a Sunday or a Monday, the two fire a day apart.
		first := time.Date(now.Year(), now.Month()+ahead, 1, 0, 0, 0, 0, time.UTC)
		second, line := first.AddDate(0, 0, 1), fmt.Sprintf("0 0 * %d SAT-TUE/2", first.Month())
		switch first.Weekday() {
		case time.Sunday:
			return line, [2]time.Time{first, second}
		case time.Monday:
			return line, [2]time.Time{second, first}
		case time.Tuesday:
			return line, [2]time.Time{first, first.AddDate(0, 0, 4)}
		}
	}
}

// writeCron sends a series whose second time is yet to be worked out. The first release's goes to partition 0.
func (b *ruleBook) writeCron(partition int32) {
	line, _ := steppedCron()
	b.w.produce(inPartition(partition, record(b.crons.delay, "cron", fmt.Sprint("delay-id=", partition), "deliver-after=30d", "delay-repeat="+line)))
}

// awaitNewRules waits until the group reads what comes next by today's rules.
func (b *ruleBook) awaitNewRules() {
	for _, r := range []route{b.rows, b.crons} {
		b.w.awaitCheckpoints(r, func(_ int32, c offsets.Checkpoint) bool { return c.Epoch > 0 })
	}
}

// finish makes all that is pending due, and expects each record to have met its fate.
func (b *ruleBook) finish() {
	w := b.w
	w.Helper()
	target := w.watch(b.rows.target)
	target.exactly(len(b.delivered))
	w.hasten(b.rows, b.ids...)
	w.produce(record(b.rows.delay, "", "delay-id=false", "delay-move=true", "deliver-after=0s"))
	target.atLeast(len(b.delivered) + len(b.pending))
	w.expectOnly(b.rows, slices.Concat(b.delivered, b.pending)...)
	for _, a := range target.atLeast(0) {
		if own := strings.Contains(string(a.Value), "own header"); own != (a.header("delay-move") != "") {
			w.Errorf("%s arrived with the headers %q", a.Value, a.Headers)
		}
	}

	_, next := steppedCron()
	w.hasten(b.crons, "0", "1")
	w.awaitCheckpoints(b.crons, func(partition int32, c offsets.Checkpoint) bool { return c.NextDue == next[partition].UnixMilli() })
	w.watch(b.crons.target).exactly(2)
}
