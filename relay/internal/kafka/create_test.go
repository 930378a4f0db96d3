package kafka

import (
	"errors"
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"
)

func TestTheLargestSizeIsFoundWhateverTheRefusalSays(t *testing.T) {
	for _, test := range []struct {
		message            string
		limit, maxRequests int
	}{
		{"max.message.bytes of 33554432 is over the limit of 8388608", 8 << 20, 3},
		{"must be under 8388608", 8<<20 - 1, 30},
		{"at most 20 MiB in zone 3", 20 << 20, 30},
		{"too large", 1_000_000, 26},
		{"max.message.bytes cannot be set", 0, 26},
	} {
		refusal, requests := withMessage(kerr.PolicyViolation, test.message), 0
		got, err := largestAccepted(refusal, func(size int) error {
			if requests++; size > test.limit {
				return refusal
			}
			return nil
		})
		if got != test.limit || err != nil || requests > test.maxRequests {
			t.Errorf("%+v: got %d, %v after %d requests", test, got, err, requests)
		}
	}
}

func TestAFailedRequestIsNotTakenForALimit(t *testing.T) {
	_, err := largestAccepted(kerr.PolicyViolation, func(size int) error {
		if size > 0 {
			return kerr.RequestTimedOut
		}
		return nil
	})
	if !errors.Is(err, kerr.RequestTimedOut) {
		t.Errorf("got %v", err)
	}
}
