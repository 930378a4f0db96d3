package relay

import (
	"slices"
	"testing"
	"time"
)

func TestTheGroupSharesRoutesInOrderButNotTheCommitInterval(t *testing.T) {
	differences := func(a, b Config) []string { return a.report().Settings.Differences(b.report().Settings) }
	short, err := PrefixRoute("delay-")
	if err != nil {
		t.Fatal(err)
	}
	a, b := DefaultConfig(), DefaultConfig()
	b.Routes, b.CommitInterval = []Route{short}, time.Second
	if got := differences(a, b); len(got) > 0 {
		t.Errorf("--prefix delay- and a longer --commit-interval differ from the defaults in %q", got)
	}
	if got := b.engineSettings().CommitInterval; got != time.Second {
		t.Errorf("the engine's commit interval is %v", got)
	}
	suffix := Route{Source: "{name}.delay", Target: "{name}"}
	a.Routes, b.Routes = []Route{short, suffix}, []Route{suffix, short}
	if got := differences(a, b); !slices.Equal(got, []string{"route"}) {
		t.Errorf("routes in another order differ in %q", got)
	}
}
