package engine

import (
	"fmt"
	"maps"
	"strings"
	"time"

	"example.com/kdelay/relay/internal/group"
	"example.com/kdelay/relay/internal/partition"
)

// standing is what the relay tells the assignor, and whether that has been received.
type standing struct {
	// revision counts the changes that call for a rebalance. An assignment names the
	// one that it was made for.
	revision  int
	revisedAt time.Duration
	askAt     time.Duration // for a rebalance, if the assignment is still of an earlier one
	reportAt  time.Duration

	warm, failing bool
	unable        spell // to write
}

// tendReport keeps the report up to date for the next rebalance, and asks for one
// when the assignor would decide otherwise.
func (e *Engine) tendReport() {
	const reportEvery, askAgainAfter = 100 * time.Millisecond, 5 * time.Second
	m, s := &e.member, &e.member.standing
	if e.now.Uptime < s.reportAt {
		return
	}
	s.reportAt = e.now.Uptime + reportEvery
	room, copies, health := e.tendRoom(), e.reviewCopies(), e.reviewHealth()
	if room || copies || health {
		s.revision, s.revisedAt, s.askAt = s.revision+1, e.now.Uptime, 0
	}
	own := e.settings.Member
	report := &group.Report{
		Host: own.Host, Version: own.Version, Process: own.Process, Settings: own.Settings, Standbys: own.Standbys,
		Revision: s.revision, Served: e.served(), Warm: s.warm, Failing: s.failing,
		MaxStandbys: m.shedding.maxStandbys, Copies: e.progress(),
	}
	rebalance := m.state == joined && !m.assignedAsReported(own.Process) && e.now.Uptime >= s.askAt && !e.scheduler.stopping
	if rebalance {
		s.askAt = e.now.Uptime + askAgainAfter
	}
	e.send(&Publish{Report: report, Rebalance: rebalance})
}

// assignedAsReported reports whether the assignment was made for the relay as it is now.
func (m *member) assignedAsReported(process uint64) bool {
	return m.assignment == nil || m.assignment.Process == process && m.assignment.Revision == m.standing.revision
}

// inherited reports that the assignment was made for an earlier process. A static
// member gets that back with no rebalance, whatever it now reports.
func (e *Engine) inherited() bool {
	return e.member.assignment != nil && e.member.assignment.Process != e.settings.Member.Process
}

// outvoted reports that the group runs on other settings than the relay's.
func (e *Engine) outvoted() bool {
	return e.member.assignment != nil && !maps.Equal(e.member.assignment.Settings, e.settings.Member.Settings)
}

// reviewCopies reports whether the assignor should be told that standbys have caught up.
// It is told of many at once, as each rebalance can abort a transaction.
func (e *Engine) reviewCopies() (news bool) {
	const gather = 10 * time.Second
	s, all := &e.member.standing, true
	for c := range e.claims() {
		e.reviewProgress(c)
		all = all && c.caughtUp
		news = news || c.caughtUp && !c.announced && c.role == partition.Standby
	}
	if !s.warm && all && e.member.state == joined && !e.inherited() {
		s.warm, news = true, news || e.outvoted()
	}
	if !news || !all && e.since(s.revisedAt) < gather {
		return false
	}
	for c := range e.claims() {
		c.announced = c.caughtUp
	}
	return true
}

// reviewHealth reports whether the relay has lost or regained its ability to write.
func (e *Engine) reviewHealth() (changed bool) {
	const noProducerFor, failuresFor, tryAgainAfter = 10 * time.Second, 20 * time.Second, time.Minute
	s, scheduler := &e.member.standing, &e.scheduler
	// Without partitions it has no transactions, and only new ones can tell.
	if scheduler.failing.on && e.since(scheduler.lastEnded) > tryAgainAfter {
		scheduler.failing = spell{}
	}
	failing := scheduler.failing.on && scheduler.lastEnded-scheduler.failing.began > failuresFor
	if scheduler.idleProducers > 0 || len(scheduler.inFlight) > 0 {
		s.unable = spell{}
	} else if s.unable.lasted(e.now) > noProducerFor {
		failing = true
	}
	changed, s.failing = failing != s.failing, failing
	return changed
}

// served returns how long the group has run on the relay's settings. The store keeps
// that, so that a stranger gains nothing from a restart.
func (e *Engine) served() time.Duration {
	m, settings := &e.member, e.settings.Member.Settings
	tenure := e.store.open.Tenure()
	if !maps.Equal(tenure.Settings, settings) {
		tenure = partition.Tenure{Settings: settings}
	}
	if m.state == joined && !e.outvoted() {
		if m.assignment == nil {
			tenure.Served = max(tenure.Served, e.since(m.assignedAt))
		} else {
			tenure.Served = max(tenure.Served, m.assignment.Served+e.since(m.assignedAt))
		}
	}
	e.store.open.SetTenure(tenure)
	return tenure.Served
}

func (e *Engine) noteStanding() {
	if e.member.standing.failing {
		e.note(ProblemKafka, "", "failing", "the relay cannot write to Kafka, so it leaves its partitions to any relay that can")
	}
	if !e.outvoted() || e.inherited() {
		return
	}
	own, groups := e.settings.Member.Settings, e.member.assignment.Settings
	var differences []string
	for _, flag := range own.Differences(groups) {
		differences = append(differences, fmt.Sprintf("--%s is %q here and %q in the group", flag, own[flag], groups[flag]))
	}
	e.note(ProblemSettings, "", "", "this relay delivers nothing, as its settings are not the group's: "+strings.Join(differences, "; ")+
		"; correct them, or go on with the change until most relays have them")
}
