package e2e_test

import (
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
)

// outboxRow is like record, but a header with no equals sign has a null value.
func outboxRow(topic, value string, headers ...string) *kgo.Record {
	r := record(topic, value, headers...)
	for i, header := range headers {
		if !strings.Contains(header, "=") {
			r.Headers[i].Value = nil
		}
	}
	return r
}

func TestANullOrFalseHeaderCountsAsAbsent(t *testing.T) {
	w := newWorld(t)
	orders := w.route("orders", 2, stampedByBroker)
	relay := w.startRelay()
	row := func(headers string) *kgo.Record { return outboxRow(orders.delay, headers, strings.Fields(headers)...) }
	// These would be lost to a flag that was taken for a cancel.
	bystanders := []string{"delay-id=kept", "delay-id=false", "delay-id=true"}
	for _, id := range bystanders {
		w.produceInTurn(inPartition(1, record(orders.delay, id, id, "deliver-after=30d")))
	}
	w.produceInTurn(row("delay-id=cancelled deliver-after=30d"))

	delivered := []string{
		"deliver-after=2s delay-id=a delay-cancel",
		"deliver-after=2s delay-id=b delay-cancel=false",
		"deliver-after=2s delay-cancel=false",
		"deliver-after=2s delay-id delay-expires",
		"deliver-after=2s deliver-at",
		"deliver-after=2s deliver-at delay-level delay-target delay-id delay-cancel delay-move delay-expires delay-repeat",
	}
	refused := map[string][2]string{
		"delay-id=kept delay-cancel": {"no-time", "deliver-after"},
		"delay-cancel=true":          {"bad-header", "delay-id"},
	}
	for _, headers := range delivered {
		w.produce(row(headers))
	}
	for headers := range refused {
		w.produce(row(headers))
	}
	w.produce(row("delay-id=cancelled delay-cancel="))

	for _, a := range w.watch(orders.target).expect(delivered...) {
		w.expectDueAfter(a, 2*time.Second)
	}
	for _, letter := range w.watch(w.deadLetters).exactly(len(refused)) {
		w.expectReason(letter, refused[string(letter.Value)][0], refused[string(letter.Value)][1])
	}
	w.awaitPending(relay, orders, len(bystanders))
	w.hasten(orders, "cancelled")
	for _, id := range bystanders {
		w.produce(record(orders.delay, "", id, "delay-move=true", "deliver-after=0s"))
	}
	w.expectOnly(orders, slices.Concat(delivered, bystanders)...)
}

func TestRecipeOutboxTable(t *testing.T) {
	w := newWorld(t)
	var table [][]string
	for line := range strings.Lines(docSection(t, "recipes.md", "Outbox table")) {
		if strings.HasPrefix(line, "| ") && !strings.HasPrefix(line, "| ---") {
			table = append(table, regexp.MustCompile("[^|` ]+").FindAllString(line, 4))
		}
	}
	if len(table) != 1+4 {
		t.Fatalf("the recipe's table has become %q", table)
	}
	scheduled, moved, cancelled := w.route("scheduled", 1, stampedByBroker), w.route("moved", 1, stampedByBroker), w.route("cancelled", 1, stampedByBroker)
	eight := time.Now().Add(5 * time.Second).Truncate(time.Millisecond)
	nine := eight.Add(time.Second)
	times := strings.NewReplacer("2027-01-15T08:00:00Z", timeHeader(eight), "2027-01-15T09:00:00Z", timeHeader(nine))
	// Each topic gets the table's first rows.
	var rows []*kgo.Record
	for r, count := range map[route]int{scheduled: 2, moved: 3, cancelled: 4} {
		for i, cells := range table[1 : 1+count] {
			headers := slices.Clone(table[0])
			for column, cell := range cells {
				if cell != "null" {
					headers[column] += "=" + times.Replace(cell)
				}
			}
			rows = append(rows, outboxRow(r.delay, []string{"plain", "with an id", "move", "cancel"}[i], headers...))
		}
	}
	w.produce(rows...)
	w.needsTimeLeft(eight)
	w.startRelay()

	for r, dues := range map[route][]time.Time{scheduled: {eight, eight}, moved: {eight, nine}, cancelled: {eight}} {
		w.awaitSettled(r)
		for i, a := range w.watch(r.target).expect([]string{"plain", "with an id"}[:len(dues)]...) {
			w.expectDueAt(a, dues[i])
		}
	}
	w.watch(w.deadLetters).expect()
}
