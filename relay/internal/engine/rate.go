package engine

import (
	"math"
	"time"

	"golang.org/x/time/rate"

	"example.com/kdelay/relay/internal/partition"
)

// rateClock is the uptime, in the form that a limiter takes.
func (e *Engine) rateClock() time.Time { return time.Unix(0, 0).Add(e.now.Uptime) }

// tendRate gives the relay its share of a topic's rate, which a command can change at
// any time. While its partitions disagree, the lowest counts.
func (e *Engine) tendRate(t *topic) {
	flag, limited := e.settings.Rules.Rates[t.Name]
	lowest, owned := math.Inf(1), 0
	for _, c := range t.claims {
		if c.role != partition.Active {
			continue
		}
		if owned++; c.Controls().Rate > 0 {
			lowest = min(lowest, c.Controls().Rate)
		} else if limited && c.resumed {
			lowest = min(lowest, flag)
		}
	}
	if math.IsInf(lowest, 1) {
		t.rate, t.perSecond = nil, 0
		return
	}
	share := rate.Limit(lowest * float64(owned) / float64(t.Partitions()))
	if t.perSecond = lowest; t.rate != nil && t.rate.Limit() == share {
		return
	}
	// A tenth of a second's worth may go at once, so that a slow transaction costs no throughput.
	burst, now := 1+int(math.Ceil(min(float64(share)/10, math.MaxInt32))), e.rateClock()
	if t.rate == nil {
		t.rate = rate.NewLimiter(share, burst)
		t.rate.AllowN(now, burst-1)
	}
	t.rate.SetLimitAt(now, share)
	t.rate.SetBurstAt(now, burst)
}
