package wheel

// Upkeep does one small step of cascading, cleaning and compacting the index, and
// reports whether there was any to do. Call it until there is none, and again
// about every second.
//
// All of that writes new blobs before a save frees the old ones. So when room is
// short it stops until the save that [Store.WantsSave] asks for.
func (s *Store) Upkeep(now int64) (busy bool) {
	if s.AwaitsDisk() || s.needsSaveForRoom() || s.blobs.Err() != nil {
		return false
	}
	busy, s.cascadeLate = s.index.Compact(), false
	// A wheel keeps its turn for a while, so that few chunks are open at once.
	const stepsPerTurn = 256
	for range s.wheels {
		if s.stepsLeft == 0 {
			s.turn, s.stepsLeft = s.turn+1, stepsPerTurn
		}
		if w := s.wheels[s.turn%len(s.wheels)]; w.cascade(now) || w.clean(now) {
			busy, s.stepsLeft = true, s.stepsLeft-1
			s.spill()
			break
		}
		s.stepsLeft = 0
	}
	s.changed = s.changed || busy
	return busy
}

// AwaitsDisk reports that upkeep can go on only when the backend has caught up.
func (s *Store) AwaitsDisk() bool {
	return s.backlogged() || s.blobs.Prefetching() || s.blobs.Saving() && s.worthSavingFor(s.blobs.FreedBytes()+s.freeingBytes)
}

// Pressed reports that upkeep has fallen behind, and should not be put off.
func (s *Store) Pressed() bool { return s.cascadeLate || s.Full() || s.needsSaveForRoom() }
