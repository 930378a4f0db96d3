package main

import (
	"bytes"
	"compress/flate"
	"context"
	"errors"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"example.com/kdelay/relay/header"
)

var noon = time.Date(2030, 1, 1, 12, 0, 0, 0, time.UTC)

type delivery struct {
	key, value []byte
	seen       time.Time
}

// onTime returns each record of a load, seen n milliseconds late.
func onTime(l *load) []delivery {
	var all []delivery
	for n := range l.count {
		record := l.record(n)
		all = append(all, delivery{record.Key, record.Value, l.due(n).Add(time.Duration(n) * time.Millisecond)})
	}
	return all
}

func TestInboxFindsEachFault(t *testing.T) {
	l := spaced(5, noon, time.Second)
	cases := map[string]struct {
		spoil func(all []delivery) []delivery
		want  string
	}{
		"none":           {func(d []delivery) []delivery { return d }, ""},
		"lost":           {func(d []delivery) []delivery { return d[1:] }, "records lost: still 1"},
		"doubled":        {func(d []delivery) []delivery { return append(d, d[2]) }, "doubled records: 1"},
		"one for a lost": {func(d []delivery) []delivery { d[0] = d[1]; return d }, "doubled records: 1"},
		"early":          {func(d []delivery) []delivery { d[0].seen = noon.Add(-time.Nanosecond); return d }, "early records: 1"},
		"last bit":       {func(d []delivery) []delivery { d[3].value[valueBytes-1] ^= 1; return d }, "changed records: 1"},
		"cut short":      {func(d []delivery) []delivery { d[3].value = d[3].value[:8]; return d }, "changed records: 1"},
		"swapped":        {func(d []delivery) []delivery { d[0].value, d[1].value = d[1].value, d[0].value; return d }, "changed records: 2"},
		"changed key":    {func(d []delivery) []delivery { d[3].key[keyBytes-1] ^= 1; return d }, "unexpected records: 1"},
		"no key":         {func(d []delivery) []delivery { d[3].key = nil; return d }, "unexpected records: 1"},
		"another load's": {func(d []delivery) []delivery { return append(d, onTime(spaced(1, noon, 0))...) }, "unexpected records: 1"},
	}
	for name, c := range cases {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				var in inbox
				in.add(l)
				for _, d := range c.spoil(onTime(l)) {
					in.receive(d.key, d.value, d.seen)
				}
				expectError(t, in.await(t.Context()), c.want)
			})
		})
	}
}

func expectError(t *testing.T, err error, want string) {
	t.Helper()
	if (err == nil) != (want == "") || err != nil && !strings.Contains(err.Error(), want) {
		t.Errorf("got the error %v, want %q", err, want)
	}
}

func TestLatenessCountsFromEachDueTime(t *testing.T) {
	var in inbox
	l, other := spaced(4, noon, time.Second), spaced(2, noon.Add(time.Hour), 0)
	got := in.add(l)
	in.add(other)
	for _, d := range slices.Backward(append(onTime(l), onTime(other)...)) {
		in.receive(d.key, d.value, d.seen)
	}
	expectError(t, in.await(t.Context()), "")
	if late, want := got.lateness(noon.Add(2*time.Second)), []time.Duration{2e6, 3e6}; !slices.Equal(late, want) {
		t.Errorf("the last two were %v late, want %v", late, want)
	}
	if want := noon.Add(3003 * time.Millisecond); !got.last().Equal(want) {
		t.Errorf("the last arrived at %v, want %v", got.last(), want)
	}
}

func TestRecordsAreAsDescribed(t *testing.T) {
	l := scattered(1000, noon, 20*time.Hour)
	l.withIDs = true
	var values []byte
	ids, hours := map[string]bool{}, map[int]bool{}
	for n := range l.count {
		record := l.record(n)
		schedule, err := header.Read(record.Headers)
		if err != nil || schedule.AtMs != l.dueMs(n) || len(record.Key) != 16 || len(record.Value) != 200 {
			t.Fatalf("record %d is %v, and reads as %+v, %v", n, record, schedule, err)
		}
		values = append(values, record.Value...)
		ids[string(schedule.ID)], hours[int(l.due(n).Sub(noon).Hours())] = true, true
	}
	if len(ids) != l.count || len(hours) != 20 {
		t.Errorf("%d distinct ids over %d hours, want %d over 20", len(ids), len(hours), l.count)
	}
	if want := int64(1000 * (16 + 200 + len("deliver-at") + 13 + len("delay-id") + 32)); l.bytes() != want {
		t.Errorf("the load has %d bytes, want %d", l.bytes(), want)
	}

	var packed bytes.Buffer
	packer, _ := flate.NewWriter(&packed, flate.BestCompression) // the level is valid
	_, err := packer.Write(values)
	if err = errors.Join(err, packer.Close()); err != nil || packed.Len() < len(values) {
		t.Errorf("%d bytes of values compress to %d (%v)", len(values), packed.Len(), err)
	}
}

// fakeQueue notes when each record was put, and is slow to have them pending.
type fakeQueue struct {
	queue
	putAt     []time.Time
	indexTime time.Duration
}

func (q *fakeQueue) put(_ context.Context, _ *load, from, to int) error {
	q.putAt = append(q.putAt, slices.Repeat([]time.Time{time.Now()}, to-from)...)
	return nil
}

func (q *fakeQueue) hold(ctx context.Context, _ int) error { return sleep(ctx, q.indexTime) }

func TestTrickleKeepsItsPaceAndDelays(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		start, q := time.Now(), &fakeQueue{}
		l := fullSizes.Trickle.from(start)
		expectError(t, send(t.Context(), q, l), "")
		if len(q.putAt) != 30_000 {
			t.Fatalf("%d records were sent, want 30,000", len(q.putAt))
		}
		var delays []time.Duration
		for n, at := range q.putAt {
			planned := start.Add(time.Duration(n) * 500 * time.Microsecond)
			if behind := at.Sub(planned); behind < 0 || behind > 10*time.Millisecond {
				t.Fatalf("record %d was sent %v after its turn", n, behind)
			}
			delays = append(delays, l.due(n).Sub(planned).Round(100*time.Millisecond))
		}
		if least, most := slices.Min(delays), slices.Max(delays); least != time.Second || most != 10*time.Second {
			t.Errorf("the delays run from %v to %v, want 1s to 10s", least, most)
		}
	})
}

func TestFillRefusesToRunIntoTheMeasurement(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l := scattered(10, noon, 0)
		expectError(t, fill(t.Context(), &fakeQueue{indexTime: time.Second}, l, 0, time.Now().Add(2*time.Second)), "")
		expectError(t, fill(t.Context(), &fakeQueue{indexTime: 3 * time.Second}, l, 0, time.Now().Add(2*time.Second)), "not all pending in time")
	})
}

func TestTrickleIsAtFullRateWhenTheSlotCascades(t *testing.T) {
	for _, s := range []sizes{fullSizes, quickSizes} {
		for offset := time.Duration(0); offset < 2*slotWidth; offset += 16384 * time.Millisecond {
			earliest := noon.Add(offset)
			slot := nextSlot(earliest)
			cascades := slot.Add(-16384 * time.Millisecond)
			if wait := cascades.Sub(earliest); slot.UnixMilli()%65536 != 0 || wait <= 0 || wait > slotWidth {
				t.Fatalf("after %v, the next slot to cascade is not the one at %v", earliest, slot)
			}
			flow, inFirstSecond := cascadeFlow(s.Trickle, slot), 0
			for n := range flow.count {
				if !flow.due(n).Before(slot) {
					t.Fatalf("record %d is due in the slot itself", n)
				}
				if since := flow.due(n).Sub(cascades); since >= 0 && since < time.Second {
					inFirstSecond++
				}
			}
			if inFirstSecond < 1700 {
				t.Errorf("%d records are due in the cascade's first second, want about 2,000", inFirstSecond)
			}
		}
	}
}

func TestARecordCountsInTheWindowInWhichItArrives(t *testing.T) {
	at := func(seconds int) time.Time { return noon.Add(time.Duration(seconds) * time.Second) }
	l := spaced(3, noon, 10*time.Second)
	var in inbox
	in.add(l)
	arrive := func(n, seconds int) { in.receive(l.appendKey(nil, n), l.appendValue(nil, n), at(seconds)) }
	arrive(0, 7)
	arrive(2, 21)
	if got := in.overdue(at(9)); got != 0 {
		t.Errorf("before the missing record is due, it is %v overdue", got)
	}
	if got := in.overdue(at(22)); got != 12*time.Second {
		t.Errorf("the missing record is %v overdue, want 12s", got)
	}
	arrive(1, 23)
	for window, want := range map[[2]int]float64{{0, 7}: 0, {7, 9}: 7, {9, 22}: 1, {22, 30}: 13, {24, 30}: 0} {
		if got := in.worst(at(window[0]), at(window[1])); got.Seconds() != want {
			t.Errorf("the worst in %v is %v, want %v s", window, got, want)
		}
	}
}
