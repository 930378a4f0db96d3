package deadletter

import (
	"bytes"
	"context"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"

	"example.com/kdelay/offsets"
	"example.com/kdelay/relay/internal/catalog"
	"example.com/kdelay/relay/internal/cluster"
)

// A Receipt records that a dead letter was redriven. Receipts have a topic of
// their own: a group's offset cannot describe what filters leave behind, and
// expires after a week without members.
type Receipt struct {
	Version int `json:"version"`
	// TopicID tells the dead-letter topic from an earlier one of its name.
	TopicID    string           `json:"topic_id"`
	DeadLetter cluster.Location `json:"dead_letter"`
	To         cluster.Location `json:"to"`

	At time.Time `json:"-"`
}

const (
	receiptVersion   = 1
	receiptKeyPrefix = "kdelay-receipt:"
)

// NewReceipt says that a dead letter was sent to a place.
func NewReceipt(d *Letter, to cluster.Location) Receipt {
	return Receipt{Version: receiptVersion, TopicID: hex.EncodeToString(d.TopicID[:]), DeadLetter: d.Location, To: to}
}

// Record returns the receipt as it is stored. It has a key of its own, so
// compaction keeps it for good.
func (r Receipt) Record(topic string) (*kgo.Record, error) {
	value, err := json.Marshal(r)
	key := fmt.Appendf(nil, "%s%s/%d/%d", receiptKeyPrefix, r.TopicID, r.DeadLetter.Partition, r.DeadLetter.Offset)
	return &kgo.Record{Topic: topic, Key: key, Value: value}, err
}

func parseReceipt(record *kgo.Record) (Receipt, error) {
	r := Receipt{At: record.Timestamp}
	err := json.Unmarshal(record.Value, &r)
	switch {
	case r.Version > receiptVersion:
		return r, fmt.Errorf("the receipt %v is in a newer format (%d; this release reads up to %d); upgrade kdelay", cluster.Locate(record), r.Version, receiptVersion)
	case err != nil || r.Version < 1:
		return r, fmt.Errorf("the receipt %v is damaged, so it is unknown which dead letters were redriven", cluster.Locate(record))
	}
	return r, nil
}

// ReadReceipts gives each the receipts for the dead-letter topic with this name and id.
// With awaitOpen, it waits for the outcome of any open transaction among them.
func ReadReceipts(ctx context.Context, reader *cluster.Reader, topic string, topicID [16]byte, awaitOpen bool, progress *cluster.Progress, each func(Receipt)) error {
	logs, err := reader.Logs(ctx, catalog.ReceiptTopic(topic))
	if errors.Is(err, kerr.UnknownTopicOrPartition) && !awaitOpen {
		return nil
	} else if err != nil {
		return err
	}
	wanted := hex.EncodeToString(topicID[:])
	for _, log := range logs {
		end := log.Stable
		if awaitOpen {
			end = log.End
		}
		progress.Expect(end - log.Start)
		err := reader.ReadEach(ctx, log, log.Start, end, progress, func(record *kgo.Record) error {
			if !bytes.HasPrefix(record.Key, []byte(receiptKeyPrefix)) {
				return nil
			}
			r, err := parseReceipt(record)
			if err == nil && r.TopicID == wanted {
				each(r)
			}
			return err
		})
		if err != nil {
			return err
		}
	}
	return nil
}

// Redriven holds the offsets of redriven dead letters, by partition.
type Redriven map[int32]*offsets.Set

// Add notes a receipt's dead letter.
func (s Redriven) Add(r Receipt) {
	if s[r.DeadLetter.Partition] == nil {
		s[r.DeadLetter.Partition] = new(offsets.Set)
	}
	s[r.DeadLetter.Partition].Add(r.DeadLetter.Offset)
}

func (s Redriven) has(l cluster.Location) bool {
	return s[l.Partition] != nil && s[l.Partition].Has(l.Offset)
}
