package wheel_test

import (
	"bytes"
	"encoding/binary"
	"flag"
	"log"
	"maps"
	"math/rand/v2"
	"slices"
	"testing"

	"pgregory.net/rapid"

	"example.com/kdelay/wheel"
	"example.com/kdelay/wheel/wheeltest"
)

const (
	epochMs   = 1_800_000_000_000
	centuryMs = 100 * 366 * 86_400_000
)

func TestMain(m *testing.M) {
	// These are defaults: -rapid.seed and -rapid.checks try other histories.
	// With -short, rapid itself tries a fifth as many, of half the length.
	for name, value := range map[string]string{"rapid.seed": "1", "rapid.steps": "120", "rapid.checks": "300"} {
		if err := flag.Set(name, value); err != nil {
			log.Fatal(err)
		}
	}
	m.Run()
}

// contents is all that a store should hold: for each wheel a plain list.
type contents struct {
	items [2]map[int64]wheel.Item
	index map[wheel.IndexKey][]byte
}

func (c contents) clone() contents {
	return contents{[2]map[int64]wheel.Item{maps.Clone(c.items[0]), maps.Clone(c.items[1])}, maps.Clone(c.index)}
}

func (c contents) sorted(which int) []wheel.Item {
	return slices.SortedFunc(maps.Values(c.items[which]), func(a, b wheel.Item) int { return a.Compare(b.Key) })
}

// machine does the same to a store and to its contents. Its methods are the steps.
type machine struct {
	contents
	backend *wheeltest.Memory
	store   *wheel.Store
	wheels  [2]*wheel.Wheel
	now     int64
	lastID  int64

	saves []save
	swept bool // values of odd length may have gone
}

type save struct {
	contents
	wheelIDs [2]uint64
}

func (m *machine) open(t *rapid.T) {
	limits := wheel.Limits{
		ChunkBytes:   rapid.SampledFrom([]int{1, 200, 3000, 64 << 10, 256 << 10}).Draw(t, "chunk"),
		GatherBytes:  rapid.SampledFrom([]int{0, 2000, 1 << 20}).Draw(t, "gather"),
		BacklogBytes: 1 << 20,
		WindowBytes:  rapid.SampledFrom([]int{0, 30_000, 1 << 20}).Draw(t, "window"),
		IndexChanges: rapid.SampledFrom([]int{1, 20, 1000}).Draw(t, "changes"),
	}
	store, state, err := wheel.Open(m.backend, limits)
	if err != nil {
		t.Fatal(err)
	}
	last := save{contents: contents{[2]map[int64]wheel.Item{{}, {}}, map[wheel.IndexKey][]byte{}}}
	if state != nil {
		last = m.saves[binary.BigEndian.Uint32(state)]
	}
	m.store, m.contents = store, last.clone()
	for which := range m.wheels {
		if m.wheels[which] = store.Wheel(last.wheelIDs[which], m.live(which)); state == nil {
			m.wheels[which] = store.NewWheel(m.live(which))
		}
	}
}

func (m *machine) live(which int) func(int64) bool {
	return func(id int64) bool { return m.items[which][id].ID == id }
}

func anyWheel(t *rapid.T) int { return rapid.IntRange(0, 1).Draw(t, "wheel") }

// anySpan is from 1 ms to a century, with every level about as likely.
func anySpan(t *rapid.T) int64 {
	return min(int64(1)<<rapid.IntRange(0, 42).Draw(t, "bits"), centuryMs)
}

func anyRandom(t *rapid.T) *rand.Rand {
	return rand.New(rand.NewPCG(rapid.Uint64().Draw(t, "seed"), 0))
}

func (m *machine) Add(t *rapid.T) {
	which, random, spread := anyWheel(t), anyRandom(t), anySpan(t)
	from := max(0, m.now+anySpan(t)*rapid.SampledFrom([]int64{1, 1, 0, -1}).Draw(t, "side"))
	longest := rapid.SampledFrom([]int{0, 20, 300, 3000, 20_000}).Draw(t, "longest")
	noisePercent := rapid.SampledFrom([]int{0, 30, 70, 100}).Draw(t, "noise") // the rest compresses
	for range rapid.IntRange(1, 40).Draw(t, "count") {
		m.lastID++
		item := wheel.Item{
			Key:     wheel.Key{Due: from + random.Int64N(spread), Rank: random.Int64N(2 * m.lastID), ID: m.lastID},
			Payload: bytes.Repeat([]byte{byte(m.lastID)}, random.IntN(longest+1)),
		}
		copy(item.Payload, wheeltest.Noise(item.ID, len(item.Payload)*noisePercent/100))
		m.items[which][item.ID] = item
		m.wheels[which].Add(item, m.now)
	}
}

func sameItem(a, b wheel.Item) bool { return a.Key == b.Key && bytes.Equal(a.Payload, b.Payload) }

// kept returns an item that outlives the wheel's loan.
func kept(item wheel.Item, ok bool) (wheel.Item, bool) {
	item.Payload = bytes.Clone(item.Payload)
	return item, ok
}

func (m *machine) Pop(t *rapid.T) { m.pop(t, anyWheel(t), rapid.IntRange(1, 30).Draw(t, "count")) }

func (m *machine) pop(t *rapid.T, which, count int) {
	want := m.sorted(which)
	var got []wheel.Item
	for range count {
		peeked, _ := kept(m.wheels[which].Peek())
		if item, ok := kept(m.wheels[which].Pop()); ok {
			if !sameItem(item, peeked) {
				t.Fatalf("peeked at %v, and popped %v", peeked.Key, item.Key)
			}
			got = append(got, item)
			delete(m.items[which], item.ID)
		}
	}
	if want = want[:min(count, len(want))]; !slices.EqualFunc(got, want, sameItem) {
		t.Fatalf("popped %v, want %v", got, want)
	}
}

// PutBack is what an aborted transaction does.
func (m *machine) PutBack(t *rapid.T) {
	w := m.wheels[anyWheel(t)]
	if item, ok := w.Pop(); ok {
		w.Add(item, m.now)
	}
}

func (m *machine) Discard(t *rapid.T) {
	which, random, oneIn := anyWheel(t), anyRandom(t), rapid.IntRange(1, 10).Draw(t, "one in")
	for _, item := range m.sorted(which) {
		if random.IntN(oneIn) == 0 {
			delete(m.items[which], item.ID)
			m.wheels[which].Discard(int64(len(item.Payload)))
		}
	}
}

func (m *machine) Scan(t *rapid.T) {
	which := anyWheel(t)
	scan := wheel.Scan{FromID: rapid.Int64Range(0, m.lastID).Draw(t, "from"), DueFrom: m.now + anySpan(t) - anySpan(t)}
	scan.BelowID = scan.FromID + rapid.Int64Range(0, m.lastID).Draw(t, "ids")
	want := maps.Clone(m.items[which])
	maps.DeleteFunc(want, func(id int64, item wheel.Item) bool {
		return id < scan.FromID || id >= scan.BelowID || item.Due < scan.DueFrom
	})
	got := map[int64]wheel.Item{}
	for !m.wheels[which].Scan(&scan, 500, func(item wheel.Item) bool { got[item.ID], _ = kept(item, true); return true }) {
		continue
	}
	if !maps.EqualFunc(got, want, sameItem) {
		t.Fatalf("the scan found %v, want %v", slices.Sorted(maps.Keys(got)), slices.Sorted(maps.Keys(want)))
	}
}

func (m *machine) Replace(t *rapid.T) {
	if which := anyWheel(t); anyRandom(t).IntN(5) == 0 {
		m.wheels[which].Drop()
		m.wheels[which], m.items[which] = m.store.NewWheel(m.live(which)), map[int64]wheel.Item{}
	}
}

func (m *machine) PassTime(t *rapid.T) {
	if first, ok := m.wheels[anyWheel(t)].First(); ok && rapid.Bool().Draw(t, "to the first item") {
		m.now = first.Due
	}
	m.now = max(0, m.now+anySpan(t)*rapid.SampledFrom([]int64{1, 0, -1}).Draw(t, "way"))
}

func (m *machine) Upkeep(t *rapid.T) {
	for range rapid.IntRange(1, 100).Draw(t, "steps") {
		m.store.Upkeep(m.now)
	}
}

// keyNumber makes keys that are spread evenly, and keys that differ only at the end.
func keyNumber(n uint64) wheel.IndexKey {
	if n%4 == 0 {
		return wheel.IndexKey{High: ^uint64(0) - n%3, Low: n}
	}
	return wheel.IndexKey{High: n * 0x9e3779b97f4a7c15, Low: n * 0xbf58476d1ce4e5b9}
}

const keyCount = 200

func (m *machine) Set(t *rapid.T) {
	random := anyRandom(t)
	for range rapid.IntRange(1, 100).Draw(t, "count") {
		key, value := keyNumber(random.Uint64N(keyCount)), bytes.Repeat([]byte{byte(random.Uint32())}, random.IntN(9))
		m.index[key] = value
		m.store.Set(key, value)
	}
}

func (m *machine) Get(t *rapid.T) {
	m.store.PrefetchIndex(slices.Collect(maps.Keys(m.index)))
	for n := range uint64(keyCount) {
		want, wanted := m.index[keyNumber(n)]
		got, found := m.store.Get(keyNumber(n))
		if !found && m.swept && isOdd(want) {
			continue
		}
		if found != wanted || !bytes.Equal(got, want) {
			t.Fatalf("key %d has %v (%t), want %v (%t)", n, got, found, want, wanted)
		}
	}
}

func isOdd(value []byte) bool { return len(value)%2 == 1 }

func (m *machine) Forget(t *rapid.T) {
	switch anyRandom(t).IntN(6) {
	case 0:
		m.store.ClearIndex()
		clear(m.index)
	case 1:
		m.store.SweepIndex(isOdd)
		m.swept = true
	}
}

func (m *machine) PrepareSave(*rapid.T) { m.store.PrepareSave(m.now) }

func (m *machine) Save(*rapid.T) {
	if !m.store.Saving() {
		m.store.Save(binary.BigEndian.AppendUint32(nil, uint32(len(m.saves))), m.now)
		m.saves = append(m.saves, save{m.clone(), [2]uint64{m.wheels[0].ID(), m.wheels[1].ID()}})
	}
}

func (m *machine) Apply(t *rapid.T) { m.backend.Apply(rapid.IntRange(1, 1000).Draw(t, "writes")) }

func (m *machine) Crash(t *rapid.T) {
	m.backend = m.backend.Crash(func(waiting int) int { return waiting - rapid.IntRange(0, waiting).Draw(t, "lost") })
	m.open(t)
}

func (m *machine) Reopen(t *rapid.T) {
	m.backend.Flush()
	m.Save(t)
	m.backend = m.backend.Crash(func(waiting int) int { return waiting })
	want := m.clone()
	if m.open(t); len(m.items[0]) != len(want.items[0]) || len(m.items[1]) != len(want.items[1]) {
		t.Fatal("the store opened as of an earlier save")
	}
}

func (m *machine) Check(t *rapid.T) {
	if err := m.store.Err(); err != nil {
		t.Fatal(err)
	}
	for _, w := range m.wheels {
		var forecast int64
		w.Spread(1<<62, func(_, _, count int64) { forecast += count })
		if forecast != w.Len() {
			t.Fatalf("the forecast has %d of %d items", forecast, w.Len())
		}
	}
}

func TestAStoreAgreesWithSortedListsAndAMap(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		m := &machine{backend: wheeltest.NewMemory(), now: epochMs}
		m.backend.Late = true
		m.open(t)
		t.Repeat(rapid.StateMachineActions(m))

		m.Get(t)
		for which := range m.wheels {
			m.pop(t, which, len(m.items[which])+1)
		}
		m.store.ClearIndex()
		m.Reopen(t)
		if m.backend.Flush(); len(m.backend.Stored) != 1 {
			t.Fatalf("an empty store has %d blobs, want only its manifest", len(m.backend.Stored))
		}
	})
}
