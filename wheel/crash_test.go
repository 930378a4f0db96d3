package wheel_test

import (
	"bufio"
	"encoding/binary"
	"flag"
	"math/rand/v2"
	"os"
	"os/exec"
	"runtime"
	"testing"
	"time"

	"example.com/kdelay/wheel"
	"example.com/kdelay/wheel/disk"
)

var (
	kills      = flag.Int("kills", 12, "how often the crash test kills its process")
	victimsDir = flag.String("victim", "", "be that process, with a store in this directory")
)

// The victim keeps a queue of items with consecutive ids, and saves where it
// starts. Large items make Badger start, compact and delete files all the time.
const queueLength, queuedBytes = 300, 128 << 10

func openQueue(t *testing.T, dir string) (*disk.Disk, *wheel.Store, *wheel.Wheel, int64) {
	backend := openDisk(t, dir)
	store, state := openStore(t, backend, wheel.DefaultLimits())
	if state != nil {
		return backend, store, store.Wheel(1, everything), int64(binary.BigEndian.Uint64(state))
	}
	w := store.NewWheel(everything)
	for id := range int64(queueLength) {
		w.Add(itemDue(epochMs+id, id, queuedBytes), epochMs)
	}
	return backend, store, w, 0
}

func churn(t *testing.T) {
	_, store, w, first := openQueue(t, *victimsDir)
	for giveUp := time.Now().Add(time.Minute); time.Now().Before(giveUp); first++ {
		if first%50 == 0 && !store.Saving() {
			store.Save(binary.BigEndian.AppendUint64(nil, uint64(first)), epochMs)
		}
		if got, _ := w.Pop(); !sameItem(got, itemDue(epochMs+first, first, queuedBytes)) {
			t.Fatalf("popped %v, want id %d (%v)", got.Key, first, store.Err())
		}
		w.Add(itemDue(epochMs+first+queueLength, first+queueLength, queuedBytes), epochMs)
		await(t, "the disk catches up", func() bool { return !store.Full() })
	}
}

// A rebuild would be correct too, but can take minutes.
func TestAStoreOpensWholeWheneverItsProcessIsKilled(t *testing.T) {
	if *victimsDir != "" {
		churn(t)
		return
	}
	if runtime.GOOS != "linux" {
		t.Skip("elsewhere a store cannot tell a kill from a power cut")
	}
	dir, random := t.TempDir(), rand.New(rand.NewPCG(1, 1))
	for kill := range sized(*kills, min(*kills, 3)) {
		victim := exec.CommandContext(t.Context(), os.Args[0], "-test.run", t.Name(), "-victim", dir)
		output, err := victim.StdoutPipe()
		if err == nil {
			err = victim.Start()
		}
		if err != nil {
			t.Fatal(err)
		}
		time.Sleep(time.Duration(random.Int64N(int64(500 * time.Millisecond))))
		if err := victim.Process.Kill(); err != nil {
			t.Fatal(err)
		}
		for lines := bufio.NewScanner(output); lines.Scan(); {
			t.Errorf("before kill %d: %s", kill, lines.Text())
		}
		if _ = victim.Wait(); t.Failed() { // the error says that it was killed
			return
		}
	}

	backend, store, w, first := openQueue(t, dir)
	defer closeDisk(t, backend)
	for id := first; id < first+queueLength; id++ {
		if got, _ := w.Pop(); !sameItem(got, itemDue(epochMs+id, id, queuedBytes)) {
			t.Fatalf("popped %v, want id %d (%v)", got.Key, id, store.Err())
		}
	}
}
