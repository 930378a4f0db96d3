package main

import (
	"context"
	"maps"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/urfave/cli/v3"

	"example.com/kdelay/relay"
)

func configurationPage(t *testing.T) string {
	page, err := os.ReadFile("../../docs/configuration.md")
	if err != nil {
		t.Fatal(err)
	}
	return string(page)
}

func TestTheManualNamesEveryFlag(t *testing.T) {
	page := configurationPage(t)
	for _, name := range settingsOf([]*cli.Command{runCommand(), devCommand(), sendCommand()}) {
		if !strings.Contains(page, "`--"+name+"`") && !strings.Contains(page, "`--"+name+" ") {
			t.Errorf("--%s is missing", name)
		}
	}
}

func TestTheManualNamesEveryFlagOfTheControls(t *testing.T) {
	commands, err := os.ReadFile("../../docs/commands.md")
	if err != nil {
		t.Fatal(err)
	}
	pages := string(commands) + configurationPage(t)
	for _, name := range append(settingsOf([]*cli.Command{pauseCommand(), cancelCommand(), moveCommand()}), "all") {
		if !strings.Contains(pages, "`--"+name+"`") && !strings.Contains(pages, "`--"+name+" ") {
			t.Errorf("--%s is missing", name)
		}
	}
}

// settingsOfRun returns what run would start with.
func settingsOfRun(t *testing.T, file string, args ...string) (config relay.Config, cmd *cli.Command) {
	t.Helper()
	for _, entry := range os.Environ() {
		if name, _, _ := strings.Cut(entry, "="); strings.HasPrefix(name, variablePrefix) {
			t.Setenv(name, "")
		}
	}
	path := filepath.Join(t.TempDir(), "kdelay.yaml")
	if err := os.WriteFile(path, []byte(file), 0o600); err != nil {
		t.Fatal(err)
	}
	root := rootCommand()
	cmd = root.Command("run")
	cmd.Action = func(context.Context, *cli.Command) (err error) {
		config, err = relayConfig(cmd)
		return err
	}
	if err := root.Run(t.Context(), append([]string{"kdelay", "run", "--config", path}, args...)); err != nil {
		t.Fatal(err)
	}
	return config, cmd
}

func TestTheManualsFileHoweverItIsSaved(t *testing.T) {
	_, example, _ := strings.Cut(configurationPage(t), "```yaml\n")
	example, _, _ = strings.Cut(example, "```")
	for name, file := range map[string]string{
		"as it is":          example,
		"by Windows":        "\ufeff" + strings.ReplaceAll(example, "\n", "\r\n"),
		"between markers":   "---\n" + example + "---\n",
		"with comments":     strings.ReplaceAll(example, "\n", "  # why\n"),
		"indented":          "  " + strings.ReplaceAll(example, "\n", "\n  "),
		"as lists of pairs": strings.NewReplacer("delay-retries: 30s", "- delay-retries: PT30S", "delay-mail: 500", "- delay-mail = 500/s").Replace(example),
	} {
		t.Run(name, func(t *testing.T) {
			config, cmd := settingsOfRun(t, file)
			kafka, err := connection(cmd)
			if err != nil || !slices.Equal(kafka.Brokers, []string{"kafka-1:9093", "kafka-2:9093"}) || kafka.SASL.Username != "kdelay" {
				t.Errorf("the connection is %+v, %v", kafka, err)
			}
			if config.DataDir != "/var/lib/kdelay" || !slices.Equal(config.AllowTargets, []string{"orders-*"}) ||
				!maps.Equal(config.DefaultDelays, map[string]time.Duration{"delay-retries": 30 * time.Second}) ||
				!maps.Equal(config.Rates, map[string]float64{"delay-mail": 500}) {
				t.Errorf("the relay's settings are %+v", config)
			}
		})
	}
}

func TestEachFlagReachesItsSetting(t *testing.T) {
	got, _ := settingsOfRun(t, "", strings.Fields(`--group g --data-dir d --prefix p. --dead-letter-topic dead
		--allow-target a,b* --allow-target c --retry-for 7d --partitioner CRC32 --timestamps producer
		--default-delay p.a=1h30m --rate p.a=0.5,p.b=2 --guarantee at_least_once --compression LZ4 --standbys 2 --commit-interval 50ms --session-timeout 7s --transaction-timeout PT1M`)...)
	want := relay.Config{
		Logger: got.Logger, DiscoveryInterval: relay.DefaultConfig().DiscoveryInterval, Version: version(), Standbys: 2, CommitInterval: 50 * time.Millisecond,
		Group: "g", DataDir: "d", Routes: []relay.Route{{Source: "p.{name}", Target: "{name}"}}, DeadLetterTopic: "dead", AllowTargets: []string{"a", "b*", "c"},
		RetryFor: 7 * 24 * time.Hour, Partitioner: relay.PartitionCRC32, Timestamps: relay.ProducerTimestamps,
		DefaultDelays: map[string]time.Duration{"p.a": 90 * time.Minute}, Rates: map[string]float64{"p.a": 0.5, "p.b": 2},
		Guarantee: relay.AtLeastOnce, Compression: relay.CompressionLZ4, SessionTimeout: 7 * time.Second, TransactionTimeout: time.Minute,
	}
	if !reflect.DeepEqual(got, want) {
		t.Errorf("got  %+v\nwant %+v", got, want)
	}
}

func TestNoStandbysIsNotTheDefault(t *testing.T) {
	for file, want := range map[string]int{"": 1, "standbys: 0": 0} {
		if got, _ := settingsOfRun(t, file); got.Standbys != want {
			t.Errorf("the file %q gives %d standbys, want %d", file, got.Standbys, want)
		}
	}
}
