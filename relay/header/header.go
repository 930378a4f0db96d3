// Package header writes and reads the Kafka headers that schedule a record.
//
// A producer adds a few to a record, and writes that to a delay topic:
//
//	client.Produce(ctx, &kgo.Record{
//		Topic:   "delay-orders",
//		Value:   value,
//		Headers: []kgo.RecordHeader{header.After(30 * time.Minute), header.ID("order-42")},
//	}, nil)
//
// The relay calls [ReadBy]. A new owner of a partition tells settled records from
// pending ones by reading them again, so the outcome depends on the headers
// alone: never on the clock, the host or its time-zone data. For the same
// reason, to accept a new spelling or read an old one differently takes a new
// version of the [Rules].
package header

import "time"

// Header is one Kafka record header. It is assignable to franz-go's
// kgo.RecordHeader and to the Header of kafka-go and of confluent-kafka-go.
type Header = struct {
	Key   string
	Value []byte
}

// At makes a record due at t, rounded up to a millisecond.
func At(t time.Time) Header { return timeHeader(NameDeliverAt, t) }

// After makes a record due d after the broker takes it, rounded up to a
// millisecond. The producer's clock plays no part.
func After(d time.Duration) Header { return textHeader(NameDeliverAfter, d.String()) }

// Target sends a record to topic instead of its delay topic's own target.
// The relay must allow that with --allow-target.
func Target(topic string) Header { return textHeader(NameTarget, topic) }

// ID names a schedule, in 1 to [MaxIDBytes] bytes. A later record with the same
// id in the same delay topic replaces a pending one.
func ID(id string) Header { return textHeader(NameID, id) }

// Cancel makes a record cancel the pending record with that id. It needs no
// other header, key or value, and is not delivered.
//
// The ids "true" and "false" read as flags here and in [Move]. For those, send
// [ID] with Cancel("true") or Move("true").
func Cancel(id string) Header { return textHeader(NameCancel, id) }

// Move makes a record give the pending record with that id a new due time, which
// comes from [At] or [After]. It needs no key or value, and is not delivered. It
// does nothing if no such record is pending.
func Move(id string) Header { return textHeader(NameMove, id) }

// ExpiresAt has a record dead-lettered if it is not delivered by t.
func ExpiresAt(t time.Time) Header { return timeHeader(NameExpires, t) }

// ExpiresAfter has a record dead-lettered if it is not delivered within d of
// its due time.
func ExpiresAfter(d time.Duration) Header { return textHeader(NameExpires, d.String()) }

// Every repeats a record at an interval of a second or more, until it is
// cancelled or replaced. The record needs an [ID].
func Every(interval time.Duration) Header { return textHeader(NameRepeat, interval.String()) }

// Cron repeats a record by a five-field cron line, which is in UTC unless it
// starts with a zone: "CRON_TZ=Europe/Paris 0 9 * * MON-FRI". The record needs
// an [ID].
func Cron(line string) Header { return textHeader(NameRepeat, line) }

func textHeader(name, value string) Header { return Header{Key: name, Value: []byte(value)} }

func timeHeader(name string, t time.Time) Header {
	roundedUp := t.Add(time.Millisecond - time.Nanosecond)
	return Header{Key: name, Value: roundedUp.UTC().AppendFormat(nil, timeLayout)}
}
