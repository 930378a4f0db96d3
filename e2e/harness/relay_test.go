package harness

import (
	"strings"
	"testing"
)

func TestDataRaceFindsTheFirstReportInALog(t *testing.T) {
	const line = "time=08:00:00 level=INFO msg=ready\n"
	report := func(access string) string {
		return "==================\nWARNING: DATA RACE\n" + access + " at 0x00c000012345 by goroutine 7:\n==================\n"
	}
	if err := DataRace(line); err != nil {
		t.Errorf("a clean log gives %v", err)
	}
	err := DataRace(line + report("Write") + line + report("Read"))
	if err == nil || !strings.HasSuffix(err.Error(), "\nWrite at 0x00c000012345 by goroutine 7:\n") {
		t.Errorf("a log with two reports gives %v", err)
	}
}
