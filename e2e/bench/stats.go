package main

import (
	"math"
	"slices"
	"time"
)

// percentile returns the least of the sorted values that has at least that
// percentage of them at or below it.
func percentile(sorted []time.Duration, percent float64) time.Duration {
	rank := int(math.Ceil(percent * float64(len(sorted)) / 100))
	return sorted[max(rank, 1)-1]
}

func median(values []float64) float64 {
	sorted := slices.Sorted(slices.Values(values))
	return (sorted[(len(sorted)-1)/2] + sorted[len(sorted)/2]) / 2
}

func perSecond(count int, took time.Duration) float64 { return float64(count) / took.Seconds() }

func milliseconds(d time.Duration) float64 { return float64(d) / float64(time.Millisecond) }

func mebibytes(bytes int64) float64 { return float64(bytes) / (1 << 20) }

// countdown is the course of a count of records on its way down to 0.
type countdown []step

type step struct {
	at   time.Time
	left int
}

func (c countdown) end() step { return c[len(c)-1] }

// rate returns records a second, from the first step with at most from left to
// the first with at most to. It fails if those are the same step.
func (c countdown) rate(from, to int) (rate float64, ok bool) {
	reached := func(left int) step {
		return c[slices.IndexFunc(c, func(s step) bool { return s.left <= left })]
	}
	first, last := reached(from), reached(to)
	return perSecond(first.left-last.left, last.at.Sub(first.at)), first.left > last.left
}
