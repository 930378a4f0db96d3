package admin

import (
	"errors"
	"regexp"
	"testing"
	"testing/synctest"
	"time"

	"example.com/kdelay/relay"
	"example.com/kdelay/relay/inspect"
	"example.com/kdelay/relay/internal/cluster/clustertest"
	"example.com/kdelay/relay/internal/partition"
	"example.com/kdelay/relay/redrive"
)

func TestRedriveIsAdvisedOnlyWhereItWorks(t *testing.T) {
	c := clustertest.New(t)
	c.Create("delay-orders", 1)
	c.Create(clustertest.DeadLetterTopic, 1)
	advised := regexp.MustCompile("`kdelay redrive --reason ([a-z-]+)( --ignore-expiry)?`")
	for _, reason := range inspect.Reasons {
		timing := map[string]string{"no-time": "own=header", "bad-header": "deliver-after=soon"}[reason]
		if timing == "" {
			timing = "deliver-after=1s"
		}
		c.Produce(clustertest.NewRecord(clustertest.DeadLetterTopic, 0, "v", timing, "delay-source=delay-orders/0/0", "delay-error="+reason))

		cure := deadLetterCures[partition.Reason(reason)]
		options, want := redrive.Options{Filter: inspect.Filter{Reasons: []string{reason}}, DryRun: true, IgnoreExpiry: true}, redrive.Skipped
		if command := advised.FindStringSubmatch(cure); command != nil {
			options.Filter.Reasons, options.IgnoreExpiry, want = command[1:2], command[2] != "", redrive.WouldSend
		} else {
			mustLack(t, cure, "redrive")
		}
		var got []redrive.Result
		c.Must(redrive.Run(t.Context(), c.Config, options, func(r redrive.Result) error {
			got = append(got, r)
			return nil
		}))
		if cure == "" || len(got) != 1 || got[0].Reason != reason || got[0].Outcome != want {
			t.Errorf("for %s the page says %q, but redrive gives %+v", reason, cure, got)
		}
	}
}

func TestPageSaysNoMoreOfDeadLettersThanIsKnown(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		page := func(status relay.Status, logs ...inspect.DeadLetterLog) string {
			return pageText(t, withOverview(status, inspect.Overview{DeadLetters: logs}, nil), "/")
		}
		shop := inspect.DeadLetterLog{Topic: "shop.dead", Offsets: 1200, LastWritten: time.Now().Add(-3 * time.Hour)}
		mail := inspect.DeadLetterLog{Topic: "mail.dead", Offsets: 4}
		empty := inspect.DeadLetterLog{Topic: "empty.dead"}

		restarted := page(relay.Status{}, empty, mail, shop)
		mustHave(t, restarted, "Dead letters ≤ 1,204 in Kafka", "mail.dead ≤ 4 shop.dead last written 3 h ago ≤ 1,200", "kdelay list --dead-letters")
		mustLack(t, restarted, "empty.dead", "redrive")

		mustHave(t, page(busyStatus(), shop), "corrected record. 9 expired", "kdelay redrive --reason expired --ignore-expiry 4")

		takenByRetention := page(busyStatus(), empty)
		mustHave(t, takenByRetention, "Dead letters 0 in Kafka", "Still in Kafka None.")
		mustLack(t, takenByRetention, "redrive")

		mail.Err = errors.New("no leader")
		mustHave(t, page(relay.Status{}, mail, shop), "Dead letters ? in Kafka", "mail.dead no leader ?")
	})
}
