package header

import (
	"errors"
	"fmt"
	"strconv"
)

// flaw is the end of a sentence about a value: the cause, then the cure.
// Unlike an error it costs nothing, so a value can be tried in two readings.
type flaw string

const (
	none flaw = ""

	tooLong flaw = "is too long for a time or a delay; send only the value, as text"

	notTime       flaw = "is not a time; write one like 2027-01-15T08:00:00Z, or Unix milliseconds"
	noZone        flaw = "has no time zone; add Z for UTC, or an offset like +01:00"
	noClock       flaw = "is a date with no time of day; write one like 2027-01-15T08:00:00Z"
	namedZone     flaw = "gives its time zone by a name, which can mean several offsets; use Z for UTC, or an offset like +01:00"
	dayOrMonth    flaw = "could start with the day or the month; put the year first, as in 2027-01-15T08:00:00Z"
	noSuchTime    flaw = "is not on the calendar; check the month, the day and the time of day"
	wrongWeekday  flaw = "names a weekday that its date does not fall on; correct one of them"
	outOfRange    flaw = "is outside 2001-09-09T01:46:40Z to 2286-11-20T17:46:39Z; check that the time was set"
	notUnixTime   flaw = "is not a Unix time; use 10, 13, 16 or 19 digits, from seconds to nanoseconds"
	delayForTime  flaw = "looks like a delay, not a time; send it with a unit in " + NameDeliverAfter
	notBinaryTime flaw = "is neither text nor big-endian Unix milliseconds; send the time as text"

	notDelay     flaw = "is not a delay; write one like 90s, 1h30m, 7d or PT30M"
	noUnit       flaw = "has a number with no unit; add one, as in 500ms, 90s or 30m"
	binaryDelay  flaw = "is binary, and so has no unit; send text like 500ms or 90s"
	varyingUnit  flaw = "counts months or years, whose length varies; use days, as in 30d"
	capitalM     flaw = "could count minutes or months; write m for minutes, or use days"
	shortClock   flaw = "could be hours and minutes or minutes and seconds; use units, as in 1h30m"
	delayTooLong flaw = "is more than 100 years; check the number and its unit"
	timeForDelay flaw = "looks like a time, not a delay; send it in " + NameDeliverAt + ", or write a delay like 90s"

	notLevel flaw = "is not a level; use a whole number from 0 to 18"

	notExpiry  flaw = "is neither a time nor a delay; write one like 2027-01-15T08:00:00Z or 10m"
	zeroExpiry flaw = "could mean never or at once; leave the header out, or write a delay like 10m"

	notRepeat      flaw = "is neither an interval nor a cron line; write one like 15m or 0 9 * * MON-FRI"
	shortInterval  flaw = "is under a second; use an interval of 1s or more"
	cronTooLong    flaw = "is over 512 bytes; shorten its lists with ranges and steps"
	cronFields     flaw = "does not have five fields; give the minute, hour, day, month and weekday"
	cronDialect    flaw = "has more than five fields; drop the seconds and the year, and use names like MON, as Quartz and EventBridge number weekdays from 1 for Sunday, and here 1 is Monday"
	cronNickname   flaw = "is not a known nickname; use @hourly, @daily, @weekly, @monthly, @yearly or five fields"
	cronZone       flaw = "names an unknown time zone; use an IANA name, as in CRON_TZ=Europe/Paris"
	cronNever      flaw = "never fires; choose a day that its months have"
	cronLongStep   flaw = "has a step that is longer than its field; use an interval, like 90m or 45d"
	cronRules1Step flaw = "has a step as long as its range or longer, which version 1 of the header rules refuses; list the values instead"
)

// in returns the whole sentence on the value of the named header, or nil.
func (f flaw) in(name string, value []byte) error {
	if f == none {
		return nil
	}
	return errors.New(name + " " + f.about(value))
}

// about quotes just enough of a value to recognise it, escaped for a log.
func (f flaw) about(value []byte) string {
	const mostBytes = 48
	switch {
	case isBinary(value) && len(value) <= 8:
		return fmt.Sprintf("0x%x %s", value, f)
	case len(value) > mostBytes:
		return strconv.QuoteToASCII(string(value[:mostBytes])) + "... " + string(f)
	}
	return strconv.QuoteToASCII(string(value)) + " " + string(f)
}
