package group

import (
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	"example.com/kdelay/relay/internal/catalog"
)

var (
	oldSettings = Settings{"rate": "500"}
	newSettings = Settings{"rate": "900"}
)

// testGroup plays rounds of cooperative rebalancing, and checks in each what must
// always hold.
type testGroup struct {
	*testing.T
	topics   map[string]int32
	standbys int
	relays   []*testRelay

	generation int32
	settings   Settings // the group's
	history    []string
}

// testRelay does as its assignment says, and drops every other copy.
type testRelay struct {
	Report
	id         string
	assignment Assignment
	generation int32
	copies     map[catalog.TopicPartition]Progress
	// coldReads counts the copies that it began from nothing.
	coldReads int
}

func newTestGroup(t *testing.T, standbys int, partitions ...int32) *testGroup {
	g := &testGroup{T: t, standbys: standbys, topics: map[string]int32{}}
	for i, n := range partitions {
		g.topics[string(rune('t'+i))] = n
	}
	return g
}

// add has relays with empty disks join, one for each letter.
func (g *testGroup) add(ids string, settings Settings) (last *testRelay) {
	for _, id := range ids {
		last = &testRelay{id: string(id), Report: Report{Settings: settings, Standbys: g.standbys}}
		g.relays = append(g.relays, last)
	}
	return last
}

func (g *testGroup) remove(r *testRelay) {
	g.relays = slices.DeleteFunc(g.relays, func(other *testRelay) bool { return other == r })
}

// restart has a relay that was removed join again with its disk.
func (g *testGroup) restart(r *testRelay, settings Settings) {
	r.assignment, r.generation, r.coldReads = Assignment{}, -1, 0
	r.Settings, r.Served, r.Warm, r.Failing = settings, 0, false, false
	for tp, progress := range r.copies {
		r.copies[tp] = min(progress, Behind)
	}
	g.relays = append(g.relays, r)
}

func (g *testGroup) partitions() (all []catalog.TopicPartition) {
	for _, topic := range slices.Sorted(maps.Keys(g.topics)) {
		for number := range g.topics[topic] {
			all = append(all, catalog.TopicPartition{Topic: topic, Partition: number})
		}
	}
	return all
}

func (g *testGroup) subscriptions() (all []Subscription) {
	for _, r := range g.relays {
		report := r.Report
		report.Copies = map[string]map[int32]Progress{}
		for topic := range g.topics {
			report.Copies[topic] = map[int32]Progress{}
		}
		for tp, progress := range r.copies {
			report.Copies[tp.Topic][tp.Partition] = progress
		}
		all = append(all, Subscription{
			ID: r.id, Topics: slices.Sorted(maps.Keys(g.topics)), Owned: r.assignment.Active, Generation: r.generation, Report: &report,
		})
	}
	return all
}

func (g *testGroup) failf(format string, args ...any) {
	g.Helper()
	g.Fatalf("%s\nwith %d standbys, after these rounds (owned | standbys; ? has not caught up):\n%s",
		fmt.Sprintf(format, args...), g.standbys, strings.Join(g.history[max(0, len(g.history)-12):], "\n"))
}

func (g *testGroup) ownerOf(tp catalog.TopicPartition) *testRelay {
	for _, r := range g.relays {
		if slices.Contains(r.assignment.Active, tp) {
			return r
		}
	}
	return nil
}

// mayOwn reports whether a relay has the group's settings, and works if any such does.
func (g *testGroup) mayOwn(r *testRelay) bool {
	serves := func(r *testRelay) bool { return maps.Equal(r.Settings, g.settings) }
	return serves(r) && (!r.Failing || !slices.ContainsFunc(g.relays, func(r *testRelay) bool { return serves(r) && !r.Failing }))
}

// rebalance plays one round, and reports whether any assignment changed.
func (g *testGroup) rebalance() (changed bool) {
	g.Helper()
	subscriptions := g.subscriptions()
	assignments := Assign(subscriptions, g.topics)
	if slices.Reverse(subscriptions); !reflect.DeepEqual(assignments, Assign(subscriptions, g.topics)) {
		g.failf("the assignment depends on the order of the members")
	}
	g.generation++
	g.settings = assignments[g.relays[0].id].Settings
	line := ""
	for _, r := range g.relays {
		line += r.describe(assignments[r.id])
	}
	g.history = append(g.history, line)
	for _, tp := range g.partitions() {
		g.checkPartition(tp, assignments)
	}

	for _, r := range g.relays {
		next, copies := assignments[r.id], map[catalog.TopicPartition]Progress{}
		for _, tp := range slices.Concat(next.Active, next.Standby) {
			if _, twice := copies[tp]; twice {
				g.failf("%s has %v twice", r.id, tp)
			}
			if copies[tp] = max(r.copies[tp], Partial); r.copies[tp] == NoCopy {
				r.coldReads++
			}
		}
		changed = changed || !slices.Equal(next.Active, r.assignment.Active) || !maps.Equal(copies, r.copies)
		r.assignment, r.copies, r.generation, r.Served = next, copies, g.generation, 0
		if maps.Equal(r.Settings, next.Settings) {
			r.Served = next.Served + time.Second
		}
	}
	return changed
}

func (g *testGroup) checkPartition(tp catalog.TopicPartition, assignments map[string]Assignment) {
	g.Helper()
	var next *testRelay
	var best Progress // among those that may own it
	heirs := 0        // that could deliver it at once
	owner := g.ownerOf(tp)
	for _, r := range g.relays {
		if slices.Contains(assignments[r.id].Active, tp) {
			if next != nil || !g.mayOwn(r) {
				g.failf("%s must not own %v", r.id, tp)
			}
			next = r
		}
		if g.mayOwn(r) {
			best = max(best, r.copies[tp])
			if r.copies[tp] == CaughtUp && slices.Contains(assignments[r.id].Standby, tp) && r != owner {
				heirs++
			}
		}
	}
	switch {
	case owner == nil && next == nil:
		g.failf("%v is left without an owner", tp)
	case owner == nil && next.copies[tp] < best:
		g.failf("%v goes to %s, though another has a better copy", tp, next.id)
	case owner != nil && next != nil && next != owner:
		g.failf("%v goes to %s before %s has let go", tp, next.id, owner.id)
	case owner != nil && next == nil && g.mayOwn(owner) && heirs == 0:
		g.failf("%s gives up %v, and nobody has caught up on it", owner.id, tp)
	}
}

func (r *testRelay) describe(a Assignment) string {
	list := func(partitions []catalog.TopicPartition) (text string) {
		for _, tp := range partitions {
			if text += fmt.Sprintf(" %s%d", tp.Topic, tp.Partition); r.copies[tp] != CaughtUp {
				text += "?"
			}
		}
		return text
	}
	return fmt.Sprintf("%s[%s |%s ]  ", r.id, list(a.Active), list(a.Standby))
}

// catchUp reports whether the relay had anything to catch up on.
func (r *testRelay) catchUp() (changed bool) {
	changed, r.Warm = !r.Warm, true
	for tp, progress := range r.copies {
		changed, r.copies[tp] = changed || progress != CaughtUp, CaughtUp
	}
	return changed
}

// settle plays rounds as members ask for them: when they have let go of a partition,
// and when they have caught up. After that, another round must change nothing.
func (g *testGroup) settle() {
	g.Helper()
	// A member with room for one standby warms up on one partition at a time.
	for range 10 + 2*len(g.partitions()) {
		g.rebalance()
		again := slices.ContainsFunc(g.partitions(), func(tp catalog.TopicPartition) bool { return g.ownerOf(tp) == nil })
		if again {
			continue
		}
		for _, r := range g.relays {
			again = r.catchUp() || again
		}
		if !again {
			if g.rebalance() {
				g.failf("a rebalance changed a group that had settled")
			}
			return
		}
	}
	g.failf("the group does not settle")
}

// expect takes what each relay has, in the order of their ids, as "owned+standbys".
func (g *testGroup) expect(want string) {
	g.Helper()
	var counts []string
	for _, r := range slices.SortedFunc(slices.Values(g.relays), func(a, b *testRelay) int { return strings.Compare(a.id, b.id) }) {
		counts = append(counts, fmt.Sprintf("%d+%d", len(r.assignment.Active), len(r.assignment.Standby)))
	}
	if got := strings.Join(counts, " "); got != want {
		g.failf("the relays have %s, want %s", got, want)
	}
}

func (g *testGroup) expectSettings(want Settings) {
	g.Helper()
	if !maps.Equal(g.settings, want) {
		g.failf("the group's settings are %v, want %v", g.settings, want)
	}
}
