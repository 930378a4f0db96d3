package redrive

import (
	"strings"
	"testing"
	"time"

	"example.com/kdelay/relay/inspect"
	"example.com/kdelay/relay/internal/cluster"
	"example.com/kdelay/relay/internal/cluster/clustertest"
	"example.com/kdelay/relay/internal/deadletter"
)

func TestRevive(t *testing.T) {
	const (
		past           = "deliver-at=2027-01-15T07:00:00.000Z"
		deadLetteredAt = "deliver-at=2027-01-15T08:00:00.000Z"
		future         = "deliver-at=2027-01-15T09:00:00.000Z"
	)
	keepID, ignoreExpiry := Options{KeepID: true}, Options{IgnoreExpiry: true}
	for _, test := range []struct {
		name, reason, headers string
		options               Options
		want, refusal         string
	}{
		{name: "keeps the time and the producer's headers", reason: "target-unavailable", headers: "a=1|" + past + "|a=2", want: "a=1|a=2|" + past},
		{name: "does not serve a delay twice", reason: "target-unavailable", headers: "Deliver_After=30d", want: deadLetteredAt},
		{name: "nor a default delay", reason: "target-unavailable", want: deadLetteredAt},
		{name: "is not early after an early rejection", reason: "rejected", headers: "deliver-after=1h", want: future},
		{name: "nor is a cron line", reason: "rejected", headers: "delay-id=x|delay-repeat=0 9 * * *", want: future},
		{name: "invents no time", reason: "no-time", headers: "a=1", want: "a=1"},
		{name: "keeps the target", reason: "target-denied", headers: past + "|delay-target=t", want: past + "|delay-target=t"},
		{name: "drops the id and the trip", reason: "target-denied", headers: past + "|DelayID=x|delay-due=y|kdelay-copy=z", want: past},
		{name: "keeps the id if asked", reason: "target-denied", headers: past + "|delay-id=x", options: keepID, want: past + "|delay-id=x"},
		{name: "even one in quotes", reason: "target-denied", headers: past + `|delay-id=""x""`, options: keepID, want: past + `|delay-id=""x""`},
		{name: "sends one occurrence of a series", reason: "target-unavailable", headers: past + "|delay-id=x|delay-repeat=1h", want: deadLetteredAt},
		{name: "or restarts it", reason: "target-unavailable", headers: "delay-id=x|delay-repeat=0 9 * * *", options: keepID, want: deadLetteredAt + "|delay-id=x|delay-repeat=0 9 * * *"},
		{name: "keeps an expiry", reason: "target-unavailable", headers: past + "|delay-expires=2027-02-01T00:00:00.000Z", want: past + "|delay-expires=2027-02-01T00:00:00.000Z"},
		{name: "leaves an expired record", reason: "expired", headers: past + "|delay-expires=1m", refusal: "--ignore-expiry"},
		{name: "unless asked", reason: "expired", headers: past + "|delay-expires=1m", options: ignoreExpiry, want: past},
		{name: "leaves a bad header", reason: "bad-header", headers: "deliver-after=30", refusal: "dead-lettered again"},
		{name: "makes no cancel out of a contradiction", reason: "bad-header", headers: "delay-id=x|delay-cancel=y", refusal: "dead-lettered again"},
		{name: "sends no move", reason: "bad-header", headers: "delay-move=y|deliver-after=1h|kdelay-copy=z", refusal: "kdelay move"},
		{name: "sends no cancel", reason: "bad-header", headers: "delay-cancel=y|kdelay-copy=z", refusal: "kdelay cancel"},
	} {
		t.Run(test.name, func(t *testing.T) {
			headers := strings.FieldsFunc(test.headers+"|delay-source=delay-orders/3/7|delay-error="+test.reason, func(r rune) bool { return r == '|' })
			letter := clustertest.NewRecord(clustertest.DeadLetterTopic, 0, "v", headers...)
			letter.Timestamp = time.Date(2027, 1, 15, 8, 0, 0, 0, time.UTC)
			record, err := revive(deadletter.Parse(letter, [16]byte{}), test.options)
			if test.refusal != "" {
				clustertest.ExpectError(t, err, test.refusal)
				return
			} else if err != nil {
				t.Fatal(err)
			}
			var got []string
			for _, h := range record.Headers {
				got = append(got, h.Key+"="+string(h.Value))
			}
			clustertest.Expect(t, "headers", strings.Join(got, "|"), test.want)
			clustertest.Expect(t, "destination", cluster.Locate(record), inspect.Location{Topic: "delay-orders", Partition: 3})
		})
	}
}
