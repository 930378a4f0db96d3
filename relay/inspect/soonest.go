package inspect

import (
	"bytes"
	"cmp"
	"context"
	"slices"

	"github.com/twmb/franz-go/pkg/kgo"

	"example.com/kdelay/relay/internal/cluster"
	"example.com/kdelay/relay/internal/partition"
)

// Soonest returns those of [Inspector.List]'s records that are due first, in that order,
// and how many match in all. With no filter on records, it seldom reads much a second time.
func (in *Inspector) Soonest(ctx context.Context, filter Filter, limit int, progress *Progress) (first []*ParsedRecord, matched int64, err error) {
	best, unfiltered := shortlist{limit: limit}, len(filter.Conditions()) == 0
	err = in.eachReplay(ctx, &filter, progress, func(replay *partition.Replay, partitions []cluster.DelayPartition) error {
		consider := func(record *kgo.Record, parsed *partition.ParsedRecord) error {
			if best.wants(turn{parsed.Due, cluster.Locate(record)}) {
				detached := *parsed
				detached.ID, detached.Copy = bytes.Clone(parsed.ID), nil
				best.add(in.describe(cluster.Detach(record), detached))
			}
			return nil
		}
		type candidate struct {
			turn
			p  *cluster.DelayPartition
			to int64
		}
		var candidates []candidate
		for i := range partitions {
			p := &partitions[i]
			if stretches, exact := replay.Stretches(p.Number); exact && unfiltered {
				for _, s := range stretches {
					candidates = append(candidates, candidate{turn{s.Due, Location{Topic: p.Topic, Partition: p.Number, Offset: s.From}}, p, s.To})
				}
				matched += replay.Pending(p.Number).Len()
				progress.Advance(p.SpanLength())
				continue
			}
			from, to := p.Span()
			err := in.readPending(ctx, replay, p, from, to, &filter, progress, func(record *kgo.Record, parsed *partition.ParsedRecord) error {
				matched++
				return consider(record, parsed)
			})
			if err != nil {
				return err
			}
		}
		slices.SortFunc(candidates, func(a, b candidate) int { return a.compare(b.turn) })
		for i, c := range candidates {
			if i&(i-1) == 0 { // ever more seldom, since a long list is slow to sort
				best.trim()
			}
			if !best.wants(c.turn) {
				break
			}
			if err := in.readPending(ctx, replay, c.p, c.at.Offset, c.to, &filter, nil, consider); err != nil {
				return err
			}
		}
		return nil
	})
	best.trim()
	return best.records, matched, err
}

// turn orders records by due time, and then as they are listed.
type turn struct {
	due int64
	at  Location
}

func (t turn) compare(other turn) int {
	if t.due != other.due {
		return cmp.Compare(t.due, other.due)
	}
	return cmp.Or(cmp.Compare(t.at.Topic, other.at.Topic), cmp.Compare(t.at.Partition, other.at.Partition), cmp.Compare(t.at.Offset, other.at.Offset))
}

func (r *ParsedRecord) turn() turn { return turn{r.parsed.Due, r.Location} }

// shortlist keeps the first of the records that it is given.
type shortlist struct {
	limit   int
	records []*ParsedRecord
	last    *turn // of those that were left by a trim, if there were enough
}

func (s *shortlist) wants(t turn) bool {
	return s.limit > 0 && (s.last == nil || t.compare(*s.last) < 0)
}

func (s *shortlist) add(r *ParsedRecord) {
	if s.records = append(s.records, r); len(s.records) > 2*s.limit {
		s.trim()
	}
}

func (s *shortlist) trim() {
	slices.SortFunc(s.records, func(a, b *ParsedRecord) int { return a.turn().compare(b.turn()) })
	if s.limit > 0 && len(s.records) >= s.limit {
		s.records = slices.Delete(s.records, s.limit, len(s.records))
		s.last = new(s.records[s.limit-1].turn())
	}
}
