package wheel_test

import (
	"errors"
	"math"
	"math/rand/v2"
	"runtime"
	"testing"

	"example.com/kdelay/wheel"
	"example.com/kdelay/wheel/wheeltest"
)

func everything(int64) bool { return true }

// sized picks a test's size. The short one is for the race detector, which makes
// every byte cost some ten times as much.
func sized[T any](full, short T) T {
	if testing.Short() {
		return short
	}
	return full
}

func openStore(t *testing.T, backend wheel.Backend, limits wheel.Limits) (*wheel.Store, []byte) {
	t.Helper()
	store, state, err := wheel.Open(backend, limits)
	if err != nil {
		t.Fatal(err)
	}
	return store, state
}

func smallLimits() wheel.Limits {
	return wheel.Limits{ChunkBytes: 16 << 10, GatherBytes: 256 << 10, BacklogBytes: 1 << 20, WindowBytes: 1 << 20, IndexChanges: 1000}
}

func itemDue(due, id int64, payloadBytes int) wheel.Item {
	return wheel.Item{Key: wheel.Key{Due: due, Rank: id, ID: id}, Payload: wheeltest.Noise(id, payloadBytes)}
}

// finishUpkeep leaves a store on a backend that applies at once with nothing to do.
func finishUpkeep(store *wheel.Store, now int64) {
	for store.Upkeep(now) {
		continue
	}
	store.Save(nil, now)
}

func liveHeap() int {
	var stats runtime.MemStats
	runtime.GC()
	runtime.ReadMemStats(&stats)
	return int(stats.HeapAlloc)
}

func TestItemsCascadeThroughEveryLevelAheadOfTheirTime(t *testing.T) {
	const due = epochMs + centuryMs
	store, _ := openStore(t, wheeltest.NewMemory(), smallLimits())
	w := store.NewWheel(everything)
	w.Add(itemDue(due, 1, 10), epochMs)
	w.Add(itemDue(due-2000, 2, 10), epochMs) // or the chunk would be a peak, and skip the levels

	widths := map[int64]bool{}
	var widthMs int64
	for aheadMs := int64(centuryMs); aheadMs > 10_000; aheadMs /= 2 {
		finishUpkeep(store, due-aheadMs)
		w.Spread(due+1, func(_, width, _ int64) { widthMs, widths[width] = width, true })
	}
	// A forecast is a level finer than its slot, so levels 0 and 1 look alike.
	if len(widths) != 5 || widthMs != 1024 {
		t.Errorf("the item's time was known to within %v ms, and last to within %d", widths, widthMs)
	}
}

func TestKeysOfEverySizeComeBack(t *testing.T) {
	store, _ := openStore(t, wheeltest.NewMemory(), smallLimits())
	w := store.NewWheel(everything)
	for shift := range 64 {
		n := int64(math.MaxInt64 >> shift)
		for _, key := range []wheel.Key{{Due: n >> 1}, {Rank: n}, {ID: n}, {Due: n >> 1, Rank: -1, ID: n >> 1}} {
			want := wheel.Item{Key: key, Payload: wheeltest.Noise(n, shift*5)}
			w.Add(want, epochMs)
			if got, _ := w.Pop(); !sameItem(got, want) {
				t.Errorf("added %v, and popped %v", want.Key, got.Key)
			}
		}
	}
}

// coldDisk counts the views of blobs that were not warmed before.
type coldDisk struct {
	*wheeltest.Memory
	warmedBy   map[uint64]uint64 // blob to write
	writes     uint64
	warm, cold int
}

func (d *coldDisk) Submit(write *wheel.Write) {
	d.writes++
	for _, id := range write.Prefetch {
		d.warmedBy[id] = d.writes
	}
	d.Memory.Submit(write)
}

func (d *coldDisk) View(id uint64, read func([]byte) error) error {
	if applied, _ := d.Applied(); d.warmedBy[id] == 0 || d.warmedBy[id] > applied {
		d.cold++
	} else {
		d.warm++
	}
	return d.Memory.View(id, read)
}

func TestACascadeNeverWaitsForARead(t *testing.T) {
	const count, slotMs = 20_000, 1 << 16
	const slot = (epochMs/slotMs + 10) * slotMs
	disk := &coldDisk{Memory: wheeltest.NewMemory(), warmedBy: map[uint64]uint64{}}
	store, _ := openStore(t, disk, smallLimits())
	wheels := []*wheel.Wheel{store.NewWheel(everything), store.NewWheel(everything)}
	for id := range int64(count) {
		wheels[id%2].Add(itemDue(slot+id*997%slotMs, id, 200), epochMs)
	}
	store.Save(nil, epochMs)
	chunks := len(disk.Stored) - 1 // the manifest is the other blob

	// A write applies only once upkeep can do nothing more without it.
	for disk.Late = true; ; disk.Apply(1) {
		for store.Upkeep(slot - slotMs/5) {
			continue
		}
		if !store.AwaitsDisk() {
			break
		}
	}
	if disk.cold != 0 || disk.warm != chunks {
		t.Errorf("of %d chunks, the cascade read %d warm and %d cold", chunks, disk.warm, disk.cold)
	}
}

func TestASaveLeavesInMemoryWhatIsAboutToLeave(t *testing.T) {
	disk := &coldDisk{Memory: wheeltest.NewMemory()}
	store, _ := openStore(t, disk, smallLimits())
	w := store.NewWheel(everything)
	w.Add(itemDue(epochMs+1000, 0, 200), epochMs)
	w.Add(itemDue(epochMs+10_000, 1, 200), epochMs)
	store.Save(nil, epochMs)
	if store.Saving() {
		t.Fatal("the save has not ended")
	}
	for id := range 2 {
		if item, _ := w.Pop(); item.ID != int64(id) || len(item.Payload) != 200 || disk.cold != id {
			t.Errorf("popped %v after %d reads, want id and reads of %d", item.Key, disk.cold, id)
		}
	}
}

// textDue is an item that compresses.
func textDue(due, id int64, payloadBytes int) wheel.Item {
	item := itemDue(due, id, payloadBytes)
	clear(item.Payload[payloadBytes/4:])
	return item
}

func TestAPeakInOneMillisecondStreamsInBoundedMemory(t *testing.T) {
	t.Run("random", func(t *testing.T) { streamAPeak(t, itemDue, sized(300_000, 60_000)) })
	t.Run("compressed", func(t *testing.T) { streamAPeak(t, textDue, sized(100_000, 10_000)) })
}

func streamAPeak(t *testing.T, newItem func(due, id int64, payloadBytes int) wheel.Item, count int) {
	const payloadBytes, mostHeap = 200, 6 << 20
	backend := wheeltest.NewMemory()
	store, _ := openStore(t, backend, smallLimits())
	w := store.NewWheel(everything)
	before := liveHeap()
	// Shuffled ranks make every chunk take part in the merge from start to end.
	for _, id := range rand.New(rand.NewPCG(1, 1)).Perm(count) {
		w.Add(newItem(epochMs+3_600_000, int64(id), payloadBytes), epochMs)
		if store.Full() {
			t.Fatal("the store is full, though its disk keeps up")
		}
	}
	for id := range int64(count) {
		if item, ok := w.Pop(); !ok || item.ID != id {
			t.Fatalf("popped %v (%t), want id %d", item.Key, ok, id)
		}
		if id%int64(count/4) != 0 {
			continue
		}
		// The allocator rounds the backend's own blobs up by as much as an eighth.
		if used := liveHeap() - before - backend.Bytes()*9/8; used > mostHeap {
			t.Fatalf("after %d items the store holds %d bytes", id, used)
		}
	}
}

func TestTheDiskFollowsWhatIsLive(t *testing.T) {
	const count, payloadBytes = 20_000, 200
	backend := wheeltest.NewMemory()
	store, _ := openStore(t, backend, smallLimits())
	w := store.NewWheel(func(id int64) bool { return id%10 == 0 })
	for id := range int64(count) {
		if w.Add(itemDue(epochMs+86_400_000+id*1000, id, payloadBytes), epochMs); id%10 != 0 {
			w.Discard(payloadBytes)
		}
	}
	finishUpkeep(store, epochMs)
	if live := count / 10 * payloadBytes; backend.Bytes() > live*5/4 {
		t.Errorf("%d bytes are stored for %d live ones", backend.Bytes(), live)
	}
}

func TestATrickleDoesNotLeaveAChunkForEachSave(t *testing.T) {
	const saves = 2000
	backend := wheeltest.NewMemory()
	store, _ := openStore(t, backend, smallLimits())
	w := store.NewWheel(everything)
	for id := range int64(saves) {
		w.Add(itemDue(epochMs+centuryMs, id, 20), epochMs+id*1000)
		finishUpkeep(store, epochMs+id*1000)
	}
	if len(backend.Stored) > saves/20 {
		t.Errorf("%d saves left %d blobs", saves, len(backend.Stored))
	}
}

func TestTheIndexFollowsItsKeysAndNotItsChanges(t *testing.T) {
	const keys = 3000
	changes := sized(200_000, 40_000)
	backend := wheeltest.NewMemory()
	store, _ := openStore(t, backend, smallLimits())
	for n := range uint64(changes) {
		store.Set(keyNumber(n%keys), make([]byte, 1+n%2))
		store.Upkeep(epochMs)
	}
	if finishUpkeep(store, epochMs); store.IndexLen() > 5*keys {
		t.Errorf("the index has %d entries for %d keys", store.IndexLen(), keys)
	}
	store.SweepIndex(isOdd) // which leaves 20 bytes an entry, and a filter that is sized for all before it
	if finishUpkeep(store, epochMs); store.IndexLen() != keys/2 || backend.Bytes() > keys/2*20+5*keys*2 {
		t.Errorf("a sweep left %d entries in %d bytes, want %d entries", store.IndexLen(), backend.Bytes(), keys/2)
	}
}

func TestANewKeySeldomReadsTheDisk(t *testing.T) {
	const runs, lookups = 10, 20_000
	disk, random := &coldDisk{Memory: wheeltest.NewMemory()}, rand.New(rand.NewPCG(1, 1))
	store, _ := openStore(t, disk, smallLimits())
	for range runs * smallLimits().IndexChanges {
		store.Set(wheel.IndexKey{High: random.Uint64(), Low: random.Uint64()}, nil)
	}
	if err := store.Err(); err != nil { // which also learns that the runs are on disk
		t.Fatal(err)
	}
	for range lookups {
		store.Get(wheel.IndexKey{High: random.Uint64(), Low: random.Uint64()})
	}
	if disk.cold == 0 || disk.cold > runs*lookups/500 {
		t.Errorf("%d lookups in %d runs read %d blobs", lookups, runs, disk.cold)
	}
}

func TestAStoreIsFullUntilTheDiskAndTheUpkeepCatchUp(t *testing.T) {
	backend := wheeltest.NewMemory()
	backend.Late = true
	store, _ := openStore(t, backend, smallLimits())
	w := store.NewWheel(everything)
	for id := range int64(10_000) {
		w.Add(itemDue(epochMs, id, 200), epochMs)
	}
	if !store.Full() {
		t.Error("2 MB wait for the disk, and the store is not full")
	}
	if backend.Flush(); store.Full() {
		t.Error("all is written, and the store is still full")
	}

	backend.Late = false
	for n := range uint64(50 * smallLimits().IndexChanges) {
		store.Set(keyNumber(n), nil)
	}
	if !store.Full() {
		t.Error("a lookup has 50 runs to search, and the store is not full")
	}
	if finishUpkeep(store, epochMs); store.Full() {
		t.Error("the index is compacted, and the store is still full")
	}
}

func TestDamageToAnyBlobIsFound(t *testing.T) {
	const count = 1500
	for name, damage := range map[string]func(stored map[uint64][]byte, id uint64){
		"a flipped bit": func(stored map[uint64][]byte, id uint64) { stored[id][len(stored[id])/2] ^= 1 },
		"a lost end":    func(stored map[uint64][]byte, id uint64) { stored[id] = stored[id][:len(stored[id])/2] },
	} {
		build := func() (*wheeltest.Memory, uint64) {
			backend := wheeltest.NewMemory()
			store, _ := openStore(t, backend, smallLimits())
			w := store.NewWheel(everything)
			for id := range int64(count) {
				if id < count/2 {
					w.Add(itemDue(epochMs+id*10, id, 50), epochMs)
				} else {
					w.Add(textDue(epochMs+centuryMs+id, id, 200), epochMs)
				}
				store.Set(keyNumber(uint64(id)), []byte("value"))
			}
			store.Save(nil, epochMs)
			return backend, w.ID()
		}
		sound, _ := build()
		for id := range sound.Stored {
			backend, wheelID := build()
			damage(backend.Stored, id)
			store, _, err := wheel.Open(backend, smallLimits())
			if err == nil {
				w := store.Wheel(wheelID, everything)
				for n := range uint64(count) {
					w.Pop()
					store.Get(keyNumber(n))
				}
				err = store.Err()
			}
			if !errors.Is(err, wheel.ErrDamaged) {
				t.Errorf("%s in blob %d gave %v", name, id, err)
			}
		}
	}
}

func TestTrimDropsDeadItemsInBoundedSteps(t *testing.T) {
	const count, payloadBytes, maxBytes = 20_000, 200, 32 << 10
	backend := &coldDisk{Memory: wheeltest.NewMemory()}
	store, _ := openStore(t, backend, smallLimits())
	w := store.NewWheel(func(id int64) bool { return id == count-1 })
	for _, id := range rand.New(rand.NewPCG(1, 1)).Perm(count) {
		w.Add(itemDue(epochMs, int64(id), payloadBytes), epochMs)
	}
	store.Save(nil, epochMs)
	if head, ok := w.Head(); !ok || head.ID != 0 || backend.cold != 0 {
		t.Fatalf("the head is %v (%t) after %d reads, want id 0 after none", head, ok, backend.cold)
	}
	for done := false; !done; {
		items, reads := w.Len(), backend.cold
		done = w.Trim(maxBytes)
		items, reads = items-w.Len(), backend.cold-reads
		if items < 1 || items > maxBytes/payloadBytes+1 || reads > 16 {
			t.Fatalf("a step dropped %d items in %d reads", items, reads)
		}
	}
	if head, ok := w.Head(); !ok || head.ID != count-1 {
		t.Errorf("the head is %v (%t), want the live item", head, ok)
	}
}

func TestAWriteThatDoesNotFitWaitsForRoom(t *testing.T) {
	backend := wheeltest.NewMemory()
	backend.Capacity = 1 << 20
	store, _ := openStore(t, backend, smallLimits())
	w := store.NewWheel(everything)
	for store.Room() > 0 {
		w.Add(itemDue(epochMs, w.Len(), 200), epochMs)
	}
	if store.Save(nil, epochMs); store.Saving() || w.Bytes() < backend.Capacity/2 {
		t.Fatalf("the room ran out at %d bytes, and the save waits: %t", w.Bytes(), store.Saving())
	}
	w.Add(itemDue(epochMs, w.Len(), 1<<19), epochMs)
	if store.Save(nil, epochMs); !store.Saving() || store.Room() > -1<<18 {
		t.Fatalf("half a MiB too much left a room of %d, and the save waits: %t", store.Room(), store.Saving())
	}
	if backend.Capacity *= 2; store.Saving() || store.Room() <= 0 {
		t.Errorf("a larger volume left a room of %d, and the save waits: %t", store.Room(), store.Saving())
	}
}

// A write that waited would keep out the save that frees the space for it.
func TestUpkeepOnAFullStoreNeverRunsOutOfSpace(t *testing.T) {
	const laterMs = epochMs + 30*86_400_000
	backend := wheeltest.NewMemory()
	backend.Capacity = 4 << 20
	store, _ := openStore(t, backend, smallLimits())
	w := store.NewWheel(func(id int64) bool { return id%2 == 0 })
	keepUp := func(now int64) {
		for busy := true; busy; busy = store.Upkeep(now) || store.WantsSave(epochMs) {
			if store.WantsSave(epochMs) { // time stands still, so this is for room
				store.Save(nil, epochMs)
			}
			if backend.Starved() {
				t.Fatalf("a write waits, with a room of %d", store.Room())
			}
		}
	}
	for id := int64(0); store.Room() > 0; id++ {
		w.Add(itemDue(laterMs+id*997%600_000, id, 50), epochMs)
		store.Set(keyNumber(uint64(id)), make([]byte, 30))
		keepUp(epochMs)
	}
	held := w.Len()
	store.SweepIndex(isOdd) // which writes the whole index again
	if keepUp(laterMs); w.Len() != (held+1)/2 || store.Room() < backend.Capacity/16 {
		t.Errorf("the cascade left %d of %d items, and a room of %d", w.Len(), held, store.Room())
	}
}

func TestAScanAndACleaningOfTinyChunksGoInBoundedSteps(t *testing.T) {
	const count, mostReads = 3000, 300
	backend := &coldDisk{Memory: wheeltest.NewMemory()}
	store, _ := openStore(t, backend, wheel.Limits{ChunkBytes: 256 << 10, BacklogBytes: 1 << 20}) // each item is written at once
	w := store.NewWheel(everything)
	for id := range int64(count) {
		w.Add(itemDue(epochMs+centuryMs, id, 1), epochMs)
	}
	store.Save(nil, epochMs)
	inSteps := func(step func() (more bool)) {
		t.Helper()
		for more := store.Err() == nil; more; {
			before := backend.cold
			if more = step(); backend.cold-before > mostReads {
				t.Fatalf("a step read %d chunks", backend.cold-before)
			}
		}
	}

	scan, found := wheel.Scan{BelowID: count}, map[int64]bool{}
	inSteps(func() bool {
		return !w.Scan(&scan, 1<<20, func(item wheel.Item) bool { found[item.ID] = true; return true })
	})
	inSteps(func() bool { return store.Upkeep(epochMs) })
	if len(found) != count || backend.cold != 2*count {
		t.Errorf("the scan found %d of %d items, and the two read %d chunks", len(found), count, backend.cold)
	}
}
