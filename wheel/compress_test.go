package wheel_test

import (
	"encoding/binary"
	"fmt"
	"math/rand/v2"
	"strconv"
	"testing"

	"example.com/kdelay/wheel"
	"example.com/kdelay/wheel/wheeltest"
)

// orderJSON returns some 200 bytes, of which all but the field names and a few words are random.
func orderJSON(random *rand.Rand) []byte {
	pick := func(words ...string) string { return words[random.IntN(len(words))] }
	return fmt.Appendf(nil, `{"order_id":"%08x-%04x-4%03x-a%03x-%012x","customer_id":%d,"amount":%d.%02d,"currency":%q,`+
		`"status":%q,"sku":"SKU-%06d","created_at":"2027-01-%02dT%02d:%02d:%02dZ","attempt":%d}`,
		random.Uint32(), random.IntN(1<<16), random.IntN(1<<12), random.IntN(1<<12), random.Int64N(1<<48),
		random.IntN(1e8), random.IntN(2000), random.IntN(100), pick("USD", "EUR", "GBP", "JPY"),
		pick("pending", "authorized", "shipped", "payment_failed"), random.IntN(1e6),
		1+random.IntN(28), random.IntN(24), random.IntN(60), random.IntN(60), random.IntN(5))
}

func randomValue(size int) func(*rand.Rand) []byte {
	return func(random *rand.Rand) []byte { return wheeltest.Noise(random.Int64(), size) }
}

// record is about what a relay adds for a record with a random key of 16 bytes and a
// deliver-at header. pendingBytes is the size of its key, value and header.
func record(random *rand.Rand, id, due int64, value []byte) (item wheel.Item, pendingBytes int) {
	payload := binary.AppendVarint([]byte{0, 0}, epochMs+id/500)
	for _, field := range [][]byte{wheeltest.Noise(random.Int64(), 16), value, []byte("deliver-at"), strconv.AppendInt(nil, due, 10)} {
		payload = append(binary.AppendUvarint(payload, uint64(len(field))+1), field...)
		pendingBytes += len(field)
	}
	return wheel.Item{Key: wheel.Key{Due: due, Rank: id, ID: id}, Payload: payload}, pendingBytes
}

// addRecords saves records that are due over 20 hours, and returns their pending bytes.
func addRecords(store *wheel.Store, w *wheel.Wheel, count int, value func(*rand.Rand) []byte) (pendingBytes int) {
	random := rand.New(rand.NewPCG(uint64(w.Len()), 1))
	for range count {
		item, size := record(random, w.Len(), epochMs+3_600_000+random.Int64N(72_000_000), value(random))
		w.Add(item, epochMs)
		pendingBytes += size
	}
	store.Save(nil, epochMs)
	return pendingBytes
}

func TestJSONTakesHalfItsSizeAndRandomValuesAreLeftAlone(t *testing.T) {
	backend := wheeltest.NewMemory()
	store, _ := openStore(t, backend, wheel.DefaultLimits())
	w := store.NewWheel(everything)
	pending := addRecords(store, w, 20_000, orderJSON)
	if backend.Bytes() > pending/2 || w.Bytes() < int64(pending) {
		t.Errorf("%d pending bytes of JSON take %d, and the wheel counts %d", pending, backend.Bytes(), w.Bytes())
	}
	for _, size := range []int{16, 200, 5000} {
		before, other := backend.Bytes(), store.NewWheel(everything)
		if addRecords(store, other, 1<<20/(size+50), randomValue(size)); int64(backend.Bytes()-before) < other.Bytes() {
			t.Errorf("random values of %d bytes were compressed from %d to %d", size, other.Bytes(), backend.Bytes()-before)
		}
	}
}

func TestWhatIsAboutToLeaveIsCompressedOnlyIfRoomIsShort(t *testing.T) {
	for _, capacity := range []int64{0, 64 << 20} {
		for _, due := range []int64{epochMs - 86_400_000, epochMs + 5000} {
			backend := wheeltest.NewMemory()
			backend.Capacity = capacity
			store, _ := openStore(t, backend, smallLimits())
			w := store.NewWheel(everything)
			for id := range int64(1000) {
				w.Add(textDue(due, id, 200), epochMs)
			}
			if store.Save(nil, epochMs); (int64(backend.Bytes()) < w.Bytes()) != (capacity > 0) {
				t.Errorf("with a capacity of %d, %d bytes due in %d ms take %d", capacity, w.Bytes(), due-epochMs, backend.Bytes())
			}
		}
	}
}

func TestAWheelCompressesAgainAfterRandomValues(t *testing.T) {
	backend := wheeltest.NewMemory()
	store, _ := openStore(t, backend, smallLimits())
	w := store.NewWheel(everything)
	addRecords(store, w, 10_000, randomValue(200))
	before := backend.Bytes()
	if pending := addRecords(store, w, 20_000, orderJSON); backend.Bytes()-before > pending*2/3 {
		t.Errorf("%d pending bytes of JSON take %d", pending, backend.Bytes()-before)
	}
}

// Here a cascade scatters each chunk into many that are too small to compress.
func TestACascadeThatExpandsChunksWaitsForRoom(t *testing.T) {
	const slotMs = 1 << 22
	const slot = (epochMs/slotMs + 10) * slotMs
	backend, limits := wheeltest.NewMemory(), smallLimits()
	backend.Capacity, limits.GatherBytes = 1<<20, 32<<10
	store, _ := openStore(t, backend, limits)
	w := store.NewWheel(everything)
	for id := int64(0); store.Room() > backend.Capacity/2; id++ {
		w.Add(wheel.Item{Key: wheel.Key{Due: slot + id*99_991%slotMs, Rank: id, ID: id}, Payload: make([]byte, 200)}, epochMs)
	}
	if w.Bytes() < 2*backend.Capacity {
		t.Fatalf("the wheel holds only %d bytes, which would fit uncompressed", w.Bytes())
	}
	cascaded := func() (all bool) {
		for range 2 { // a save can make room for more
			finishUpkeep(store, slot-slotMs/5)
		}
		for store.Room() > 0 && store.Upkeep(slot-slotMs/5) {
			finishUpkeep(store, slot-slotMs/5)
		}
		if backend.Starved() {
			t.Fatalf("a write waits, with a room of %d", store.Room())
		}
		all = true
		w.Spread(1<<62, func(_, widthMs, _ int64) { all = all && widthMs == 1024 })
		return all
	}
	if cascaded() {
		t.Error("the cascade has ended, though there is no room for that")
	}
	if backend.Capacity = 0; !cascaded() {
		t.Error("there is room, and the cascade has not ended")
	}
}

func TestCompressedChunksAreCleanedAsFarAsThereIsRoom(t *testing.T) {
	for name, test := range map[string]struct {
		liveOneIn  int64
		needsSpace bool
	}{"what is live may expand": {2, true}, "what is live fits in any case": {10, false}} {
		t.Run(name, func(t *testing.T) {
			backend := wheeltest.NewMemory()
			store, _ := openStore(t, backend, smallLimits())
			w := store.NewWheel(func(id int64) bool { return id%test.liveOneIn == 0 })
			// Longer values compress to a third.
			addRecords(store, w, 5000, func(random *rand.Rand) []byte { return append(orderJSON(random), make([]byte, 200)...) })
			before := backend.Bytes()
			w.Discard(w.Bytes() / 2)
			backend.Capacity = int64(before) * 5 / 4 // which leaves less than no room
			for range 20 {
				finishUpkeep(store, epochMs)
			}
			if cleaned := backend.Bytes() < before*3/4; cleaned == test.needsSpace || backend.Starved() {
				t.Errorf("without room, %d bytes became %d, and a write waits: %t", before, backend.Bytes(), backend.Starved())
			}
			backend.Capacity = 0
			if finishUpkeep(store, epochMs+1000); w.Len() != 5000/test.liveOneIn {
				t.Errorf("with room, %d items are left", w.Len())
			}
		})
	}
}
