package wheel

import "example.com/kdelay/wheel/index"

// IndexKey is a key of the store's index, and should be a hash.
type IndexKey = index.Key

// Get returns the index's value for key, which is valid until the next call.
func (s *Store) Get(key IndexKey) (value []byte, found bool) { return s.index.Get(key) }

// PrefetchIndex makes it quicker to get and set some keys next, a few dozen at best.
func (s *Store) PrefetchIndex(keys []IndexKey) { s.index.Prefetch(keys) }

// Set gives key a copy of value.
func (s *Store) Set(key IndexKey, value []byte) { s.index.Set(key, value) }

// IndexLen returns at least the number of keys, and at most a few times that.
func (s *Store) IndexLen() int { return s.index.Len() }

// SweepIndex has [Store.Upkeep] delete the values that obsolete picks. It does
// nothing while an earlier sweep is under way.
func (s *Store) SweepIndex(obsolete func(value []byte) bool) { s.index.Sweep(obsolete) }

// ClearIndex deletes every key.
func (s *Store) ClearIndex() {
	s.index.Clear()
	s.changed = true
}
