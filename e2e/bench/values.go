package main

import (
	"strconv"
	"strings"
	"time"
)

var (
	events = strings.Fields("order.expired payment.reminder cart.abandoned invoice.overdue trial.ending review.request parcel.check refund.retry")
	hosts  = strings.Fields("example.com example.org example.net mail.example")
	words  = strings.Fields("leave at the front door call before noon gift wrap second floor ring twice no plastic back gate office hours fragile " +
		"blue green small large north south river stone maple cedar amber delta")
)

// appendJSON appends an event of exactly valueBytes, such as a shop might
// schedule. Its names repeat, and its UUID, numbers and words are drawn from seed.
func appendJSON(dst []byte, seed uint64) []byte {
	const hexDigits, yearSeconds, year2030 = "0123456789abcdef", 365 * 24 * 3600, 1_893_456_000
	end := len(dst) + valueBytes
	draw := func(limit int) int {
		seed += goldenGamma
		return int(mix(seed) % uint64(limit))
	}
	pick := func(from []string) string { return from[draw(len(from))] }
	text := func(parts ...string) {
		for _, part := range parts {
			dst = append(dst, part...)
		}
	}
	number := func(limit int) { dst = strconv.AppendInt(dst, int64(draw(limit)), 10) }

	text(`{"event":"`, pick(events), `","order":"`)
	for _, c := range []byte("xxxxxxxx-xxxx-4xxx-axxx-xxxxxxxxxxxx") {
		if c == 'x' {
			c = hexDigits[draw(len(hexDigits))]
		}
		dst = append(dst, c)
	}
	text(`","customer":`)
	number(10_000_000)
	text(`,"email":"`, pick(words), ".", pick(words))
	number(100)
	text("@", pick(hosts), `","cents":`)
	number(50_000)
	text(`,"at":"`)
	dst = time.Unix(int64(year2030+draw(yearSeconds)), 0).UTC().AppendFormat(dst, time.RFC3339)
	text(`","note":"`)
	for len(dst) < end-len(`"}`) {
		text(pick(words), " ")
	}
	return append(dst[:end-len(`"}`)], `"}`...)
}
