package group

import (
	"cmp"
	"maps"
	"slices"
	"time"
)

// party is the members that have the same settings.
type party struct {
	settings      Settings
	served        time.Duration
	members, warm int
	owned         int
}

// electSettings returns the group's settings, and how long they have served: those
// of the majority or, on a tie, those that have served longest.
//
// Against the settings that have served longest, a member counts only once it is
// warm. So a rolling change takes effect when the new relays can take over at once.
func electSettings(members []*member) (Settings, time.Duration) {
	var parties []*party
	for _, m := range members {
		if !m.readable {
			continue
		}
		at := slices.IndexFunc(parties, func(p *party) bool { return maps.Equal(p.settings, m.Settings) })
		if at < 0 {
			at, parties = len(parties), append(parties, &party{settings: m.Settings})
		}
		p := parties[at]
		p.served, p.members, p.owned = max(p.served, m.Served), p.members+1, p.owned+len(m.owned)
		if m.Warm {
			p.warm++
		}
	}
	if len(parties) == 0 {
		return nil, 0
	}
	slices.SortStableFunc(parties, func(a, b *party) int {
		return cmp.Or(cmp.Compare(b.served, a.served), cmp.Compare(b.owned, a.owned), cmp.Compare(b.members, a.members))
	})
	winner, votes := parties[0], parties[0].members
	for _, p := range parties[1:] {
		if p.warm > votes {
			winner, votes = p, p.warm
		}
	}
	return winner.settings, winner.served
}
