package partition

import (
	"bytes"
	"encoding/gob"
	"fmt"
	"math/bits"
	"slices"
	"time"

	"example.com/kdelay/wheel"
)

// StateStore holds the partitions that share a store, held or not.
type StateStore struct {
	wheels      *wheel.Store
	group       string
	marginBytes int64 // what small partitions may hold, though the disk has no room
	newLineage  func() uint64

	largestRoom int64 // that a partition has had, on a disk that was short of it

	tenure     Tenure
	partitions []*Partition
	byIndexID  map[uint64]*Partition
	ticks      uint64 // orders requests, end offsets and id events

	scratch []byte
	found   []holder

	lookahead idLookahead
}

// savedStore needs no migration: after any change to it or to the payload,
// raise savedVersion, and stores are built again from Kafka.
type savedStore struct {
	Version    int
	Group      string
	Tenure     Tenure
	Partitions []state
}

const savedVersion = 7

// Open returns the store that a backend holds for a consumer group. newLineage
// returns random numbers. After an error the backend should be emptied.
func Open(backend wheel.Backend, limits wheel.Limits, group string, newLineage func() uint64) (*StateStore, error) {
	wheels, data, err := wheel.Open(backend, limits)
	if err != nil {
		return nil, err
	}
	s := &StateStore{wheels: wheels, group: group, newLineage: newLineage, byIndexID: map[uint64]*Partition{}, marginBytes: int64(limits.BacklogBytes / 4)}
	if data == nil {
		return s, nil
	}
	var saved savedStore
	if err := gob.NewDecoder(bytes.NewReader(data)).Decode(&saved); err != nil || saved.Version != savedVersion {
		return nil, fmt.Errorf("%w: another release wrote it", wheel.ErrDamaged)
	}
	for _, state := range saved.Partitions {
		p := &Partition{store: s, state: state}
		p.wheel = wheels.Wheel(state.WheelID, p.isLive)
		s.partitions = append(s.partitions, p)
		s.byIndexID[state.IndexID] = p
	}
	// Another group's checkpoints must never stand in for this one's.
	s.Forget(func(*Partition) bool { return saved.Group != group })
	if saved.Group == group {
		s.tenure = saved.Tenure
	}
	return s, nil
}

// Err returns the store's failure. It is of no more use after one.
func (s *StateStore) Err() error { return s.wheels.Err() }

// Full reports that the disk is behind, so that ingesting should wait.
func (s *StateStore) Full() bool { return s.wheels.Full() }

// AwaitsDisk reports that [StateStore.Upkeep] has stopped only until the disk catches up.
func (s *StateStore) AwaitsDisk() bool { return s.wheels.AwaitsDisk() }

// Pressed reports that [StateStore.Upkeep] should not be put off.
func (s *StateStore) Pressed() bool { return s.wheels.Pressed() }

// Upkeep does a small step of the store's own work, and reports whether there
// is more. Call it at least every second.
func (s *StateStore) Upkeep(now int64) bool {
	if s.wheels.WantsSave(now) {
		if s.wheels.PrepareSave(now) {
			return true
		}
		s.Save(now)
	}
	return s.wheels.Upkeep(now)
}

// Saving reports whether the last save is still on its way to the disk.
func (s *StateStore) Saving() bool { return s.wheels.Saving() }

// Save starts to record the store as it is now, unless it is [StateStore.Saving].
func (s *StateStore) Save(now int64) {
	if s.Saving() {
		return
	}
	s.tidyIndex()
	saved := savedStore{Version: savedVersion, Group: s.group, Tenure: s.tenure}
	for _, p := range s.partitions {
		if p.inFlight != nil {
			p.inFlight.unpop() // the save must hold all that its checkpoint leaves pending
		}
		saved.Partitions = append(saved.Partitions, p.state)
	}
	var data bytes.Buffer
	if err := gob.NewEncoder(&data).Encode(saved); err != nil {
		panic(err) // the types are fixed, and a buffer takes any write
	}
	s.wheels.Save(data.Bytes(), now)
}

// Forget drops the partitions that are not held and that unwanted picks.
func (s *StateStore) Forget(unwanted func(*Partition) bool) {
	s.partitions = slices.DeleteFunc(s.partitions, func(p *Partition) bool {
		if p.topic != nil || !unwanted(p) {
			return false
		}
		p.drop()
		return true
	})
}

// Partitions returns all that the store has. Callers must not change the slice.
func (s *StateStore) Partitions() []*Partition { return s.partitions }

// Tenure is how long the group has run on some settings.
type Tenure struct {
	Settings map[string]string
	Served   time.Duration
}

// Tenure returns the last that the store was given.
func (s *StateStore) Tenure() Tenure { return s.tenure }

// SetTenure keeps a tenure through restarts. It is saved each time that it doubles.
func (s *StateStore) SetTenure(tenure Tenure) {
	if bits.Len64(uint64(tenure.Served)) != bits.Len64(uint64(s.tenure.Served)) {
		s.wheels.Changed()
	}
	s.tenure = tenure
}

// HasRoomFor reports whether so many more bytes would leave the disk room to spare.
func (s *StateStore) HasRoomFor(bytes int64) bool {
	return s.wheels.Room()-bytes >= min(s.bytes()+bytes, maxReserve)
}

// ShortOfRoom reports that the disk should hold nothing that is not needed.
func (s *StateStore) ShortOfRoom() bool {
	return !s.HasRoomFor(0) || s.evicting() > 0
}

func (s *StateStore) bytes() (total int64) {
	for _, p := range s.partitions {
		total += p.wheel.Bytes()
	}
	return total
}

// evicting returns how many partitions have evicted records.
func (s *StateStore) evicting() (count int64) {
	for _, p := range s.partitions {
		if p.Held() && p.state.Evicted.Offsets.Len() > 0 {
			count++
		}
	}
	return count
}

func (s *StateStore) tick() uint64 {
	s.ticks++
	return s.ticks
}
