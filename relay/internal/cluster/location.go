package cluster

import (
	"fmt"
	"strconv"
	"strings"

	"github.com/twmb/franz-go/pkg/kgo"
)

// Location names one record. Its text is that of the delay-source header.
type Location struct {
	Topic     string
	Partition int32
	Offset    int64
}

// ParseLocation reads TOPIC/PARTITION/OFFSET.
func ParseLocation(text string) (Location, error) {
	if parts := strings.Split(strings.TrimSpace(text), "/"); len(parts) == 3 && parts[0] != "" {
		partition, partitionErr := strconv.ParseUint(parts[1], 10, 31)
		offset, offsetErr := strconv.ParseUint(parts[2], 10, 63)
		if partitionErr == nil && offsetErr == nil {
			return Location{parts[0], int32(partition), int64(offset)}, nil
		}
	}
	return Location{}, fmt.Errorf("%q is not TOPIC/PARTITION/OFFSET, such as delay-orders/0/42", text)
}

// Locate returns where a record is.
func Locate(record *kgo.Record) Location {
	return Location{record.Topic, record.Partition, record.Offset}
}

func (l Location) String() string { return fmt.Sprintf("%s/%d/%d", l.Topic, l.Partition, l.Offset) }

// MarshalText returns TOPIC/PARTITION/OFFSET.
func (l Location) MarshalText() ([]byte, error) { return []byte(l.String()), nil }

// UnmarshalText is [ParseLocation].
func (l *Location) UnmarshalText(text []byte) (err error) {
	*l, err = ParseLocation(string(text))
	return err
}
