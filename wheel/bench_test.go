package wheel_test

import (
	"math/rand/v2"
	"syscall"
	"testing"
	"time"

	"example.com/kdelay/wheel"
	"example.com/kdelay/wheel/disk"
)

func processCPU(b *testing.B) time.Duration {
	var usage syscall.Rusage
	if err := syscall.Getrusage(syscall.RUSAGE_SELF, &usage); err != nil {
		b.Fatal(err)
	}
	return time.Duration(usage.Utime.Nano() + usage.Stime.Nano())
}

// BenchmarkInAndOut files records with 200-byte values, due at random over an hour, then lets
// the hour pass, with its cascades and saves. cpu-ns/item counts every thread.
// Run it with -benchtime 3000000x.
func BenchmarkInAndOut(b *testing.B) {
	b.Run("random", func(b *testing.B) { inAndOut(b, randomValue(200)) })
	b.Run("JSON", func(b *testing.B) { inAndOut(b, orderJSON) })
}

func inAndOut(b *testing.B, value func(*rand.Rand) []byte) {
	const start, hour, stepMs = 1_800_000_000_000, 3_600_000, 250
	backend, err := disk.Open(b.TempDir())
	if err != nil {
		b.Fatal(err)
	}
	store, _, err := wheel.Open(backend, wheel.DefaultLimits())
	if err != nil {
		b.Fatal(err)
	}
	w := store.NewWheel(func(int64) bool { return true })
	lastSave := time.Now()
	keepUp := func(now int64) {
		finishSteps(store, now)
		if time.Since(lastSave) > time.Second && !store.Saving() {
			store.Save(nil, now)
			lastSave = time.Now()
		}
	}
	// The payloads repeat, but too seldom for one chunk to have many twice.
	random, payloads, pendingBytes := rand.New(rand.NewPCG(1, 1)), make([][]byte, 1<<16), 0
	for i := range payloads {
		item, size := record(random, int64(i), start+random.Int64N(hour), value(random))
		payloads[i], pendingBytes = item.Payload, pendingBytes+size
	}

	before := processCPU(b)
	b.ResetTimer()
	for id := range int64(b.N) {
		w.Add(wheel.Item{Key: wheel.Key{Due: start + random.Int64N(hour), Rank: id, ID: id}, Payload: payloads[id%int64(len(payloads))]}, start)
		if id%5000 == 0 {
			keepUp(start)
		}
	}
	b.ReportMetric(float64(processCPU(b)-before)/float64(b.N), "in-cpu-ns/item")
	b.ReportMetric(float64(backend.Usage().Bytes)/float64(b.N)/float64(pendingBytes/len(payloads)), "disk/pending")
	taken := 0
	for now := int64(start); now <= start+hour; now += stepMs {
		keepUp(now)
		for key, ok := w.First(); ok && key.Due <= now; key, ok = w.First() {
			if item, _ := w.Pop(); len(item.Payload) == len(payloads[item.ID%int64(len(payloads))]) {
				taken++
			}
		}
	}
	if err := backend.Close(); err != nil || store.Err() != nil || taken != b.N {
		b.Fatalf("took %d of %d items: %v, %v", taken, b.N, err, store.Err())
	}
	b.ReportMetric(float64(processCPU(b)-before)/float64(b.N), "cpu-ns/item")
}

// BenchmarkIndex looks up a new key and sets it, as each record with an id does,
// with the compactions that follow. Run it with -benchtime 3000000x.
func BenchmarkIndex(b *testing.B) {
	backend, err := disk.Open(b.TempDir())
	if err != nil {
		b.Fatal(err)
	}
	store, _, err := wheel.Open(backend, wheel.DefaultLimits())
	if err != nil {
		b.Fatal(err)
	}
	random, value := rand.NewChaCha8([32]byte{}), make([]byte, 20)
	before := processCPU(b)
	for n := range b.N {
		key := wheel.IndexKey{High: random.Uint64(), Low: random.Uint64()}
		if _, found := store.Get(key); found {
			b.Fatal("found a key that was never set")
		}
		if store.Set(key, value); n%5000 == 0 {
			finishSteps(store, 0)
		}
		if n%500_000 == 0 && !store.Saving() {
			store.Save(nil, 0)
		}
	}
	if err := backend.Close(); err != nil {
		b.Fatal(err)
	}
	b.ReportMetric(float64(processCPU(b)-before)/float64(b.N), "cpu-ns/item")
}

func finishSteps(store *wheel.Store, now int64) {
	for store.Upkeep(now) || store.AwaitsDisk() {
		if store.AwaitsDisk() {
			time.Sleep(time.Millisecond)
		}
	}
}
