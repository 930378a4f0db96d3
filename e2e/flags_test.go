package e2e_test

import (
	"net"
	"regexp"
	"strings"
	"syscall"
	"testing"
)

func TestASettingThatNamesNoDelayTopicIsWarnedOf(t *testing.T) {
	w := newWorld(t)
	campaign, retries := w.route("campaign", 1), w.route("retries", 1)
	campain, retrys := w.names("campain").delay, w.names("retrys").delay
	flags := []string{"--rate", campain + "=500", "--rate", retries.delay + "=500", "--default-delay", retrys + "=1s"}

	relay := w.startRelay(flags...)
	for _, phrases := range [][]string{
		{"--rate names " + campain, "did you mean " + campaign.delay},
		{"--default-delay names " + retrys, "did you mean " + retries.delay},
	} {
		w.awaitLog(relay, append(phrases, "level=WARN")...)
		w.expectCommand("check", flags, 0, append(phrases, "warn")...)
	}
	if got := strings.Count(w.logOf(relay), "did you mean"); got != 2 {
		t.Errorf("the log has %d warnings, want one for each typo", got)
	}
}

func TestSIGHUPIsLoggedAndIgnored(t *testing.T) {
	w := newWorld(t)
	orders := w.route("orders", 1)
	relay := w.startRelay()

	w.must(syscall.Kill(relay.PID(), syscall.SIGHUP))

	w.awaitLog(relay, "SIGHUP")
	w.produce(record(orders.delay, "afterwards", "deliver-after=0s"))
	w.watch(orders.target).expect("afterwards")
	w.stop(relay)
}

func TestASecondPrefixIsAnError(t *testing.T) {
	w := newWorld(t)
	for _, command := range []string{"run --http off", "check", "status"} {
		w.expectCommand(command, []string{"--prefix", w.prefix, "--prefix=later-"}, 1, "--prefix is given twice", "--route")
	}
}

func TestPLAINImpliesTLSOffLoopback(t *testing.T) {
	w := newWorld(t)
	_, port, err := net.SplitHostPort(w.addrs[0])
	w.must(err)
	// This address is not loopback, yet leads to the same listener, which has
	// neither TLS nor SASL. Its refusal shows which of the two was tried first.
	elsewhere := net.JoinHostPort("0.0.0.0", port)
	plain := func(brokers string, extra ...string) []string {
		return append([]string{"--brokers", brokers, "--sasl-mechanism", "PLAIN", "--sasl-username", "u", "--sasl-password", "p"}, extra...)
	}
	const implied = "does not speak TLS, which --sasl-mechanism PLAIN implies"

	w.expectCommand("status", plain(elsewhere), 1, implied, "--tls=false")
	for _, flags := range [][]string{plain(elsewhere, "--tls=false"), plain(w.addrs[0])} {
		if got := w.expectCommand("status", flags, 1, "--sasl-mechanism"); strings.Contains(got.stderr, implied) {
			t.Errorf("%q used TLS", flags)
		}
	}
}

func TestEveryBuildHasAVersion(t *testing.T) {
	w := newWorld(t)
	version := strings.TrimSpace(strings.TrimPrefix(w.kdelay("--version").stdout, "kdelay version"))
	if !regexp.MustCompile(`^v\d+\.|[0-9a-f]{7}`).MatchString(version) {
		t.Errorf("the version %q names neither a release nor a build", version)
	}
	w.awaitMetric(w.startRelay(), 1, "kdelay_build_info", "version="+version)
}
