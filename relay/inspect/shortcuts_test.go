package inspect_test

import (
	"cmp"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"example.com/kdelay/relay/inspect"
	"example.com/kdelay/relay/internal/cluster/clustertest"
)

// scheduled is a pending record, as a test knows it.
type scheduled struct {
	*kgo.Record
	dueMinute int
}

func asListed(a, b scheduled) int {
	return cmp.Or(cmp.Compare(a.Partition, b.Partition), cmp.Compare(a.Offset, b.Offset))
}

func valuesOf(all []scheduled) string {
	var records []*kgo.Record
	for _, s := range all {
		records = append(records, s.Record)
	}
	return clustertest.ValuesOf(records)
}

const contestedIDs = 8

// withRandomHistory writes long runs of ids that occur once. Between those, a few ids are set,
// cancelled and, with moves, moved in any partition. It returns what is pending, by id.
func withRandomHistory(c *clustertest.Cluster, random *rand.Rand, moves bool) map[string]scheduled {
	c.Create("orders", 1)
	c.Create("delay-orders", 3, "message.timestamp.type=LogAppendTime")
	pending := map[string]scheduled{}
	set := func(id, value string, dueMinute int) *kgo.Record {
		pending[id] = scheduled{clustertest.NewRecord("delay-orders", random.Int32N(3), value, dueAt(dueMinute), "delay-id="+id), dueMinute}
		return pending[id].Record
	}
	for step := range 40 {
		id, dueMinute := fmt.Sprint(random.IntN(contestedIDs)), 100+random.IntN(20)
		switch old, isPending := pending[id]; {
		case step%10 == 0:
			var run []*kgo.Record
			for i := range 4000 {
				run = append(run, set(fmt.Sprint(step, "/", i), fmt.Sprint(step, "/", i), 110+random.IntN(2000)))
			}
			c.Produce(run...)
		case random.IntN(4) == 0:
			c.Produce(clustertest.NewRecord("delay-orders", random.Int32N(3), "", "delay-cancel="+id))
			delete(pending, id)
		case moves && random.IntN(3) == 0:
			if c.Produce(clustertest.NewRecord("delay-orders", random.Int32N(3), "", "delay-move="+id, dueAt(dueMinute))); isPending {
				pending[id] = scheduled{old.Record, dueMinute}
			}
		default:
			c.Produce(set(id, fmt.Sprint("step", step), dueMinute))
		}
		time.Sleep(2 * time.Millisecond) // partitions rank by the broker's timestamps
	}
	return pending
}

func TestEveryWayOfListingAgreesWithWhatWasWritten(t *testing.T) {
	for seed := range uint64(4) {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			c := clustertest.New(t)
			pending := withRandomHistory(c, rand.New(rand.NewPCG(seed, 0)), seed%2 == 1)
			all := slices.SortedFunc(maps.Values(pending), asListed)
			if got := list(c, inspect.Filter{}); got != valuesOf(all) {
				t.Errorf("the list has %d records, which are not the %d that are pending", len(strings.Fields(got)), len(all))
			}
			for n := range contestedIDs {
				id, want := fmt.Sprint(n), ""
				if s, ok := pending[id]; ok {
					want = string(s.Value)
				}
				clustertest.Expect(t, "id "+id, list(c, inspect.Filter{ID: []byte(id)}), want)
			}

			slices.SortStableFunc(all, func(a, b scheduled) int { return cmp.Compare(a.dueMinute, b.dueMinute) })
			for _, limit := range []int{0, 1, 30} {
				first, matched, err := inspectorOf(c).Soonest(t.Context(), inspect.Filter{}, limit, nil)
				c.Must(err)
				var got []scheduled
				for _, r := range first {
					got = append(got, scheduled{Record: r.Record})
				}
				clustertest.Expect(t, fmt.Sprint("the soonest ", limit), valuesOf(got), valuesOf(all[:limit]))
				clustertest.Expect(t, "matched", matched, int64(len(all)))
			}
		})
	}
}

func TestAnIDWithMoreRecordsThanFitInMemoryIsStillListed(t *testing.T) {
	c := clustertest.New(t)
	c.Create("orders", 1)
	c.Create("delay-orders", 1)
	for i := range 70 {
		c.Produce(clustertest.NewRecord("delay-orders", 0, fmt.Sprint(i), dueAt(100), "delay-id=a", "padding="+strings.Repeat("x", 500_000)))
	}
	var got []*kgo.Record
	c.Must(inspectorOf(c).List(t.Context(), inspect.Filter{ID: []byte("a")}, nil, func(r *inspect.ParsedRecord) error {
		got = append(got, r.Record)
		return nil
	}))
	clustertest.Expect(t, "records", clustertest.ValuesOf(got), "69")
}
