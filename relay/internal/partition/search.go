package partition

import (
	"github.com/twmb/franz-go/pkg/kgo"

	"example.com/kdelay/offsets"
)

// ParseControl is for a reader that owns no partition, and looks for the backup in force.
// It returns the backup that a record holds, if any. An error means that a later release
// wrote the record, and that a relay with this checkpoint would not go past it.
func ParseControl(checkpoint *offsets.Checkpoint, record *kgo.Record) (Backup, bool, error) {
	writtenTo, ok := controlTopic(record)
	if !ok {
		return Backup{}, false, nil
	}
	backup, isBackup, err := ParseBackup(checkpoint.TopicID, record)
	if !isBackup && err == nil {
		parsed := Parse(checkpoint, record)
		_, _, err = ParseCommand(record, &parsed)
	}
	if writtenTo != checkpoint.TopicID && hasServed(checkpoint) {
		err = nil
	}
	return backup, isBackup, err
}

// HasServed reports whether a checkpoint shows that its group may deliver.
func HasServed(c *offsets.Checkpoint) bool { return hasServed(c) }
