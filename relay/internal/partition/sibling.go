package partition

import (
	"iter"
	"slices"

	"example.com/kdelay/offsets"
	"example.com/kdelay/relay/header"
)

// A partition needs two things from the commits of its siblings: partition 0's claim,
// and for the id scan the offset from which each has version 2 of the header rules.

// SiblingsNeeded lists the partitions whose commits something is waiting for.
func (t *Topic) SiblingsNeeded() iter.Seq[int32] {
	return func(yield func(int32) bool) {
		for number := range t.Partitions() {
			tr := &t.trackers[number]
			founder := number == 0 && slices.ContainsFunc(t.held, (*Partition).AwaitsFounder)
			if (founder || tr.scans[MainScan].active && !t.knowsRules(tr)) && !yield(number) {
				return
			}
		}
	}
}

// WaitsForSibling reports that records wait for the commit of a partition that is needed.
func (t *Topic) WaitsForSibling(number int32) bool {
	unsure := func(s partitionScan) bool { return len(s.events) > 0 && s.events[0].rules != 0 }
	return number == 0 && slices.ContainsFunc(t.held, (*Partition).AwaitsFounder) || slices.ContainsFunc(t.trackers[number].scans[:], unsure)
}

// Sibling takes what Kafka holds of a partition, held here or not.
func (t *Topic) Sibling(number int32, log LogState) {
	checkpoint, kind, err := CheckpointOf(t.ID, log)
	if err != nil || kind != RelayCommit {
		checkpoint = offsets.Checkpoint{}
	}
	if checkpoint.Confirmed {
		t.trackers[number].rules = &checkpoint
	}
	for _, p := range t.held {
		if number == 0 && p.AwaitsFounder() {
			p.followFounder(&checkpoint, log.End)
		}
	}
}

func (t *Topic) knowsRules(tr *tracker) bool {
	if p := tr.held; tr.rules == nil && p != nil && p.state.Checkpoint.Confirmed && p.decided() && !p.uncommitted {
		tr.rules = new(p.state.Checkpoint)
	}
	return tr.rules != nil || t.MixedGroup
}

// rulesAt returns how a partition's owner reads an offset, or 0 if that is not known yet.
func (t *Topic) rulesAt(tr *tracker, offset int64) header.Rules {
	switch {
	case !t.knowsRules(tr):
		return 0
	case tr.rules == nil:
		return header.Rules1
	}
	return RulesAt(tr.rules, offset)
}
