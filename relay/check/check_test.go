package check

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"example.com/kdelay/relay/internal/cluster/clustertest"
	"example.com/kdelay/relay/internal/kafka"
)

const stamped = "message.timestamp.type=LogAppendTime"

// healthy is a cluster in which a check finds nothing to mend.
func healthy(t *testing.T) *clustertest.Cluster {
	c := clustertest.New(t)
	c.Create("orders", 1)
	c.Create("delay-orders", 1, stamped)
	return c
}

func run(c *clustertest.Cluster) []Finding {
	c.Helper()
	findings, err := Run(c.Context(), c.Config, "")
	c.Must(err)
	return findings
}

// concerns returns the warnings and failures, one a line.
func concerns(findings []Finding) string {
	var lines []string
	for _, f := range findings {
		if f.Level == Warn || f.Level == Fail {
			lines = append(lines, fmt.Sprintf("%s %s: %s | %s", f.Level, f.Subject, f.Detail, f.Fix))
		}
	}
	return strings.Join(lines, "\n")
}

func TestCheckFindsEachFaultAndNoOther(t *testing.T) {
	for name, test := range map[string]struct {
		arrange func(*clustertest.Cluster)
		want    []string // phrases of the one concern
	}{
		"none": {func(*clustertest.Cluster) {}, nil},
		"compaction": {
			func(c *clustertest.Cluster) {
				c.Create("a", 1)
				c.Create("delay-a", 1, "cleanup.policy=compact,delete")
			},
			[]string{"fail delay-a", "--alter --topic delay-a --add-config cleanup.policy=delete"},
		},
		"short retention": {
			func(c *clustertest.Cluster) { c.Create("a", 1); c.Create("delay-a", 1, "retention.ms=3600000") },
			[]string{"warn delay-a", "outage of over 30m"},
		},
		"retention by size": {
			func(c *clustertest.Cluster) { c.Create("a", 1); c.Create("delay-a", 1, "retention.bytes=1000000") },
			[]string{"warn delay-a", "retention.bytes=-1"},
		},
		"one replica": {
			func(c *clustertest.Cluster) {
				c.Create("delay-a", 1)
				_, err := c.Admin.CreateTopic(c.Context(), 1, 1, nil, "a")
				c.Must(err)
			},
			[]string{"warn a", "single replica"},
		},
		"missing target": {
			func(c *clustertest.Cluster) {
				c.Create("delay-a", 1)
				c.Produce(clustertest.NewRecord("delay-a", 0, "v", "deliver-after=1s"))
			},
			[]string{"warn a", "--create --topic a"},
		},
		"missing allowed target": {
			func(c *clustertest.Cluster) { c.Config.AllowTargets = []string{"audit", "order*"} },
			[]string{"warn audit", "does not exist"},
		},
		"impossible target": {
			func(c *clustertest.Cluster) { c.Create("delay-.", 1) },
			[]string{"fail delay-.", "not a topic name"},
		},
		"a topic that merely has the prefix": {
			func(c *clustertest.Cluster) {
				c.Create("delay-stats", 1, "cleanup.policy=compact")
				c.Produce(&kgo.Record{Topic: "delay-stats", Key: []byte("k")})
			},
			nil,
		},
		"newer checkpoint": {
			func(c *clustertest.Cluster) { c.Commit("delay-orders", 0, 0, "kdelay:99:future") },
			[]string{"fail delay-orders", "newer format"},
		},
		"dead letters that expire": {
			func(c *clustertest.Cluster) { c.Create(clustertest.DeadLetterTopic, 1, "max.message.bytes=33554432") },
			[]string{"warn " + clustertest.DeadLetterTopic, "retention.ms=-1"},
		},
		"small dead letters": {
			func(c *clustertest.Cluster) { c.Create(clustertest.DeadLetterTopic, 1, "retention.ms=-1") },
			[]string{"warn " + clustertest.DeadLetterTopic, "max.message.bytes=33554432"},
		},
		"compacted dead letters": {
			func(c *clustertest.Cluster) {
				c.Create(clustertest.DeadLetterTopic, 1, "cleanup.policy=compact", "max.message.bytes=33554432")
			},
			[]string{"fail " + clustertest.DeadLetterTopic, "cleanup.policy=delete"},
		},
	} {
		t.Run(name, func(t *testing.T) {
			c := healthy(t)
			test.arrange(c)
			got := concerns(run(c))
			missing := slices.ContainsFunc(test.want, func(phrase string) bool { return !strings.Contains(got, phrase) })
			if missing || strings.Contains(got, "\n") || test.want == nil && got != "" {
				t.Errorf("want one concern with %q, got:\n%s", test.want, got)
			}
		})
	}
}

func TestCheckChangesNothing(t *testing.T) {
	c := clustertest.New(t)
	c.Create("delay-orders", 1)
	run(c)

	topics, err := c.Admin.ListTopics(t.Context())
	c.Must(err)
	clustertest.Expect(t, "topics", strings.Join(topics.Names(), " "), "delay-orders")
	found := kafka.DescribeConfigs(t.Context(), c.Client, "delay-orders")["delay-orders"]
	c.Must(found.Err)
	clustertest.Expect(t, "LogAppendTime", found.LogAppendTime, false)
	groups, err := c.Admin.ListGroups(t.Context())
	c.Must(err)
	clustertest.Expect(t, "groups", len(groups), 0)
	transactions, err := c.Admin.ListTransactions(t.Context(), nil, nil)
	c.Must(err)
	clustertest.Expect(t, "transactional ids", len(transactions), 0)
}

func TestCheckReportsNoBroker(t *testing.T) {
	c := clustertest.New(t)
	c.Stop()
	findings := run(c)
	if len(findings) != 1 || !strings.Contains(concerns(findings), "cannot reach Kafka") {
		t.Errorf("got %+v", findings)
	}
}

func TestClockVerdict(t *testing.T) {
	asked := time.UnixMilli(1_800_000_000_000)
	seen := asked.Add(time.Second)
	for _, test := range []struct {
		stamped time.Duration // after asking
		fresh   bool
		level   Level
		phrase  string
	}{
		{-time.Hour, false, Note, "while records arrive"},
		{time.Minute, false, Fail, "59s behind"},
		{500 * time.Millisecond, true, Pass, "agrees"},
		{-time.Minute, true, Fail, "1m0s ahead"},
		{time.Minute, true, Fail, "59s behind"},
	} {
		var s skew
		s.add(asked.Add(test.stamped), asked, seen, test.fresh)
		if level, detail := s.verdict(); level != test.level || !strings.Contains(detail, test.phrase) {
			t.Errorf("%+v: got %s, %q", test, level, detail)
		}
	}
}

func TestShellLineKeepsWordsWhole(t *testing.T) {
	clustertest.Expect(t, "line", shellLine("acl", "User:CN=a b", "it's", "$(x)", ""), `acl 'User:CN=a b' 'it'\''s' '$(x)' ''`)
}
