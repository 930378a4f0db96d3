package partition

import (
	"fmt"

	"example.com/kdelay/offsets"
)

// One group serves a topic. A group with no commit first reads the whole partition, in
// search of backups. If it finds none, partition 0 bids: it writes an unconfirmed backup,
// and the first bid in the log wins. The other partitions wait for partition 0's commit
// to say so (claim-before-delivery). `kdelay adopt` writes backups of a higher epoch.

// ServedError says why a group may not serve a topic.
type ServedError struct {
	Group string
	// Mirrored means that the group served the topic that this one was copied from.
	Mirrored bool
}

func (e *ServedError) Error() string {
	if e.Mirrored {
		return fmt.Sprintf("it is a mirror or a restored copy of a topic that the group %q served", e.Group)
	}
	return fmt.Sprintf("the group %q serves it", e.Group)
}

// Sentence gives the cause and the cure.
func (e *ServedError) Sentence(topic string) string {
	if e.Mirrored {
		return fmt.Sprintf("%s is refused, as %v; once the mirroring has stopped, run kdelay adopt %[1]s", topic, e)
	}
	return fmt.Sprintf("%s is refused, as %v; correct --group, or stop that group's relays and run kdelay adopt %[1]s", topic, e)
}

// hasServed reports whether a checkpoint shows that its group may deliver. The first
// release made no claims.
func hasServed(c *offsets.Checkpoint) bool { return c.Confirmed || c.Epoch == 0 && c.Sequence > 0 }

// refuses reports whether the backup keeps a group with this checkpoint from the topic.
func (b *Backup) refuses(group string, c *offsets.Checkpoint) bool {
	switch epoch := max(c.Epoch, 1); {
	case b.Group == "" || b.isOf(group):
		return false
	case !hasServed(c):
		return true
	case b.Mirrored:
		return false // a stray record must not stop a topic that is being served
	default:
		return b.Checkpoint.Epoch > epoch || b.Checkpoint.Epoch == epoch && b.Checkpoint.Confirmed
	}
}

func (b *Backup) isOf(group string) bool { return b.Group == group && !b.Mirrored }

// adopts reports whether the backup gives the topic to a group that is at an earlier checkpoint.
func (b *Backup) adopts(group string, c *offsets.Checkpoint) bool {
	return b.isOf(group) && b.Checkpoint.Epoch > max(c.Epoch, 1)
}

// claiming is how far a partition is with its claim, since it was resumed.
type claiming struct {
	// searching means that no commit counts, so the log must be read to its end first.
	searching bool
	// restores means that its checkpoint will change then, whatever is found.
	restores bool
	searched bool
	stale    bool
	// founderEnd is where partition 0 ended when it was first looked at, or NoOffset.
	founderEnd int64
}

// Stale reports that the partition has learned of another checkpoint to go on from,
// and must be resumed.
func (p *Partition) Stale() bool { return p.claiming.stale }

// Refusal returns why the partition's records must be left alone, or nil. That is a
// [ServedError], or an error for which [IsNewerFormat] holds.
func (p *Partition) Refusal() error {
	switch s := &p.state; {
	case s.Unreadable != "":
		return fmt.Errorf("%w%s", ErrNewerControl, s.Unreadable)
	case p.refused() && s.Position >= p.resumed.offset:
		return &ServedError{Group: s.Backup.Group, Mirrored: s.Backup.Mirrored}
	}
	return nil
}

func (p *Partition) refused() bool {
	return p.state.Unreadable != "" || p.state.Backup.refuses(p.store.group, &p.state.Checkpoint)
}

// decided reports that the partition knows what its group's checkpoint is worth.
func (p *Partition) decided() bool {
	return !p.claiming.searching && !p.claiming.stale && !p.refused() && !p.state.Backup.adopts(p.store.group, &p.state.Checkpoint)
}

// claimed reports that the group may write to the partition. While a relay of the first
// release is in the group, checkpoints have no epoch, and nothing is claimed.
func (p *Partition) claimed() bool {
	c := &p.state.Checkpoint
	return p.decided() && (c.Confirmed || c.Epoch == 0 && p.topic.MixedGroup)
}

// serves reports that nothing holds up the partition as a whole.
func (p *Partition) serves() bool { return p.claimed() && !p.AwaitsClock && p.state.Looked >= p.lookTo }

func (p *Partition) mayBackUp() bool {
	s := &p.state
	bids := s.Number == 0 && s.Backup.Group == "" && p.backups.at == 0 && s.Position >= p.resumed.offset
	return s.Checkpoint.Epoch > 0 && p.decided() && s.Looked >= p.lookTo && !p.Rescuing() && (s.Checkpoint.Confirmed || bids)
}

// AwaitsFounder reports that the partition waits for partition 0 to be claimed.
func (p *Partition) AwaitsFounder() bool {
	s := &p.state
	return p.role == Active && s.Number > 0 && s.Checkpoint.Epoch > 0 && !s.Checkpoint.Confirmed && p.decided()
}

// reviewClaim draws the conclusions from what an owner has read. No batch may be in flight.
func (p *Partition) reviewClaim() {
	s, c, group := &p.state, &p.claiming, p.store.group
	switch {
	case c.stale || p.refused():
	case c.searching:
		if s.Position >= p.resumed.offset || p.Rescuing() {
			c.stale = c.restores || s.Backup.isOf(group)
			c.searching, c.searched = c.stale, c.stale
		}
	case s.Backup.adopts(group, &s.Checkpoint):
		c.stale = true
	case s.Checkpoint.Epoch == 0:
		c.stale = !p.topic.MixedGroup
	case !s.Checkpoint.Confirmed && s.Backup.isOf(group):
		p.confirm(s.Checkpoint.Epoch)
	}
}

func (p *Partition) confirm(epoch int64) {
	p.state.Checkpoint.Epoch, p.state.Checkpoint.Confirmed, p.uncommitted = epoch, true, true
	p.BackUpSoon()
	p.store.wheels.Changed()
}

// followFounder takes the claim, and any pause and rate, from partition 0's commit.
// That must have taken up every command which was written before this partition began.
func (p *Partition) followFounder(founder *offsets.Checkpoint, end int64) {
	c, controls := &p.claiming, &p.state.Controls
	if c.founderEnd == NoOffset || c.founderEnd > end {
		c.founderEnd = end
	}
	if p.inFlight != nil || !hasServed(founder) || founder.Epoch > 0 && founder.Controls.Through < c.founderEnd {
		return
	}
	if controls.LastPause == 0 {
		controls.PausedUntil = founder.Controls.PausedUntil
	}
	if controls.LastRate == 0 {
		controls.Rate = founder.Controls.Rate
	}
	p.confirm(max(founder.Epoch, 1))
}
