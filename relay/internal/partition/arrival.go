package partition

import (
	"slices"

	"github.com/twmb/franz-go/pkg/kgo"
)

// Between partitions, records of one id rank by timestamp. While a topic is not set
// to LogAppendTime the producers choose those, and often inherit old ones. So a
// partition's owner writes down when such records arrived, in a control record.
// That gives every reader the same time for them, however often they are read.

// arrival says that the unstamped records from offset First to Last were in the
// log by Ms.
type arrival struct {
	First, Last, Ms int64
	// Live means that the owner saw them come, at about Ms. Otherwise it found them
	// in a backlog, and they may be much older.
	Live bool
	// Written means that the log has it, and Closed that it covers no more records.
	Written, Closed bool
}

// arrivalSlackMs is how far a producer's timestamp may be from an arrival, and
// still be believed. An honest one orders records more finely than arrivals do.
const arrivalSlackMs = 2000

// timestampOf returns the timestamp by which an unstamped record ranks.
func (a *arrival) timestampOf(producers int64) int64 {
	if a != nil && a.Live && max(a.Ms-producers, producers-a.Ms) > arrivalSlackMs {
		return a.Ms
	}
	return producers
}

func (a *arrival) value() []byte {
	return newControl(arrivalControl).ints(a.First, a.Last, a.Ms, intOf(a.Live)).withSum()
}

func parseArrival(record *kgo.Record, r *ParsedRecord) (arrival, bool) {
	if !r.IsControl() {
		return arrival{}, false
	}
	kind, fields, _ := openControl(record) // the partition's owner refuses a newer format
	a := arrival{First: fields.int(), Last: fields.int(), Ms: fields.int(), Live: fields.int() == 1, Written: true, Closed: true}
	return a, kind == arrivalControl && fields.whole() && a.First <= a.Last && a.Last < r.Offset
}

// arrivals is the latest of one partition.
type arrivals []arrival

// covering returns the arrival of an offset, or nil. The first in the log counts.
func (list arrivals) covering(offset int64) *arrival {
	for i := range list {
		if a := &list[i]; a.First <= offset && offset <= a.Last {
			return a
		}
	}
	return nil
}

func (list *arrivals) add(a arrival) {
	const maxArrivals = 256
	*list = append((*list)[max(0, len(*list)+1-maxArrivals):], a)
}

// firstUnwritten returns the index from which the log lacks them.
func (list arrivals) firstUnwritten() int {
	at := len(list)
	for at > 0 && !list[at-1].Written {
		at--
	}
	return at
}

// noteArrival keeps track of the arrivals that the partition has, and of those
// that it needs.
func (p *Partition) noteArrival(record *kgo.Record, r *ParsedRecord, now int64) {
	list := &p.state.Arrivals
	var open *arrival
	now += p.topic.BrokerAheadMs
	if last := len(*list) - 1; last >= 0 && !(*list)[last].Closed {
		open = &(*list)[last]
	}
	switch live := r.Offset >= p.resumed.offset; {
	case r.Copied:
		if written, ok := parseArrival(record, r); ok {
			list.replaceWith(written)
			if written.Live && p.state.OldestWithID != Never { // its producer's clock may be ahead
				p.state.OldestWithID = min(p.state.OldestWithID, written.Ms)
			}
		}
	case r.Stamped:
		if open != nil {
			open.Ms, open.Closed = min(open.Ms, r.Sent), true
		}
	case r.ID == nil || p.topic.ProducerTimestamps || r.Offset < p.state.Checkpoint.Read:
	case open != nil && open.Live == live && (!live || now-open.Ms < arrivalSlackMs/4):
		open.Last = r.Offset
	case live:
		list.add(arrival{First: r.Offset, Last: r.Offset, Ms: now, Live: true})
	default:
		list.add(arrival{First: r.Offset, Last: r.Offset, Ms: p.resumed.atMs + p.topic.BrokerAheadMs})
	}
}

// replaceWith puts an arrival from the log in place of what the owner had worked
// out for the same records.
func (list *arrivals) replaceWith(written arrival) {
	if known := list.covering(written.Last); known != nil && known.Written {
		return
	}
	at := list.firstUnwritten()
	later := slices.DeleteFunc(slices.Clone((*list)[at:]), func(a arrival) bool { return a.Last <= written.Last })
	*list = (*list)[:at]
	list.add(written)
	for _, a := range later {
		a.First = max(a.First, written.Last+1)
		list.add(a)
	}
}

// writeArrivals appends those that the log lacks.
func (b *planner) writeArrivals() {
	list := b.p.state.Arrivals
	for i := list.firstUnwritten(); i < len(list); i++ {
		if !b.mayAppend() || !b.control(list[i].value(), Control, list[i].Last) {
			return
		}
		list[i].Closed, b.arrivalsThrough = true, list[i].Last
	}
}

// CorrectTimes is for when the brokers' time has turned out to be so far from what the
// relay took it for. The arrivals that it has noted must not be written as they are.
func (t *Topic) CorrectTimes(byMs, aheadChangeMs int64) {
	for _, p := range t.held {
		p.resumed.atMs += byMs - aheadChangeMs
		for i := p.state.Arrivals.firstUnwritten(); i < len(p.state.Arrivals); i++ {
			p.state.Arrivals[i].Ms += byMs
		}
	}
}
