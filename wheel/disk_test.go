package wheel_test

import (
	"bytes"
	"errors"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"example.com/kdelay/wheel"
	"example.com/kdelay/wheel/disk"
	"example.com/kdelay/wheel/wheeltest"
)

func openDisk(t *testing.T, dir string) *disk.Disk {
	t.Helper()
	backend, err := disk.Open(dir)
	if err != nil {
		t.Fatal(err)
	}
	return backend
}

func closeDisk(t *testing.T, backend *disk.Disk) {
	t.Helper()
	if err := backend.Close(); err != nil {
		t.Fatal(err)
	}
}

func await(t *testing.T, what string, done func() bool) {
	t.Helper()
	for giveUp := time.Now().Add(2 * time.Minute); !done(); time.Sleep(5 * time.Millisecond) {
		if time.Now().After(giveUp) {
			t.Fatal("gave up waiting until", what)
		}
	}
}

func TestBadgerAgreesWithASortedListAcrossReopening(t *testing.T) {
	const perRound = 3000
	rounds := sized[int64](12, 3)
	dir, random, now := t.TempDir(), rand.New(rand.NewPCG(1, 2)), int64(epochMs)
	var list []wheel.Item
	var wheelID uint64
	for round := range rounds {
		backend := openDisk(t, dir)
		store, state := openStore(t, backend, smallLimits())
		w := store.Wheel(wheelID, everything)
		if round == 0 {
			w = store.NewWheel(everything)
		} else if value, _ := store.Get(keyNumber(1)); !bytes.Equal(state, []byte{byte(round - 1)}) || !bytes.Equal(value, state) {
			t.Fatalf("round %d found the state %v and the value %v", round, state, value)
		}

		for n := range int64(perRound) {
			size := random.IntN(300)
			if round == 1 && n == 0 && !testing.Short() {
				size = 20 << 20 // more than one value of Badger's
			}
			item := itemDue(now+1+random.Int64N(min(int64(1)<<random.IntN(43), centuryMs)), round*perRound+n, size)
			list = append(list, item)
			w.Add(item, now)
		}
		slices.SortFunc(list, func(a, b wheel.Item) int { return a.Compare(b.Key) })
		leaving := len(list) / 2
		if round == rounds-1 {
			leaving = len(list)
		}
		for _, want := range list[:leaving] {
			now = want.Due
			store.Upkeep(now)
			if got, _ := w.Pop(); !sameItem(got, want) {
				t.Fatalf("round %d popped %v, want %v (%v)", round, got.Key, want.Key, store.Err())
			}
		}
		list, wheelID = list[leaving:], w.ID()
		store.Set(keyNumber(1), []byte{byte(round)})
		store.Save([]byte{byte(round)}, now)
		closeDisk(t, backend)
	}
}

func TestDiskSpaceComesBackAfterADrain(t *testing.T) {
	const count, payloadBytes = 200, 1 << 20
	backend := openDisk(t, t.TempDir())
	defer closeDisk(t, backend)
	store, _ := openStore(t, backend, wheel.DefaultLimits())
	w := store.NewWheel(everything)
	for id := range int64(count) {
		w.Add(itemDue(epochMs+id, id, payloadBytes), epochMs)
		await(t, "the disk catches up", func() bool { return !store.Full() })
	}
	store.Save(nil, epochMs)
	await(t, "the save is written", func() bool { return !store.Saving() })
	if used := backend.Usage().Bytes; used < count*payloadBytes {
		t.Fatalf("the store says that it takes only %d bytes", used)
	}

	for range count {
		w.Pop()
	}
	store.Save(nil, epochMs)
	await(t, "the space is back", func() bool { return backend.Usage().Bytes < count*payloadBytes/4 })
}

func TestAStoreThatWasOpenWhenTheMachineStoppedIsNotTrusted(t *testing.T) {
	dir := t.TempDir()
	closeDisk(t, openDisk(t, dir))
	if err := os.WriteFile(filepath.Join(dir, "open-an-earlier-boot"), nil, 0o600); err != nil {
		t.Fatal(err)
	}
	if _, err := disk.Open(dir); !errors.Is(err, wheel.ErrDamaged) {
		t.Errorf("opening it gave %v", err)
	}
}

func TestABlobThatWasViewedReadsRightAfterItIsReplacedOrMoved(t *testing.T) {
	const count, blobBytes, keptEvery = 200, 1 << 20, 20
	backend := openDisk(t, t.TempDir())
	defer closeDisk(t, backend)
	var submitted uint64
	apply := func(write *wheel.Write) {
		backend.Submit(write)
		submitted++
		await(t, "the write applies", func() bool { applied, err := backend.Applied(); return applied == submitted || err != nil })
	}
	expect := func(id uint64, seed int64) {
		t.Helper()
		var got []byte
		err := backend.View(id, func(value []byte) error {
			if got = bytes.Clone(value); len(got) == 0 {
				return wheel.ErrDamaged // as a store's checksum would find
			}
			return nil
		})
		if err != nil || !bytes.Equal(got, wheeltest.Noise(seed, blobBytes)) {
			t.Fatalf("blob %d is not as it was last put; the error is %v", id, err)
		}
	}
	put := func(id uint64, seed int64) {
		t.Helper()
		apply(&wheel.Write{Put: []wheel.Blob{{ID: id, Value: wheeltest.Noise(seed, blobBytes)}}})
		expect(id, seed)
	}

	put(0, -1)
	var dead []uint64
	for id := range uint64(count) {
		if put(id, int64(id)); id%keptEvery != 0 {
			dead = append(dead, id)
		}
	}
	apply(&wheel.Write{Delete: dead})
	await(t, "collection has moved the rest", func() bool { return backend.Usage().Bytes < count*blobBytes/2 })
	for id := uint64(0); id < count; id += keptEvery {
		expect(id, int64(id))
	}
}
