package inspect_test

import (
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kadm"

	"example.com/kdelay/relay/inspect"
	"example.com/kdelay/relay/internal/cluster/clustertest"
	"example.com/kdelay/relay/redrive"
)

// story returns each step as event@location.
func story(c *clustertest.Cluster, place string) string {
	c.Helper()
	at, err := inspect.ParseLocation(place)
	c.Must(err)
	explanation, err := inspectorOf(c).Explain(c.Context(), at, nil)
	if err != nil {
		return err.Error()
	}
	var steps []string
	for _, step := range explanation.Steps {
		steps = append(steps, strings.TrimSuffix(string(step.Event)+"@"+strings.TrimPrefix(step.At.String(), "delay-orders/"), "@/0/0"))
	}
	return strings.Join(steps, " ")
}

func TestExplainTellsEachFate(t *testing.T) {
	c := withHistory(t)
	clustertest.Expect(t, "without proof", story(c, "delay-orders/0/1"), "written@0/1 settled")
	c.Produce(writtenAt(10, clustertest.NewRecord("orders", 1, "delivered", "delay-source=delay-orders/0/1")), clustertest.NewRecord("orders", 0, "direct"))
	for place, want := range map[string]string{
		"delay-orders/0/0": "written@0/0 pending@0/0",
		"delay-orders/0/1": "written@0/1 delivered@orders/1/0",
		"orders/1/0":       "written@0/1 delivered@orders/1/0",
		"delay-orders/0/2": "written@0/2 cancelled@0/4",
		"delay-orders/0/3": "written@0/3 replaced@1/0",
		"delay-orders/0/4": "cancel@0/4",
		"delay-orders/0/5": "written@0/5 pending@0/5",
		"delay-orders/0/7": "written@0/7 pending@0/7",
	} {
		clustertest.Expect(t, place, story(c, place), want)
	}
	for place, phrase := range map[string]string{
		"delay-orders/0/8": "next offset is 8",
		"delay-orders/1/2": "aborted",
		"delay-orders/1/3": "marker",
		"delay-orders/2/0": "no partition 2",
		"delay-none/0/0":   "no topic delay-none",
		"orders/0/0":       "no relay has handled it",
	} {
		if got := story(c, place); !strings.Contains(got, phrase) {
			t.Errorf("%s: got %q, want %q in it", place, got, phrase)
		}
	}
}

func TestExplainFollowsADeadLetterThroughARedrive(t *testing.T) {
	c := withHistory(t)
	c.Create(clustertest.DeadLetterTopic, 1)
	c.Produce(clustertest.DeadLetter("v", "delay-orders/0/1", "target-unavailable"))
	const died = "dead-lettered@" + clustertest.DeadLetterTopic + "/0/0"
	clustertest.Expect(t, "before", story(c, "delay-orders/0/1"), "written@0/1 "+died)

	c.Must(redrive.Run(t.Context(), c.Config, redrive.Options{}, func(redrive.Result) error { return nil }))
	clustertest.Expect(t, "from the source", story(c, "delay-orders/0/1"), "written@0/1 "+died+" redriven@0/8 pending@0/8")
	clustertest.Expect(t, "from the dead letter", story(c, clustertest.DeadLetterTopic+"/0/0"), died+" redriven@0/8 pending@0/8")

	var drop kadm.Offsets
	drop.AddOffset("delay-orders", 0, 5, -1)
	_, err := c.Admin.DeleteRecords(t.Context(), drop)
	c.Must(err)
	clustertest.Expect(t, "after retention", story(c, "delay-orders/0/1"), "written@0/1 "+died+" redriven@0/8 pending@0/8")
}

// lastOf returns where the record is that explain takes for an id.
func lastOf(c *clustertest.Cluster, topic, id string) string {
	c.Helper()
	explanation, err := inspectorOf(c).ExplainLast(c.Context(), inspect.Filter{Topics: []string{topic}, ID: []byte(id)}, nil)
	c.Must(err)
	return explanation.Steps[0].At.String()
}

func TestExplainTakesAnIDsLastRecordAndNoCancel(t *testing.T) {
	c := withHistory(t)
	for id, want := range map[string]string{"a": "delay-orders/0/2", "b": "delay-orders/1/0"} {
		clustertest.Expect(t, id, lastOf(c, "delay-orders", id), want)
	}
	_, err := inspectorOf(c).ExplainLast(t.Context(), inspect.Filter{Topics: []string{"delay-orders"}, ID: []byte("z")}, nil)
	clustertest.ExpectError(t, err, "no record")
}

func TestParseLocationRefusesNearMisses(t *testing.T) {
	for _, text := range []string{"", "t", "t/0", "t/0/", "/0/0", "t/-1/0", "t/0/-1", "t/0/1/2", "t/x/0", "t/2147483648/0"} {
		_, err := inspect.ParseLocation(text)
		clustertest.ExpectError(t, err, "TOPIC/PARTITION/OFFSET")
	}
}
