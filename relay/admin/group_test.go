package admin

import (
	"context"
	"net/http"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"example.com/kdelay/relay/inspect"
)

// slowKafka answers with busyGroup after its delay. These tests run on the
// clock of synctest, so their times are exact.
type slowKafka struct {
	delay     atomic.Int64
	questions atomic.Int64
}

func (k *slowKafka) handler(delay time.Duration) http.Handler {
	k.delay.Store(int64(delay))
	return New(Options{Status: busyStatus, Group: func(ctx context.Context) (inspect.Overview, error) {
		k.questions.Add(1)
		select {
		case <-time.After(time.Duration(k.delay.Load())):
			return inspect.Overview{Topics: busyGroup()}, nil
		case <-ctx.Done():
			return inspect.Overview{}, ctx.Err()
		}
	}})
}

func TestOnlyThePageAsksKafkaAndViewersShareTheAnswer(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var kafka slowKafka
		handler := kafka.handler(20 * time.Millisecond)
		wantQuestions := func(want int64, when string) {
			t.Helper()
			if got := kafka.questions.Load(); got != want {
				t.Errorf("%s: %d questions, want %d", when, got, want)
			}
		}
		for _, path := range []string{"/healthz", "/readyz", "/metrics", "/assets/page.css"} {
			get(t, handler, path)
		}
		wantQuestions(0, "before any page")

		var viewers sync.WaitGroup
		for range 20 {
			viewers.Go(func() { mustHave(t, request(handler, http.MethodGet, "/").Body.String(), "Whole group") })
		}
		viewers.Wait()
		get(t, handler, "/")
		wantQuestions(1, "after many viewers")

		time.Sleep(time.Hour)
		wantQuestions(1, "after an hour with no viewer")
		get(t, handler, "/")
		wantQuestions(2, "after one more viewer")
	})
}

func TestPageOutlivesKafka(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var kafka slowKafka
		handler := kafka.handler(0)
		mustHave(t, pageText(t, handler, "/"), "Whole group Pending 52,434")

		kafka.delay.Store(int64(time.Hour))
		time.Sleep(time.Minute)
		start := time.Now()
		for range 3 {
			text := pageText(t, handler, "/")
			mustHave(t, text, "Kafka has not answered yet", "This relay Pending 1,234", "Overdue ≥ 1", "Dead letters ? in Kafka")
			mustLack(t, text, "52,434")
		}
		if waited := time.Since(start); waited != groupPatience {
			t.Errorf("three pages waited %v for Kafka, want %v in all", waited, groupPatience)
		}

		time.Sleep(groupTimeout)
		text := pageText(t, handler, "/")
		mustHave(t, text, "cover this relay alone", "This relay Pending 1,234")
		mustLack(t, text, "has not answered yet")

		kafka.delay.Store(0)
		time.Sleep(groupTimeout + groupFreshFor)
		mustHave(t, pageText(t, handler, "/"), "Whole group Pending 52,434")
	})
}

func TestSlowAnswerServesTheNextPage(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var kafka slowKafka
		handler := kafka.handler(3 * time.Second)
		mustHave(t, pageText(t, handler, "/"), "has not answered yet")
		for range 3 {
			time.Sleep(4 * time.Second)
			mustHave(t, pageText(t, handler, "/"), "Whole group Pending 52,434")
		}
		time.Sleep(groupTimeout) // for the last question to end
	})
}
