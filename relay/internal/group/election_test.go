package group

import (
	"fmt"
	"maps"
	"slices"
	"testing"
	"time"
)

func TestTheGroupHasTheMajoritysSettingsOrOnATieTheOldest(t *testing.T) {
	var (
		veteran   = &Report{Settings: oldSettings, Served: time.Hour, Warm: true}
		restarted = &Report{Settings: oldSettings}
		warm      = &Report{Settings: newSettings, Warm: true}
		cold      = &Report{Settings: newSettings}
		recent    = &Report{Settings: newSettings, Served: time.Minute, Warm: true}
		third     = &Report{Settings: Settings{"rate": "1"}, Warm: true}
	)
	for name, c := range map[string]struct {
		reports []*Report
		want    *Report
	}{
		"alone":                             {[]*Report{cold}, cold},
		"a tie":                             {[]*Report{warm, veteran}, veteran},
		"a tie of two that have served":     {[]*Report{recent, veteran}, veteran},
		"a tie with a member that is cold":  {[]*Report{warm, warm, restarted, veteran}, veteran},
		"a majority":                        {[]*Report{veteran, warm, warm}, warm},
		"a majority that is not warm yet":   {[]*Report{veteran, warm, cold}, veteran},
		"two that differ from each other":   {[]*Report{third, warm, veteran}, veteran},
		"a majority, of which none served":  {[]*Report{cold, restarted, restarted}, restarted},
		"members without a report, in vain": {[]*Report{nil, nil, cold}, cold},
	} {
		var subscriptions []Subscription
		for i, report := range c.reports {
			subscriptions = append(subscriptions, Subscription{ID: fmt.Sprint(i), Topics: []string{"t"}, Report: report})
		}
		assignments := Assign(subscriptions, map[string]int32{"t": 8})
		for _, s := range subscriptions {
			got := assignments[s.ID]
			if !maps.Equal(got.Settings, c.want.Settings) || got.Served != c.want.Served {
				t.Errorf("%s: member %s is told of %v, served for %v", name, s.ID, got.Settings, got.Served)
			}
			if serves := s.Report != nil && maps.Equal(s.Report.Settings, c.want.Settings); serves != (len(got.Active) > 0) {
				t.Errorf("%s: member %s owns %v", name, s.ID, got.Active)
			}
		}
	}
}

func TestAMemberWithOtherSettingsOnlyWarmsUpItsShare(t *testing.T) {
	g := newTestGroup(t, 1, 6)
	g.add("bc", oldSettings)
	g.settle()
	g.add("a", newSettings)
	g.settle()
	g.expect("0+4 3+3 3+3")
}

func TestARollingChangeOfSettingsEndsWithTheNewOnes(t *testing.T) {
	for standbys := range 2 {
		// After each restart, whether the group has the new settings.
		for ids, changed := range map[string][]bool{"ab": {false, true}, "abc": {false, true, true}, "abcd": {false, false, true, true}} {
			t.Run(fmt.Sprint(ids, standbys), func(t *testing.T) {
				g := newTestGroup(t, standbys, 12)
				g.add(ids, oldSettings)
				g.settle()
				for i, r := range slices.Clone(g.relays) {
					g.remove(r)
					g.settle()
					g.restart(r, newSettings)
					g.settle()
					if changed[i] {
						g.expectSettings(newSettings)
					} else {
						g.expectSettings(oldSettings)
					}
					g.expectBalance()
				}
			})
		}
	}
}

func TestANewMajorityWarmsUpOnEveryPartitionBeforeItTakesOver(t *testing.T) {
	for standbys := range 2 {
		g := newTestGroup(t, standbys, 6)
		g.add("a", oldSettings)
		g.settle()
		b, c := g.add("b", newSettings), g.add("c", newSettings)
		g.rebalance()
		g.expectSettings(oldSettings)
		for _, tp := range g.partitions() {
			if b.copies[tp] == NoCopy && c.copies[tp] == NoCopy {
				g.failf("neither warms up on %v", tp)
			}
		}
		g.settle()
		g.expectSettings(newSettings)
	}
}
