package main

import (
	"encoding/json"
	"strings"
	"testing"
	"time"

	"pgregory.net/rapid"
)

func TestNothingFromARecordActsOnATerminal(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		pieces := []string{"\x1b[2J", "\u009b", "\x7f", "\u202e", "\n", "\t", "\xff", "\U000e0001", "é", `"`, `\`, "'", strings.Repeat("日", 15)}
		text := strings.Join(rapid.SliceOf(rapid.SampledFrom(pieces)).Draw(t, "pieces"), "")
		var line strings.Builder
		if err := writeJSON(&line, jsonBytes([]byte(text)), ""); err != nil {
			t.Fatal(err)
		}
		for _, shown := range []string{escaped(text), brief([]byte(text)), strings.TrimSuffix(line.String(), "\n")} {
			if !printable(shown) || strings.ToValidUTF8(shown, "") != shown {
				t.Fatalf("%q is shown as %q", text, shown)
			}
		}

		var asText string
		var asBytes struct{ Base64 []byte }
		if json.Unmarshal([]byte(line.String()), &asText) != nil && json.Unmarshal([]byte(line.String()), &asBytes) != nil {
			t.Fatalf("%s is not JSON", &line)
		}
		if got := asText + string(asBytes.Base64); got != text {
			t.Fatalf("JSON turned %q into %q", text, got)
		}
	})
}

func TestParseMoment(t *testing.T) {
	now := time.Date(2027, 1, 15, 8, 0, 0, 0, time.UTC)
	for _, test := range []struct {
		text string
		past bool
		want time.Duration
	}{
		{"now", false, 0},
		{"2h", false, 2 * time.Hour},
		{"-2h", false, -2 * time.Hour},
		{"2h ago", false, -2 * time.Hour},
		{"2h", true, -2 * time.Hour},
		{"-2h", true, -2 * time.Hour},
		{"2027-01-15T09:00:00Z", true, time.Hour},
		{"1800000060", false, time.Minute},
	} {
		if got, err := parseMoment(test.text, now, test.past); err != nil || got.Sub(now) != test.want {
			t.Errorf("%+v: got %v, %v", test, got, err)
		}
	}
}

func TestFromNow(t *testing.T) {
	now := time.Date(2027, 1, 15, 8, 0, 0, 0, time.UTC)
	for want, at := range map[string]time.Time{
		"-":            {},
		"now":          now.Add(time.Millisecond),
		"59s ago":      now.Add(-59 * time.Second),
		"in 1m0s":      now.Add(time.Minute),
		"in 2h5m":      now.Add(125 * time.Minute),
		"in 146097d0h": now.AddDate(400, 0, 0),
	} {
		if got := fromNow(at, now); got != want {
			t.Errorf("%v: got %q, want %q", at, got, want)
		}
	}
}
