package inspect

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
)

// A receipt records that a dead letter was redriven. Receipts have a topic of
// their own: a group's offset cannot describe what filters leave behind, and
// expires after a week without members.
type receipt struct {
	Version int `json:"version"`
	// TopicID tells the dead-letter topic from an earlier one of its name.
	TopicID    string   `json:"topic_id"`
	DeadLetter Location `json:"dead_letter"`
	To         Location `json:"to"`

	at time.Time
}

const (
	receiptVersion   = 1
	receiptKeyPrefix = "kdelay-receipt:"
)

// receiptTopic is also redrive's transactional id, so that all runs that share
// receipts fence each other.
func (in *Inspector) receiptTopic() string { return in.cfg.DeadLetterTopic + "-redriven" }

func newReceipt(d *DeadLetter, to Location) receipt {
	return receipt{Version: receiptVersion, TopicID: hex.EncodeToString(d.topicID[:]), DeadLetter: d.Location, To: to}
}

// record has a key of its own, so compaction keeps it for good.
func (r receipt) record(topic string) (*kgo.Record, error) {
	value, err := json.Marshal(r)
	key := fmt.Appendf(nil, "%s%s/%d/%d", receiptKeyPrefix, r.TopicID, r.DeadLetter.Partition, r.DeadLetter.Offset)
	return &kgo.Record{Topic: topic, Key: key, Value: value}, err
}

func parseReceipt(record *kgo.Record) (receipt, error) {
	r := receipt{at: record.Timestamp}
	err := json.Unmarshal(record.Value, &r)
	switch {
	case r.Version > receiptVersion:
		return r, fmt.Errorf("the receipt %v is in a newer format (%d; this release reads up to %d); upgrade kdelay", locate(record), r.Version, receiptVersion)
	case err != nil || r.Version < 1:
		return r, fmt.Errorf("the receipt %v is damaged, so it is unknown which dead letters were redriven", locate(record))
	}
	return r, nil
}

// readReceipts gives each the receipts for the dead-letter topic with this id.
// With settle, it waits for the outcome of any open transaction among them.
func (in *Inspector) readReceipts(ctx context.Context, topicID [16]byte, settle bool, meter *Progress, each func(receipt)) error {
	logs, err := in.logsOf(ctx, in.receiptTopic())
	if errors.Is(err, kerr.UnknownTopicOrPartition) && !settle {
		return nil
	} else if err != nil {
		return err
	}
	wanted := hex.EncodeToString(topicID[:])
	for _, log := range logs {
		end := log.stable
		if settle {
			end = log.end
		}
		meter.expect(end - log.start)
		err := in.readEach(ctx, log, log.start, end, meter, func(record *kgo.Record) error {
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

// ensureReceiptTopic creates the topic, or checks that it forgets nothing.
func (in *Inspector) ensureReceiptTopic(ctx context.Context) error {
	name := in.receiptTopic()
	access, err := in.access(ctx, name)
	if err != nil {
		return err
	}
	for _, op := range []operation{opRead, opWrite, opDescribeConfigs} {
		if access[name].lacks(op) {
			return missingError{topicPermission(op, name)}
		}
	}
	if !access[name].exists() {
		_, err = in.admin.CreateTopic(ctx, 1, -1, map[string]*string{"cleanup.policy": new("compact")}, name)
		if err != nil && !errors.Is(err, kerr.TopicAlreadyExists) {
			return topicPermission(opCreate, name).blame(fmt.Errorf("creating %s, which records what was redriven: %w", name, err))
		}
	}

	// Brokers learn of a new topic a moment after the controller.
	var found settings
	for deadline := time.Now().Add(leaderPatience); ; {
		if _, err = in.logsOf(ctx, name); err == nil {
			found, err = in.settingsOf(ctx, name)
		}
		if !kerr.IsRetriable(err) || time.Now().After(deadline) || pause(ctx, retryPause) != nil {
			break
		}
	}
	if err == nil && !found.keepsForever() {
		return fmt.Errorf("retention would make %s forget what was redriven; set cleanup.policy=compact on it", name)
	}
	return err
}

// redrivenSet holds the offsets of redriven dead letters, by partition.
type redrivenSet map[int32]*offsets.Set

func (s redrivenSet) add(r receipt) {
	if s[r.DeadLetter.Partition] == nil {
		s[r.DeadLetter.Partition] = new(offsets.Set)
	}
	s[r.DeadLetter.Partition].Add(r.DeadLetter.Offset)
}

func (s redrivenSet) has(l Location) bool {
	return s[l.Partition] != nil && s[l.Partition].Has(l.Offset)
}
