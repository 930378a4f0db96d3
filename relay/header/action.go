package header

import (
	"bytes"
	"errors"
	"fmt"
)

// action is a header that acts on a pending record. Its value is that record's
// id, or a flag beside a delay-id.
type action struct{ name, verb string }

var (
	cancelAction = action{NameCancel, "cancel"}
	moveAction   = action{NameMove, "move"}
)

// readAction sets Cancel or Move, or neither if their headers say false.
func (s *Schedule) readAction(rules Rules, found *values) (err error) {
	cancel, move := found[fieldCancel], found[fieldMove]
	s.Cancel = cancel != nil && (rules < Rules2 || !saysFalse(cancel, s.ID))
	s.Move = move != nil && !saysFalse(move, s.ID)
	switch {
	case s.Cancel && s.Move:
		return errors.New(NameCancel + " and " + NameMove + " contradict each other; keep one of them")
	case s.Cancel:
		if rules >= Rules2 && s.ID == nil && found.schedules() && string(clean(cancel)) == "0" {
			// Read as a cancel, an outbox row with a numeric flag would vanish.
			return errors.New(NameCancel + " is 0 on a record with a schedule, and could be a flag or an id; to schedule, write false or leave it out, and to cancel, send it alone")
		}
		s.ID, err = cancelAction.readID(rules, cancel, s.ID)
	case s.Move:
		if s.ID, err = moveAction.readID(rules, move, s.ID); err != nil {
			return err
		}
		if err = s.readTiming(found[fieldAt], found[fieldAfter], found[fieldLevel]); err == nil && s.Timing == Untimed {
			return errors.New(NameMove + " has no time to move to; add " + NameDeliverAt + ", " + NameDeliverAfter + " or " + NameLevel)
		}
	}
	return err
}

// schedules reports whether any header says when to deliver.
func (v *values) schedules() bool {
	return v[fieldAt] != nil || v[fieldAfter] != nil || v[fieldLevel] != nil || v[fieldRepeat] != nil
}

// saysFalse reports whether an action's value is a flag that is off. Numbers are
// common ids, so 0 is a flag only beside another id.
func saysFalse(value, id []byte) bool {
	flag := clean(value)
	return equalFold(flag, "false") || string(flag) == "0" && id != nil && !bytes.Equal(unquote(value), id)
}

// readID returns the id to act on, given the record's delay-id or nil.
func (a action) readID(rules Rules, value, id []byte) ([]byte, error) {
	named := unquote(value)
	if id == nil {
		if rules >= Rules2 && equalFold(clean(value), "true") {
			return nil, fmt.Errorf("%s is true, but the record names no id; add a %s, or make the id the value of %[1]s", a.name, NameID)
		}
		return named, checkID(a.name, named)
	}
	if bytes.Equal(named, id) {
		return id, nil
	}
	if flag := clean(named); len(flag) == 0 || string(flag) == "1" || equalFold(flag, "true") {
		return id, nil
	}
	return nil, fmt.Errorf("%s and %s name different ids; to %s, send %[1]s with the id as its value and no %[2]s, and to schedule, leave it out", a.name, NameID, a.verb)
}
