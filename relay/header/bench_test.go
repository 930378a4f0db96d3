package header

import "testing"

var commonHeaders = []struct {
	name string
	list []Header
}{
	{"unix-ms", headers(NameDeliverAt, "1800000000000")},
	{"rfc3339", headers(NameDeliverAt, "2027-01-15T08:00:00.250Z")},
	{"rfc3339-offset", headers(NameDeliverAt, "2027-01-15T09:00:00+01:00")},
	{"delay", headers(NameDeliverAfter, "30m")},
	{"delay-id-trace", headers("traceparent", "00-0af7651916cd43dd-01", NameDeliverAfter, "30m", NameID, "order-42")},
	{"cancel", headers(NameCancel, "order-42")},
	{"move", headers(NameMove, "order-42", NameDeliverAfter, "30m")},
	{"outbox-row", row("deliver-after=30m; delay-id=order-42; delay-cancel=<null>")},
	{"long-cron", headers(NameRepeat, "CRON_TZ=America/Argentina/Buenos_Aires 0,15,30,45 9-17 * JAN-NOV MON-FRI", NameID, "report")},
	{"cron", headers(NameRepeat, "CRON_TZ=Europe/Paris 0 9 * * MON-FRI", NameID, "report")},
}

func TestHotPathDoesNotAllocate(t *testing.T) { underAllRules(t, testHotPathDoesNotAllocate) }

func testHotPathDoesNotAllocate(t *testing.T, rules Rules) {
	buffer := make([]byte, 0, len(timeLayout))
	for _, c := range commonHeaders {
		allocations := testing.AllocsPerRun(10, func() {
			s, err := ReadBy(rules, c.list)
			if err != nil || rules.RoleOf(c.list[0].Key) == Trip {
				t.Fatal(c.name, err)
			}
			buffer = AppendTime(buffer[:0], s.AtMs)
		})
		if allocations != 0 {
			t.Errorf("%s: %v allocations", c.name, allocations)
		}
	}
}

func BenchmarkRead(b *testing.B) {
	for _, c := range commonHeaders {
		b.Run(c.name, func(b *testing.B) {
			for b.Loop() {
				if _, err := ReadBy(LatestRules, c.list); err != nil {
					b.Fatal(err)
				}
			}
		})
	}
}

func BenchmarkRoleOf(b *testing.B) {
	for _, name := range []string{"traceparent", NameDeliverAt, "Delay_Source"} {
		b.Run(name, func(b *testing.B) {
			for b.Loop() {
				LatestRules.RoleOf(name)
			}
		})
	}
}

func BenchmarkAppendTime(b *testing.B) {
	var buffer []byte
	for b.Loop() {
		buffer = AppendTime(buffer[:0], 1_800_000_000_250)
	}
}

func BenchmarkCronNext(b *testing.B) {
	repeat := mustRepeat(b, LatestRules, "CRON_TZ=Europe/Paris 0 9 * * MON-FRI")
	for b.Loop() {
		repeat.Next(1_800_000_000_000, 1_800_000_000_005)
	}
}

func BenchmarkCronLastAfterTenYears(b *testing.B) {
	repeat := mustRepeat(b, LatestRules, "CRON_TZ=Europe/Paris * * * * *")
	for b.Loop() {
		repeat.Last(1_800_000_000_000, 2_115_000_000_005)
	}
}
