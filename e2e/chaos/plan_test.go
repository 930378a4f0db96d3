package main

import (
	"math/rand/v2"
	"reflect"
	"slices"
	"testing"
	"time"

	"example.com/kdelay/e2e/harness"
)

func TestASeedFixesAPlanWithEveryKindOfFault(t *testing.T) {
	for seed := range uint64(100) {
		for _, s := range []size{shortSize, fullSize} {
			r := &run{seed: seed}
			plan := planFaults(r.random(0), s, true)
			if !reflect.DeepEqual(plan, planFaults(r.random(0), s, true)) {
				t.Fatalf("seed %d gives two plans", seed)
			}
			kinds, total := map[faultKind]bool{}, 0
			for _, faults := range plan {
				var healed time.Duration
				for _, f := range faults {
					if f.at <= healed || f.at+f.outage > s.duration {
						t.Fatalf("seed %d: %+v overlaps the fault before it, or outlasts the load", seed, f)
					}
					kinds[f.kind], healed = true, f.at+f.outage
					total++
				}
			}
			if len(kinds) != len(allFaultKinds) || total != s.relayFaults+s.brokerFaults+s.slowFaults+s.visits {
				t.Fatalf("seed %d gives %d faults, of the kinds %v", seed, total, kinds)
			}
		}
	}
}

func TestWithoutVolumesADiskIsOnlyEmptied(t *testing.T) {
	kinds := map[faultKind]int{}
	for _, f := range slices.Concat(planFaults(rand.New(rand.NewPCG(1, 1)), shortSize, false)...) {
		kinds[f.kind]++
	}
	if kinds[emptyDisk] != 3 || kinds[readOnlyDisk]+kinds[fillDisk] > 0 {
		t.Errorf("the plan has %v", kinds)
	}
}

func TestStoriesEndInTimeAndPairEveryKindOfStepAcrossPartitions(t *testing.T) {
	type pair struct {
		first, second harness.Kind
		crosses       bool
	}
	const left, kinds = time.Minute, int(harness.Cancel) + 1
	random := rand.New(rand.NewPCG(1, 1))
	pairs := map[pair]bool{}
	for range 200_000 {
		steps := inventStory(random, left, time.Minute)
		var at time.Duration
		for i, step := range steps {
			if at += step.Pause; step.Kind != harness.Repeat && at+step.Delay > left {
				t.Fatalf("%+v takes longer than %v", steps, left)
			}
			if i > 0 && (step.Kind != harness.Repeat || steps[i-1].Kind != harness.Repeat) { // that pair is rare
				pairs[pair{steps[i-1].Kind, step.Kind, steps[i-1].Partition != step.Partition}] = true
			}
		}
	}
	if want := 2 * (kinds*kinds - 1); len(pairs) != want {
		t.Errorf("there are %d pairs, want %d: %v", len(pairs), want, pairs)
	}
}
