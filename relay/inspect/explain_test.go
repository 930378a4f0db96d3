package inspect

import (
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kadm"
)

// story returns each step as event@location.
func (c *cluster) story(place string) string {
	c.Helper()
	at, err := ParseLocation(place)
	c.must(err)
	explanation, err := c.Explain(c.Context(), at, nil)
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
	expect(t, "without proof", c.story("delay-orders/0/1"), "written@0/1 settled")
	c.produce(writtenAt(10, newRecord("orders", 1, "delivered", "delay-source=delay-orders/0/1")), newRecord("orders", 0, "direct"))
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
		expect(t, place, c.story(place), want)
	}
	for place, phrase := range map[string]string{
		"delay-orders/0/8": "next offset is 8",
		"delay-orders/1/2": "aborted",
		"delay-orders/1/3": "marker",
		"delay-orders/2/0": "no partition 2",
		"delay-none/0/0":   "no topic delay-none",
		"orders/0/0":       "no relay has handled it",
	} {
		if got := c.story(place); !strings.Contains(got, phrase) {
			t.Errorf("%s: got %q, want %q in it", place, got, phrase)
		}
	}
}

func TestExplainFollowsADeadLetterThroughARedrive(t *testing.T) {
	c := withHistory(t)
	c.create(deadLetterTopic, 1)
	c.produce(deadLetter("v", "delay-orders/0/1", reasonUnavailable))
	const died = "dead-lettered@" + deadLetterTopic + "/0/0"
	expect(t, "before", c.story("delay-orders/0/1"), "written@0/1 "+died)

	c.redrive(RedriveOptions{})
	expect(t, "from the source", c.story("delay-orders/0/1"), "written@0/1 "+died+" redriven@0/8 pending@0/8")
	expect(t, "from the dead letter", c.story(deadLetterTopic+"/0/0"), died+" redriven@0/8 pending@0/8")

	var drop kadm.Offsets
	drop.AddOffset("delay-orders", 0, 5, -1)
	_, err := c.admin.DeleteRecords(t.Context(), drop)
	c.must(err)
	expect(t, "after retention", c.story("delay-orders/0/1"), "written@0/1 "+died+" redriven@0/8 pending@0/8")
}

func TestFindTakesTheLastRecordAndNoCancel(t *testing.T) {
	c := withHistory(t)
	for id, want := range map[string]string{"a": "delay-orders/0/2", "b": "delay-orders/1/0"} {
		at, err := c.Find(t.Context(), Filter{Topics: []string{"delay-orders"}, ID: []byte(id)}, nil)
		c.must(err)
		expect(t, id, at.String(), want)
	}
	_, err := c.Find(t.Context(), Filter{Topics: []string{"delay-orders"}, ID: []byte("z")}, nil)
	expectError(t, err, "no record")
}

func TestParseLocationRefusesNearMisses(t *testing.T) {
	for _, text := range []string{"", "t", "t/0", "t/0/", "/0/0", "t/-1/0", "t/0/-1", "t/0/1/2", "t/x/0", "t/2147483648/0"} {
		_, err := ParseLocation(text)
		expectError(t, err, "TOPIC/PARTITION/OFFSET")
	}
}
