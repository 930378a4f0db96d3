package adopt

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"iter"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"example.com/kdelay/relay/internal/partition"
)

func errStillMirrored(topic string) error {
	return fmt.Errorf("records are still being mirrored to %s; stop the mirroring, and run this again", topic)
}

// mirrorJob is the adoption of a topic that was copied from another cluster.
type mirrorJob struct {
	*adopter
	plan   *plan
	mirror *partition.Mirror
	now    int64
	// What is pending in a partition lies in [from, floor). All that is written from the
	// floor on, by producers too, is left for the relays to read.
	from, floor []int64
}

func (a *adopter) adoptMirror(ctx context.Context, p *plan, result *Result) error {
	j := &mirrorJob{
		adopter: a, plan: p, mirror: partition.NewMirror(p.Partitions[0].TopicID, len(p.Partitions)),
		now: time.Now().UnixMilli(), from: make([]int64, len(p.Partitions)),
	}
	for i, own := range p.Partitions {
		// A partition that an earlier run has finished can still hold cancels for the others.
		floors := map[action]int64{rewrite: own.End, handOver: p.steps[i].checkpoint.Floor, keep: own.Checkpoint.Floor}
		j.floor = append(j.floor, floors[p.steps[i].action])
	}
	if err := cmp.Or(j.align(ctx), ctx.Err()); err != nil {
		return err
	}
	if err := a.countInPlace(ctx, p, result); err != nil {
		return err
	}
	return a.WithReplay(p.Name, p.Partitions[0].TopicID, func(replay *partition.Replay) error {
		if err := j.replay(ctx, replay); err != nil {
			return err
		}
		if err := j.count(ctx, result); err != nil || a.options.DryRun {
			return err
		}
		return j.write(ctx)
	})
}

// rewritten lists the partitions whose pending records are written again.
func (j *mirrorJob) rewritten() iter.Seq[int32] {
	return func(yield func(int32) bool) {
		for i, s := range j.plan.steps {
			if s.action == rewrite && !yield(int32(i)) {
				return
			}
		}
	}
}

// read goes from an offset to a partition's floor.
func (j *mirrorJob) read(ctx context.Context, number int32, from int64, handle func(*kgo.Record) error) error {
	log := j.plan.Partitions[number].PartitionLog
	j.options.Progress.Expect(j.floor[number] - max(from, log.Start))
	return j.ReadEach(ctx, log, from, j.floor[number], j.options.Progress, handle)
}

func (j *mirrorJob) align(ctx context.Context) (err error) {
	marks, err := newSpool()
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, marks.close()) }()
	for _, own := range j.plan.Partitions {
		err := j.read(ctx, own.Number, 0, func(record *kgo.Record) error {
			mark, counts, err := j.mirror.Note(record)
			if counts {
				marks.add(mark)
			}
			return err
		})
		if partition.IsNewerFormat(err) {
			return own.Wrap(fmt.Errorf("%w; run the release that wrote it, or a later one", err))
		} else if err != nil {
			return err
		}
		marks.endPartition()
	}
	j.mirror.Align(marks.of, j.options.Replay)
	return nil
}

func (j *mirrorJob) replay(ctx context.Context, replay *partition.Replay) error {
	j.mirror.Use(replay)
	for number := range j.rewritten() {
		j.from[number] = j.mirror.Begin(number, j.now)
		if err := j.read(ctx, number, j.from[number], func(record *kgo.Record) error { return j.mirror.Read(record, j.now) }); err != nil {
			return err
		}
	}
	if _, needed := replay.ScanFrom(); !needed || len(j.plan.Partitions) == 1 {
		return nil
	}
	for _, own := range j.plan.Partitions {
		if err := j.read(ctx, own.Number, 0, j.mirror.Scan); err != nil {
			return err
		}
	}
	return replay.EndScan()
}

func (j *mirrorJob) count(ctx context.Context, result *Result) error {
	result.Unaligned = !j.mirror.Aligned()
	for number := range j.rewritten() {
		err := j.read(ctx, number, j.from[number], func(record *kgo.Record) error {
			if due, pending := j.mirror.Count(record, j.now); pending {
				result.count(due, j.now)
			}
			return nil
		})
		if err != nil {
			return err
		}
		s := &j.plan.steps[number]
		s.checkpoint = j.mirror.Checkpoint(number, j.floor[number])
		result.Doubtful += j.mirror.Doubtful(number)
		if number == 0 {
			result.Controls = s.checkpoint.Controls
		}
	}
	return nil
}

// write leaves the topic refused until all copies are there. Those of a run that did not
// get so far lie below the next run's floor.
func (j *mirrorJob) write(ctx context.Context) error {
	copies := make([]int64, len(j.plan.Partitions))
	if err := j.requireAlone(ctx, copies); err != nil {
		return err
	}
	w, err := j.newWriter(j.plan.Name)
	if err != nil {
		return err
	}
	defer w.Close()
	if err := j.resetOffsets(ctx, j.plan); err != nil {
		return err
	}
	for number := range j.rewritten() {
		err := j.read(ctx, number, j.from[number], func(record *kgo.Record) error {
			copied := j.mirror.Copy(record, j.now)
			if copied == nil {
				return nil
			}
			copies[number]++
			return w.add(ctx, copied)
		})
		if err != nil {
			return err
		}
		if err := w.flush(ctx); err != nil {
			return err
		}
		j.plan.steps[number].checkpoint.Appended(w.lastOffsets[number])
	}
	if err := j.requireAlone(ctx, copies); err != nil {
		return err
	}
	return w.writeBackups(ctx, j.Config.Group, j.plan)
}

// requireAlone reads what has been written from the floors on, which may be only
// producers' records and this run's copies.
func (j *mirrorJob) requireAlone(ctx context.Context, copies []int64) error {
	logs, err := j.Logs(ctx, j.plan.Name)
	if err != nil {
		return err
	}
	for number := range j.rewritten() {
		log, found := logs[number], int64(0)
		j.options.Progress.Expect(log.End - j.floor[number])
		err := j.ReadEach(ctx, log, j.floor[number], log.End, j.options.Progress, func(record *kgo.Record) error {
			switch partition.KindOf(log.TopicID, record) {
			case partition.MirroredRecord:
				return errStillMirrored(log.Topic)
			case partition.OwnCopy:
				found++
			case partition.OtherRecord:
			}
			return nil
		})
		if err != nil {
			return err
		} else if found != copies[number] {
			return log.Wrap(fmt.Errorf("it has %d new copies where this run wrote %d, so another adoption may be under way; let that end, and run this again", found, copies[number]))
		}
	}
	return nil
}
