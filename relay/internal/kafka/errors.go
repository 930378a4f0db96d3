package kafka

import (
	"errors"

	"github.com/twmb/franz-go/pkg/kerr"
)

// ErrNotAcknowledged means that Kafka neither took a write nor refused it in time.
var ErrNotAcknowledged = errors.New("a write was not acknowledged in time")

// ErrorClass says what a produce error is about, and so what can get round it.
type ErrorClass uint8

// The classes.
const (
	// PartitionError means that the partition takes no records for now. It covers
	// every code that is not listed below, so that none is retried without a word.
	PartitionError ErrorClass = iota
	// RecordError means that Kafka will never take one of the records that failed.
	RecordError
	// FencedError means that the transactional id was initialised again, by another
	// process or because its transaction timed out.
	FencedError
	// ProducerError means that the producer or its connection is of no more use.
	ProducerError
)

var errorClasses = map[*kerr.Error]ErrorClass{
	kerr.MessageTooLarge:    RecordError,
	kerr.RecordListTooLarge: RecordError,
	kerr.InvalidRecord:      RecordError,
	kerr.CorruptMessage:     RecordError,
	kerr.PolicyViolation:    RecordError,

	// Which of these comes depends on the moment and on Kafka's release.
	kerr.ProducerFenced:         FencedError,
	kerr.InvalidProducerEpoch:   FencedError,
	kerr.InvalidTxnState:        FencedError,
	kerr.TransactionAbortable:   FencedError,
	kerr.ConcurrentTransactions: FencedError,

	kerr.OutOfOrderSequenceNumber:           ProducerError,
	kerr.UnknownProducerID:                  ProducerError,
	kerr.InvalidProducerIDMapping:           ProducerError,
	kerr.OperationNotAttempted:              ProducerError,
	kerr.CoordinatorNotAvailable:            ProducerError,
	kerr.CoordinatorLoadInProgress:          ProducerError,
	kerr.NotCoordinator:                     ProducerError,
	kerr.TransactionalIDAuthorizationFailed: ProducerError,
	kerr.ClusterAuthorizationFailed:         ProducerError,
}

// ClassOf returns the class of a produce error.
func ClassOf(err error) ErrorClass {
	if code, ok := errors.AsType[*kerr.Error](err); ok {
		return errorClasses[code]
	}
	if errors.Is(err, ErrNotAcknowledged) {
		return PartitionError
	}
	return ProducerError
}

// ConnectionFailed reports whether a request got no answer from its broker.
func ConnectionFailed(err error) bool {
	_, answered := errors.AsType[*kerr.Error](err)
	return err != nil && !answered
}
