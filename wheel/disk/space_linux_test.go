package disk_test

import (
	"math"
	"math/rand/v2"
	"path/filepath"
	"testing"
)

const (
	itemBytes   = 1000
	dayMs       = 86_400_000
	laterMs     = epochMs + 30*dayMs
	marginBytes = 4 << 20 // what Disk.Room calls safe
)

// awaitRoom keeps the store up until it has more than so much room.
func (o *owner) awaitRoom(overBytes int64) {
	o.t.Helper()
	await(o.t, "there is room", func() bool {
		o.upkeep(epochMs)
		must(o.t, o.store.Err())
		return o.store.Room() > overBytes && !o.store.Full()
	})
}

func TestTwiceAVolumeStreamsThroughIt(t *testing.T) {
	if testing.Short() {
		t.Skip("writes half a gigabyte")
	}
	const count = 240_000_000 / itemBytes
	random := rand.New(rand.NewPCG(1, 1))
	for name, dueOf := range map[string]func(n int) int64{
		"in order": func(n int) int64 { return epochMs - dayMs + int64(n) },
		"shuffled": func(int) int64 { return epochMs - random.Int64N(dayMs) },
	} {
		t.Run(name, func(t *testing.T) {
			o := openOwner(t, filepath.Join(mountVolume(t, "size=128m"), "store"))
			w := o.store.NewWheel(everything)
			var added, taken int
			var most int64
			// Items leave only while there is no room, so the volume stays as full as it gets.
			for taken < count {
				await(t, "the disk catches up", func() bool { return !o.store.Full() && !o.store.Saving() })
				must(t, o.store.Err())
				if added < count && o.store.Room() > 0 {
					for end := added + 100; added < end; added++ {
						o.add(w, dueOf(added), itemBytes)
					}
				} else if most = max(most, w.Bytes()); w.Len() > 0 {
					taken += o.pop(w, 100, itemBytes)
				} else {
					o.awaitRoom(0)
				}
				o.upkeep(epochMs)
			}
			if most < 64<<20 {
				t.Errorf("the store held only %d bytes when its room ran out", most)
			}
			must(t, o.backend.Close())
		})
	}
}

func TestASmallWheelGoesOnBesideOneThatTakesAllTheRoom(t *testing.T) {
	sizes, rounds := []string{"64m", "128m"}, int64(1500)
	if testing.Short() {
		sizes, rounds = sizes[:1], 400
	}
	for _, size := range sizes {
		t.Run(size, func(t *testing.T) {
			o := openOwner(t, filepath.Join(mountVolume(t, "size="+size), "store"))
			large, small := o.store.NewWheel(everything), o.store.NewWheel(everything)
			random := rand.New(rand.NewPCG(1, 1))
			// The two share every log file, and the large one takes any room that comes free.
			for round := range rounds {
				for n := 0; n < 100 && o.store.Room() > 0; n++ {
					o.add(large, laterMs+random.Int64N(600_000), itemBytes)
				}
				o.awaitRoom(-marginBytes)
				for range 100 {
					o.add(small, epochMs+round, itemBytes)
				}
				if round >= 20 && o.pop(small, 100, itemBytes) != 100 {
					t.Fatal("the small wheel lost items:", o.store.Err())
				}
				if round%5 == 0 {
					o.save("")
				}
			}
			if room := o.store.Room(); room > 1<<20 {
				t.Errorf("the large wheel left a room of %d", room)
			}

			// A cascade writes all of it again.
			held := int(large.Len())
			await(t, "the cascade ends", func() bool {
				o.upkeep(laterMs)
				return !o.store.AwaitsDisk() && !o.store.Upkeep(laterMs) && !o.store.WantsSave(epochMs) && !o.store.Saving()
			})
			large.Spread(math.MaxInt64, func(_, widthMs, _ int64) {
				if widthMs > 1024 {
					t.Fatalf("some items are still known only to within %d ms", widthMs)
				}
			})
			if taken := o.pop(large, held+1, itemBytes); taken != held {
				t.Errorf("the large wheel gave back %d of %d items: %v", taken, held, o.store.Err())
			}
			must(t, o.backend.Close())
		})
	}
}

func TestRoomFollowsAnotherProgramAndAWriteWaitsForIt(t *testing.T) {
	root := mountVolume(t, "size=128m")
	o := openOwner(t, filepath.Join(root, "store"))
	w := o.store.NewWheel(everything)
	o.awaitRoom(64 << 20)

	fill(t, root, 12<<20) // under the reserve, and over what fails the store
	await(t, "the idle store has no room", func() bool { return o.store.Room() < -marginBytes })
	o.add(w, epochMs, itemBytes)
	o.store.Save(nil, epochMs)
	await(t, "the write waits", func() bool { return o.backend.Usage().Starved })
	if !o.store.Saving() {
		t.Fatal("the save has ended:", o.store.Err())
	}

	removeAll(t, root+"/ballast")
	o.awaitRoom(64 << 20)
	if o.save(""); o.backend.Usage().Starved || o.pop(w, 2, itemBytes) != 1 {
		t.Error("the store is still starved, or lost its item")
	}
	must(t, o.backend.Close())
}

func TestGarbageInTheNewestLogFileIsReclaimedForAWriteThatWaits(t *testing.T) {
	root := mountVolume(t, "size=256m")
	o := openOwner(t, filepath.Join(root, "store"))
	w := o.store.NewWheel(everything)
	for range 6 { // of a log file's 8 MiB
		o.add(w, epochMs, 1<<20)
	}
	o.save("")
	w.Drop()
	o.save("")

	fill(t, root, 31<<20) // the reserve is 32 MiB
	o.save("")
	must(t, o.backend.Close())
}
