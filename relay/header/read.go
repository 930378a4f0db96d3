package header

import (
	"errors"
	"fmt"
)

// MaxIDBytes is the length of the longest id.
const MaxIDBytes = 512

// Timing says how a record gives its due time.
type Timing uint8

// The values of [Schedule.Timing].
const (
	Untimed  Timing = iota // no time: a cancel, a repeat or a default delay may stand in
	Absolute               // due at Schedule.AtMs
	Relative               // due Schedule.AfterMs after the record's timestamp
)

// Schedule is what a record's headers ask for.
type Schedule struct {
	Timing Timing
	// AtMs is in Unix milliseconds, from [EarliestMs] to [LatestMs].
	AtMs int64
	// AfterMs is negative for a moment that the producer had already missed.
	AfterMs int64
	// Target is empty for the delay topic's own. The relay judges the name.
	Target string
	// ID is nil if there is none. For a cancel or a move, it is the id to act on.
	// It aliases the header.
	ID []byte
	// Cancel comes with no other field than ID and Copy.
	Cancel bool
	// Move comes with ID and a time, and no other field than Copy.
	Move    bool
	Expires Expiry
	Repeat  Repeat
	// Copy aliases the value of [NameCopy]. It is nil only without that header.
	Copy []byte
}

// values holds the last value of each header that ReadBy needs, and nil only
// where the header is absent.
type values [fieldCopy + 1][]byte

// Read is [ReadBy] under [LatestRules].
func Read[H ~struct {
	Key   string
	Value []byte
}](headers []H) (Schedule, error) {
	return ReadBy(LatestRules, headers)
}

// ReadBy returns the schedule in a record's headers. To have no time is not an
// error. An error is one sentence with the cause and the cure, which never
// quotes an id; the schedule beside it is empty but for Copy.
func ReadBy[H ~struct {
	Key   string
	Value []byte
}](rules Rules, headers []H) (Schedule, error) {
	var found values
	for i := range headers {
		h := Header(headers[i])
		switch f := rules.fieldOf(h.Key); {
		case f > fieldCopy:
		case h.Value != nil:
			found[f] = h.Value
		case rules < Rules2 || f == fieldCopy:
			found[f] = []byte{}
		}
	}
	s := Schedule{Copy: found[fieldCopy]}
	if err := s.read(rules, &found); err != nil {
		return Schedule{Copy: found[fieldCopy]}, err
	}
	return s, nil
}

func (s *Schedule) read(rules Rules, found *values) error {
	if value := found[fieldID]; value != nil {
		s.ID = unquote(value)
		if err := checkID(NameID, s.ID); err != nil {
			return err
		}
	}
	if found[fieldCancel] != nil || found[fieldMove] != nil {
		// A cancel or a move is often the original record with one more header. A
		// fault in what it does not use must not leave the original as it was.
		if err := s.readAction(rules, found); err != nil || s.Cancel || s.Move {
			return err
		}
	}
	if err := s.readTiming(found[fieldAt], found[fieldAfter], found[fieldLevel]); err != nil {
		return err
	}
	if value := found[fieldTarget]; value != nil {
		if s.Target = string(clean(value)); s.Target == "" {
			return errors.New(NameTarget + " is empty; name a topic, or leave the header out")
		}
	}
	var why flaw
	if value := found[fieldExpires]; value != nil {
		if s.Expires, why = readExpiry(value); why != none {
			return why.in(NameExpires, value)
		}
	}
	if value := found[fieldRepeat]; value != nil {
		if s.Repeat, why = readRepeat(rules, value); why != none {
			return why.in(NameRepeat, value)
		}
		if s.ID == nil {
			return errors.New(NameRepeat + " without an id could never be cancelled; add a " + NameID)
		}
	}
	return nil
}

func checkID(name string, id []byte) error {
	switch {
	case len(id) == 0:
		return fmt.Errorf("%s is empty; give it an id of 1 to %d bytes", name, MaxIDBytes)
	case len(id) > MaxIDBytes:
		return fmt.Errorf("%s has %d bytes; shorten or hash the id to %d or fewer", name, len(id), MaxIDBytes)
	}
	return nil
}

func (s *Schedule) readTiming(at, after, level []byte) error {
	var why flaw
	switch {
	case at != nil && after != nil:
		return twoTimes(NameDeliverAt, NameDeliverAfter)
	case at != nil && level != nil:
		return twoTimes(NameDeliverAt, NameLevel)
	case after != nil && level != nil:
		return twoTimes(NameDeliverAfter, NameLevel)
	case at != nil:
		s.Timing = Absolute
		s.AtMs, why = readTime(at)
		return why.in(NameDeliverAt, at)
	case after != nil:
		s.Timing = Relative
		s.AfterMs, why = readDelay(after)
		return why.in(NameDeliverAfter, after)
	case level != nil:
		s.Timing = Relative
		s.AfterMs, why = readLevel(level)
		return why.in(NameLevel, level)
	}
	return nil
}

func twoTimes(first, second string) error {
	return fmt.Errorf("%s and %s each give a time; keep one of them", first, second)
}
