package header_test

import (
	"fmt"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"example.com/kdelay/relay/header"
)

func show(headers ...header.Header) {
	for _, h := range headers {
		fmt.Printf("%s: %s\n", h.Key, h.Value)
	}
}

// An order times out in 30 minutes, unless its payment cancels that first.
func Example() {
	timeout := &kgo.Record{
		Topic:   "delay-order-timeouts",
		Value:   []byte(`{"order":42}`),
		Headers: []kgo.RecordHeader{header.After(30 * time.Minute), header.ID("order-42")},
	}
	paid := &kgo.Record{
		Topic:   "delay-order-timeouts",
		Headers: []kgo.RecordHeader{header.Cancel("order-42")},
	}
	show(timeout.Headers[0], timeout.Headers[1], paid.Headers[0])
	// Output:
	// deliver-after: 30m0s
	// delay-id: order-42
	// delay-cancel: order-42
}

func ExampleAt() {
	nine := time.Date(2027, time.January, 15, 9, 0, 0, 0, time.FixedZone("CET", 3600))
	show(header.At(nine.Add(time.Microsecond)), header.ExpiresAt(nine.Add(time.Hour)), header.Target("reminders"))
	// Output:
	// deliver-at: 2027-01-15T08:00:00.001Z
	// delay-expires: 2027-01-15T09:00:00.000Z
	// delay-target: reminders
}

func ExampleEvery() {
	show(header.Every(15*time.Second), header.ExpiresAfter(5*time.Second), header.ID("heartbeat"))
	// Output:
	// delay-repeat: 15s
	// delay-expires: 5s
	// delay-id: heartbeat
}

func ExampleCron() {
	schedule, err := header.Read([]header.Header{header.Cron("CRON_TZ=Europe/Paris 0 9 * * MON-FRI"), header.ID("report")})
	if err != nil {
		fmt.Println(err)
		return
	}
	ms := time.Date(2027, time.March, 26, 0, 0, 0, 0, time.UTC).UnixMilli()
	for range 2 { // the clocks go forward over the weekend
		ms, _ = schedule.Repeat.Next(ms, ms)
		fmt.Printf("%s\n", header.AppendTime(nil, ms))
	}
	// Output:
	// 2027-03-26T08:00:00.000Z
	// 2027-03-29T07:00:00.000Z
}

// A producer can check its headers before the relay dead-letters them.
func ExampleRead() {
	_, err := header.Read([]kgo.RecordHeader{{Key: "deliver-at", Value: []byte("2027-01-15T08:00:00")}})
	fmt.Println(err)
	// Output: deliver-at "2027-01-15T08:00:00" has no time zone; add Z for UTC, or an offset like +01:00
}
