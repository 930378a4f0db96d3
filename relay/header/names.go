package header

// The headers that a producer sets.
const (
	NameDeliverAt    = "deliver-at"
	NameDeliverAfter = "deliver-after"
	NameLevel        = "delay-level"
	NameTarget       = "delay-target"
	NameID           = "delay-id"
	NameCancel       = "delay-cancel"
	NameMove         = "delay-move"
	NameExpires      = "delay-expires"
	NameRepeat       = "delay-repeat"
)

// The headers that the relay adds to a delivery or a dead letter.
const (
	NameSource      = "delay-source"
	NameSourceID    = "delay-source-id"
	NameDue         = "delay-due"
	NameSent        = "delay-sent"
	NameError       = "delay-error"
	NameErrorDetail = "delay-error-detail"
)

// NameCopy marks a record that the relay wrote again to its delay topic.
// Its value is the relay's own business.
const NameCopy = "kdelay-copy"

// Role says who writes a header, and so whether it travels on with its record.
type Role uint8

// The values of [RoleOf].
const (
	Own        Role = iota // any other header of the producer's
	Scheduling             // set by a producer, for the relay
	Trip                   // added by the relay, for a consumer
	Private                // added by the relay, for itself
)

// RoleOf is [Rules.RoleOf] under [LatestRules].
func RoleOf(name string) Role { return LatestRules.RoleOf(name) }

// RoleOf returns the role of a header's name, ignoring case, '-' and '_'.
func (r Rules) RoleOf(name string) Role {
	switch r.fieldOf(name) {
	case fieldOwn:
		return Own
	case fieldTrip:
		return Trip
	case fieldCopy:
		return Private
	default:
		return Scheduling
	}
}

// field is a header's name, however it was spelt.
type field uint8

const (
	fieldAt field = iota
	fieldAfter
	fieldLevel
	fieldTarget
	fieldID
	fieldCancel
	fieldMove
	fieldExpires
	fieldRepeat
	fieldCopy
	fieldTrip
	fieldOwn
)

func (r Rules) fieldOf(name string) field {
	// Nearly every record spells these the documented way.
	switch name {
	case NameDeliverAt:
		return fieldAt
	case NameDeliverAfter:
		return fieldAfter
	case NameID:
		return fieldID
	}
	var folded [len("delayerrordetail")]byte
	n := 0
	for i := range len(name) {
		c := lower(name[i])
		switch {
		case c == '-' || c == '_':
			continue
		case n == len(folded), n == 0 && c != 'd' && c != 'k':
			return fieldOwn
		}
		folded[n] = c
		n++
	}
	switch string(folded[:n]) {
	case "deliverat":
		return fieldAt
	case "deliverafter":
		return fieldAfter
	case "delaylevel":
		return fieldLevel
	case "delaytarget":
		return fieldTarget
	case "delayid":
		return fieldID
	case "delaycancel":
		return fieldCancel
	case "delaymove":
		if r >= Rules2 {
			return fieldMove
		}
	case "delayexpires":
		return fieldExpires
	case "delayrepeat":
		return fieldRepeat
	case "kdelaycopy":
		return fieldCopy
	case "delaysource", "delaysourceid", "delaydue", "delaysent", "delayerror", "delayerrordetail":
		return fieldTrip
	}
	return fieldOwn
}
