package engine_test

import (
	"example.com/kdelay/relay/internal/engine"
	"example.com/kdelay/relay/internal/group"
	"example.com/kdelay/relay/internal/partition"
)

// The intruder is a relay with a mistyped group. It may start before the others, and
// so win the topic. An operator then stops it, and has the right group adopt the topic.

var groupNames = [2]string{"kdelay", "kdealy"}

func (w *world) intrude(step func(*relay)) func() {
	return func() {
		if w.intruder == nil && w.oneIn(w.intruderOdds) {
			w.intruder = newRelay(w, len(w.relays), 1)
		}
		if w.intruder != nil {
			step(w.intruder)
		}
	}
}

func (r *relay) joinAlone(request *engine.JoinGroup) {
	own := r.w.settings.Member
	assignment := &group.Assignment{Process: r.published.Process, Revision: r.published.Revision, Settings: own.Settings}
	for _, l := range r.w.kafka.logs {
		assignment.Active = append(assignment.Active, delayPartition(l.number))
	}
	r.membership = membership{memberID: "intruder", request: request}
	r.tell(&engine.Assigned{Membership: request, Generation: r.generation(), Partitions: assignment.Active, Assignment: assignment})
}

// judgeClaim lets one group at a time write anything but a bid.
func (w *world) judgeClaim(f *flight, p *part) {
	if p.next.Epoch > 0 && !p.next.Confirmed {
		if p.log.number != 0 || len(p.writes) == 0 || p.writes[len(p.writes)-1].Reason != partition.BackUp {
			w.failf("the group %s writes more than a bid to p%d, which it has not won", groupNames[f.group], p.log.number)
		}
		return
	}
	if w.served && w.servingGroup != f.group {
		w.failf("the group %s writes to p%d, though the other serves the topic", groupNames[f.group], p.log.number)
	}
	w.served, w.servingGroup = true, f.group
}

// expelIntruder does what `kdelay adopt` does, if the intruder has a claim.
func (w *world) expelIntruder() {
	if w.intruder == nil {
		return
	}
	w.intruder.crash()
	w.intruder = nil
	for _, r := range w.relays {
		r.land() // an open transaction could hide the intruder's bid
	}
	w.endLooseTransactions()
	if w.kafka.logs[0].backup().Group != groupNames[1] {
		w.seen["intruder refused"]++
		return
	}
	w.seen["adopted"]++
	var founder partition.Backup
	for _, l := range w.kafka.logs {
		checkpoint, err := partition.Restore(topicID, groupNames[1], l.state(1, -1), l.backup())
		if err != nil {
			w.failf("p%d cannot be adopted: %v", l.number, err)
		}
		if l.number == 0 {
			founder.Checkpoint = checkpoint
		} else if !checkpoint.Confirmed {
			continue // it follows partition 0
		}
		checkpoint.Epoch, checkpoint.Confirmed = founder.Checkpoint.Epoch+1, true
		w.logf("p%d@%d adopts %+v", l.number, l.end(), checkpoint)
		w.append(l, entry{Record: w.stamp((&partition.Backup{Group: groupNames[0], Checkpoint: checkpoint}).Record(delayTopic, l.number))})
		l.backupAt, l.backedUpTo = int(l.end()-1), w.next()
	}
	w.served, w.servingGroup = true, 0
}
