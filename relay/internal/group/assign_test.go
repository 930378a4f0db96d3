package group

import (
	"flag"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"testing"

	"example.com/kdelay/relay/internal/catalog"
)

var seeds = flag.Uint64("seeds", 200, "how many random histories of a group to play")

func TestAGroupSettlesInBalance(t *testing.T) {
	for _, c := range []struct {
		relays     string
		standbys   int
		partitions []int32
		want       string
	}{
		{"a", 1, []int32{4}, "4+0"},
		{"ab", 0, []int32{4}, "2+0 2+0"},
		{"ab", 1, []int32{4}, "2+2 2+2"},
		{"ab", 5, []int32{4}, "2+2 2+2"},
		{"abc", 1, []int32{6}, "2+2 2+2 2+2"},
		{"abc", 2, []int32{6}, "2+4 2+4 2+4"},
		{"abc", 1, []int32{1, 1, 1}, "1+1 1+1 1+1"},
		{"abcd", 1, []int32{4, 8}, "3+3 3+3 3+3 3+3"},
		{"ab", 1, nil, "0+0 0+0"},
	} {
		t.Run(fmt.Sprint(c.relays, c.standbys, c.partitions), func(t *testing.T) {
			together, inTurn := newTestGroup(t, c.standbys, c.partitions...), newTestGroup(t, c.standbys, c.partitions...)
			together.add(c.relays, oldSettings)
			together.settle()
			together.expect(c.want)
			for _, id := range c.relays {
				inTurn.add(string(id), oldSettings)
				inTurn.settle()
			}
			inTurn.expect(c.want)
		})
	}
}

func TestEachTopicIsSpreadToo(t *testing.T) {
	g := newTestGroup(t, 1, 6, 6, 6)
	for _, id := range "abc" {
		g.add(string(id), oldSettings)
		g.settle()
		for _, r := range g.relays {
			owned := catalog.ByTopic(r.assignment.Active)
			for topic := range g.topics {
				if len(owned[topic]) != 6/len(g.relays) {
					g.failf("%s owns %v of %s", r.id, owned[topic], topic)
				}
			}
		}
	}
}

func TestATopicThatCatchesUpFirstDoesNotBecomeAMembersWholeShare(t *testing.T) {
	g := newTestGroup(t, 1, 4, 4)
	g.add("a", oldSettings)
	g.settle()
	b := g.add("b", oldSettings)
	g.rebalance()
	for _, tp := range g.partitions() {
		b.copies[tp] = map[string]Progress{"t": Partial, "u": CaughtUp}[tp.Topic]
	}
	g.rebalance()
	g.rebalance()
	g.settle()
	if owned := catalog.ByTopic(b.assignment.Active); len(owned["t"]) != 2 || len(owned["u"]) != 2 {
		g.failf("b owns %v", owned)
	}
}

func TestMembersThatEachHaveAWholeTopicSwapHalves(t *testing.T) {
	g := newTestGroup(t, 1, 4, 4)
	g.add("ab", oldSettings)
	for i, topic := range []string{"t", "u"} {
		g.relays[i].copies = map[catalog.TopicPartition]Progress{}
		for number := range int32(4) {
			g.relays[i].copies[catalog.TopicPartition{Topic: topic, Partition: number}] = CaughtUp
		}
	}
	g.settle()
	if owned := catalog.ByTopic(g.relays[0].assignment.Active); len(owned["t"]) != 2 || len(owned["u"]) != 2 {
		g.failf("a owns %v", owned)
	}
}

func TestWithoutStandbysAPartitionStillWarmsUpBeforeItMoves(t *testing.T) {
	g := newTestGroup(t, 0, 4)
	g.add("a", oldSettings)
	g.settle()
	b := g.add("b", oldSettings)
	for range 3 {
		g.rebalance()
		g.expect("4+0 0+2")
	}
	b.catchUp()
	g.rebalance()
	g.expect("2+0 0+2")
	g.rebalance()
	g.expect("2+0 2+0")
}

func TestAMemberThatReturnsGetsBackWhatItHolds(t *testing.T) {
	for standbys := range 3 {
		for _, ids := range []string{"ab", "abc", "abcd", "abcde"} {
			for _, partitions := range [][]int32{{6}, {7}, {12}, {60}, {4, 4}, {1, 3, 8}} {
				t.Run(fmt.Sprint(ids, standbys, partitions), func(t *testing.T) {
					g := newTestGroup(t, standbys, partitions...)
					g.add(ids, oldSettings)
					g.settle()
					for _, r := range slices.Clone(g.relays) {
						g.remove(r)
						g.settle()
						g.restart(r, oldSettings)
						g.settle()
						// Among many partitions, an even share of standbys may take a new one.
						if r.coldReads > len(g.partitions())/50 {
							g.failf("%s read %d partitions that it did not hold", r.id, r.coldReads)
						}
						g.expectBalance()
					}
				})
			}
		}
	}
}

func TestAnOwnerThatLostItsCopyMakesWayForItsStandby(t *testing.T) {
	g := newTestGroup(t, 1, 4)
	b := g.add("ab", oldSettings)
	g.settle()
	clear(b.copies)
	g.rebalance()
	g.rebalance()
	g.expect("4+0 0+4")
	g.settle()
	g.expect("2+2 2+2")
}

func TestAMemberShortOfDiskDropsStandbysAndKeepsItsPartitions(t *testing.T) {
	g := newTestGroup(t, 1, 6)
	c := g.add("abc", oldSettings)
	g.settle()
	owned := c.assignment.Active

	c.MaxStandbys = new(0)
	g.settle()
	g.expect("2+3 2+3 2+0")
	if !slices.Equal(c.assignment.Active, owned) {
		g.failf("c no longer owns %v", owned)
	}

	c.MaxStandbys = nil
	g.settle()
	g.expect("2+2 2+2 2+2")
}

func TestOthersShareWhatANewMemberHasNoRoomToWarmUp(t *testing.T) {
	g := newTestGroup(t, 1, 6)
	g.add("a", oldSettings)
	g.settle()
	c := g.add("bc", oldSettings)
	c.MaxStandbys = new(0)
	g.settle()
	g.expect("3+3 3+3 0+0")

	c.MaxStandbys = new(1)
	g.settle()
	g.expectBalance()
}

func TestAFailingMemberOwnsPartitionsOnlyIfNoOtherCan(t *testing.T) {
	g := newTestGroup(t, 1, 4)
	a, b := g.add("a", oldSettings), g.add("b", oldSettings)
	g.settle()

	b.Failing = true
	g.settle()
	g.expect("4+0 0+4")

	a.Failing = true
	g.settle()
	g.expect("2+2 2+2")

	// Other settings are no way out.
	laptop := g.add("c", newSettings)
	g.settle()
	if len(laptop.assignment.Active) > 0 {
		g.failf("a member with other settings took over")
	}
}

func TestSubscriptionsThatAreOutOfTheOrdinary(t *testing.T) {
	report, topic := &Report{Settings: oldSettings}, []string{"t"}
	of := func(numbers ...int32) []catalog.TopicPartition { return flatten(map[string][]int32{"t": numbers}) }
	for name, c := range map[string]struct {
		a, b         Subscription
		wantA, wantB []catalog.TopicPartition
	}{
		"no report, and nothing owned": {Subscription{Topics: topic}, Subscription{Topics: topic, Report: report}, nil, of(0, 1)},
		"no report, and a partition":   {Subscription{Topics: topic, Owned: of(1)}, Subscription{Topics: topic, Report: report}, of(1), of(0)},
		"no metadata at all":           {Subscription{}, Subscription{Topics: topic, Report: report}, nil, of(0, 1)},
		"no report from anyone":        {Subscription{Topics: topic}, Subscription{Topics: topic}, of(0), of(1)},
		"a topic that one has not seen": {
			Subscription{Report: report}, Subscription{Topics: topic, Report: report}, nil, of(0, 1),
		},
		"a claim from an earlier generation": {
			Subscription{Topics: topic, Owned: of(0, 1), Generation: 3, Report: report},
			Subscription{Topics: topic, Owned: of(0), Generation: 4, Report: report}, of(1), of(0),
		},
		"a claim to what does not exist": {
			Subscription{Topics: []string{"t", "deleted"}, Owned: of(1, 7), Report: report}, Subscription{Topics: topic, Report: report}, of(1), of(0),
		},
		"numbers out of range": {
			Subscription{Topics: topic, Report: &Report{Settings: oldSettings, Standbys: -1, MaxStandbys: new(-1), Copies: map[string]map[int32]Progress{"t": {1: 200, -1: 1}}}},
			Subscription{Topics: topic, Report: &Report{Settings: oldSettings, Standbys: 1 << 30}}, of(1), of(0),
		},
	} {
		c.a.ID, c.b.ID = "a", "b"
		got := Assign([]Subscription{c.a, c.b}, map[string]int32{"t": 2})
		if !slices.Equal(got["a"].Active, c.wantA) || !slices.Equal(got["b"].Active, c.wantB) {
			t.Errorf("%s: they own %v and %v, want %v and %v", name, got["a"].Active, got["b"].Active, c.wantA, c.wantB)
		}
	}
}

// Events strike between any two rounds, while members are part of the way through
// catching up. Every so often the group is left alone, and must settle.
func TestRandomHistoriesSettleInBalance(t *testing.T) {
	for seed := range *seeds {
		t.Run(fmt.Sprint(seed), func(t *testing.T) {
			random := rand.New(rand.NewPCG(seed, 0))
			g := newTestGroup(t, random.IntN(3), []int32{1 + random.Int32N(12), 1 + random.Int32N(6), 1}[:1+random.IntN(3)]...)
			g.add("a", oldSettings)
			var gone []*testRelay
			for step := range 20 {
				r, settings := g.relays[random.IntN(len(g.relays))], oldSettings
				if seed%3 == 0 && random.IntN(2) == 0 {
					settings = newSettings
				}
				switch event := random.IntN(9); {
				case event < 2 && len(g.relays) < 6:
					g.add(string(rune('b'+step)), settings)
				case event == 2 && len(g.relays) > 1:
					g.remove(r)
					gone = append(gone, r)
				case event == 3 && len(gone) > 0:
					g.restart(gone[0], settings)
					gone = gone[1:]
				case event == 4:
					clear(r.copies)
				case event == 5:
					r.Failing = !r.Failing && random.IntN(2) == 0
				case event == 6 && seed%2 == 0:
					r.MaxStandbys = []*int{nil, nil, new(0), new(1), new(3)}[random.IntN(5)]
				case event == 7:
					g.topics["t"]++
				}
				g.rebalance()
				for _, r := range g.relays {
					for _, tp := range slices.Concat(r.assignment.Active, r.assignment.Standby) {
						if random.IntN(2) == 0 {
							r.copies[tp] = CaughtUp
						}
					}
				}
				if random.IntN(3) == 0 {
					g.settle()
					g.expectBalance()
				}
			}
		})
	}
}

// expectBalance checks a group that has settled.
func (g *testGroup) expectBalance() {
	g.Helper()
	standbys, serving, roomy := map[catalog.TopicPartition]int{}, 0, 0
	for _, r := range g.relays {
		if r.MaxStandbys != nil && len(r.assignment.Standby) > *r.MaxStandbys {
			g.failf("%s has room for only %d standbys", r.id, *r.MaxStandbys)
		}
		if !maps.Equal(r.Settings, g.settings) {
			continue
		}
		if serving++; r.MaxStandbys == nil {
			roomy++
		}
		for _, tp := range r.assignment.Standby {
			standbys[tp]++
		}
		for _, other := range g.relays {
			canWarmUp := r.MaxStandbys == nil || *r.MaxStandbys > 0
			if g.mayOwn(r) && canWarmUp && len(other.assignment.Active) > len(r.assignment.Active)+1 {
				g.failf("%s owns too much more than %s", other.id, r.id)
			}
		}
	}
	for _, tp := range g.partitions() {
		if n := standbys[tp]; n < min(g.standbys, roomy-1) || n > min(g.standbys, serving-1) {
			g.failf("%v has %d standbys", tp, n)
		}
	}
}
