package inspect

import (
	"fmt"
	"math"
	"slices"
	"strings"
	"time"

	"example.com/kdelay/offsets"
	"example.com/kdelay/relay/header"
	"example.com/kdelay/relay/internal/partition"
)

// commandLine spells out a command as it was typed, but for its topic and its filters' values.
func commandLine(c *partition.Command) string {
	span := time.Duration(c.Ms) * time.Millisecond
	switch c.Action {
	case partition.Pause:
		return "kdelay pause"
	case partition.PauseFor:
		return fmt.Sprint("kdelay pause --for ", span)
	case partition.Resume:
		return "kdelay resume"
	case partition.SetRate:
		return "kdelay rate " + rateWord(c.Rate)
	case partition.CancelAll:
		return "kdelay cancel " + filterFlags(c)
	case partition.MoveTo:
		return fmt.Sprintf("kdelay move %s --at %s", filterFlags(c), header.AppendTime(nil, c.Ms))
	case partition.MoveAfter:
		return fmt.Sprintf("kdelay move %s --after %v", filterFlags(c), span)
	case partition.MoveBy:
		return fmt.Sprintf("kdelay move %s --by %v", filterFlags(c), span)
	default:
		return fmt.Sprintf("kdelay move %s --now", filterFlags(c))
	}
}

func rateWord(rate float64) string {
	switch {
	case rate == 0:
		return "default"
	case math.IsInf(rate, 1):
		return "off"
	}
	return fmt.Sprint(rate)
}

var flagOf = map[partition.Field]string{
	partition.ByID: "--id", partition.BySource: "--source", partition.ByKey: "--key", partition.ByHeader: "--header",
	partition.ByIDPrefix: "--id-prefix", partition.ByDueFrom: "--from", partition.ByDueTo: "--to",
}

func filterFlags(c *partition.Command) string {
	if len(c.Conditions) == 0 {
		return "--all"
	}
	var flags []string
	for _, condition := range c.Conditions {
		flags = append(flags, flagOf[condition.Field]+" …")
	}
	return strings.Join(flags, " ")
}

// matchesButForTime reports whether a filter picks a record, whatever its due time was then.
func matchesButForTime(c *partition.Command, r *ParsedRecord) bool {
	timeless := partition.Command{Conditions: slices.DeleteFunc(slices.Clone(c.Conditions), func(c partition.Condition) bool { return c.Field >= partition.ByDueFrom })}
	return timeless.Matches(r.Record, &r.parsed)
}

// describePause says why a record that is due at a time, or has none yet, is held up.
// It returns "" if no pause does that.
func describePause(controls offsets.Controls, due time.Time) string {
	switch until := controls.PausedUntil; {
	case until == offsets.Indefinitely:
		return "its topic is paused until 'kdelay resume'"
	case until > max(time.Now().UnixMilli(), due.UnixMilli()):
		return fmt.Sprintf("its topic is paused until %s", header.AppendTime(nil, until))
	}
	return ""
}
