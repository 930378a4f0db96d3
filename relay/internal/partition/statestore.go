package partition

import (
	"bytes"
	"encoding/gob"
	"fmt"
	"slices"

	"example.com/kdelay/wheel"
)

// StateStore holds the partitions that share a store, owned or not.
type StateStore struct {
	wheels     *wheel.Store
	group      string
	newLineage func() uint64

	partitions []*Partition
	byWheel    map[uint64]*Partition
	ticks      uint64 // orders asks, answers and what is heard

	scratch []byte
	found   []holder
}

// savedStore needs no migration: after any change to it or to the payload,
// raise savedVersion, and stores are built again from Kafka.
type savedStore struct {
	Version    int
	Group      string
	Partitions []state
}

const savedVersion = 2

// Open returns the ledger that a backend holds for a consumer group. newLineage
// returns random numbers. After an error the backend should be emptied.
func Open(backend wheel.Backend, limits wheel.Limits, group string, newLineage func() uint64) (*StateStore, error) {
	wheels, data, err := wheel.Open(backend, limits)
	if err != nil {
		return nil, err
	}
	l := &StateStore{wheels: wheels, group: group, newLineage: newLineage, byWheel: map[uint64]*Partition{}}
	if data == nil {
		return l, nil
	}
	var saved savedStore
	if err := gob.NewDecoder(bytes.NewReader(data)).Decode(&saved); err != nil || saved.Version != savedVersion {
		return nil, fmt.Errorf("%w: another release wrote it", wheel.ErrDamaged)
	}
	for _, state := range saved.Partitions {
		p := &Partition{store: l, state: state}
		p.wheel = wheels.Wheel(state.WheelID, p.isLive)
		l.partitions = append(l.partitions, p)
		l.byWheel[state.WheelID] = p
	}
	// Another group's checkpoints must never stand in for this one's.
	l.Forget(func(*Partition) bool { return saved.Group != group })
	return l, nil
}

// Err returns the store's failure. The ledger is of no more use after one.
func (l *StateStore) Err() error { return l.wheels.Err() }

// Full reports that the disk is behind, so that ingesting should wait.
func (l *StateStore) Full() bool { return l.wheels.Full() }

// AwaitsDisk reports that [StateStore.Upkeep] has stopped only until the disk catches up.
func (l *StateStore) AwaitsDisk() bool { return l.wheels.AwaitsDisk() }

// Pressed reports that [StateStore.Upkeep] should not be put off.
func (l *StateStore) Pressed() bool { return l.wheels.Pressed() }

// Upkeep does a small step of the store's own work, and reports whether there
// is more. Call it at least every second.
func (l *StateStore) Upkeep(now int64) bool {
	if l.wheels.WantsSave(now) {
		if l.wheels.PrepareSave(now) {
			return true
		}
		l.Save(now)
	}
	return l.wheels.Upkeep(now)
}

// Saving reports whether the last save is still on its way to the disk.
func (l *StateStore) Saving() bool { return l.wheels.Saving() }

// Save starts to record the ledger as it is now, unless it is [StateStore.Saving].
func (l *StateStore) Save(now int64) {
	if l.Saving() {
		return
	}
	l.tidyIndex()
	saved := savedStore{Version: savedVersion, Group: l.group}
	for _, p := range l.partitions {
		saved.Partitions = append(saved.Partitions, p.state)
	}
	var data bytes.Buffer
	if err := gob.NewEncoder(&data).Encode(saved); err != nil {
		panic(err) // the types are fixed, and a buffer takes any write
	}
	l.wheels.Save(data.Bytes(), now)
}

// Forget drops the partitions that are not owned and that unwanted picks.
func (l *StateStore) Forget(unwanted func(*Partition) bool) {
	l.partitions = slices.DeleteFunc(l.partitions, func(p *Partition) bool {
		if p.topic != nil || !unwanted(p) {
			return false
		}
		p.dropWheel()
		return true
	})
}

func (l *StateStore) tick() uint64 {
	l.ticks++
	return l.ticks
}
