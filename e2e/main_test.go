package e2e_test

import (
	"context"
	"errors"
	"flag"
	"io/fs"
	"log"
	"os"
	"os/exec"
	"path/filepath"
	"sync"
	"testing"

	"example.com/kdelay/e2e/harness"
	"example.com/kdelay/e2e/kafka"
)

var (
	// kafkaVersion is the release of real Kafka to test on, or "" for the embedded broker.
	kafkaVersion = os.Getenv("E2E_KAFKA")
	// fullSize makes the tests of volume as large as their claims.
	fullSize = os.Getenv("E2E_FULL") == "1"

	binary       string
	sharedBroker *kafka.Cluster
)

// startSharedBroker starts the one real broker that most tests use.
var startSharedBroker = sync.OnceValue(func() (err error) {
	sharedBroker, err = kafka.Start(context.Background(), kafka.Options{
		Version: kafkaVersion, Secure: true, Brief: !fullSize,
		Settings: map[string]string{"group.min.session.timeout.ms": "1000"},
	})
	return err
})

func TestMain(m *testing.M) {
	// The tests mostly wait, so more can run at once than there are cores.
	if err := flag.Set("test.parallel", "12"); err != nil {
		log.Fatal(err)
	}
	flag.Parse()
	if err := runSuite(m); err != nil {
		log.Fatal(err)
	}
}

func runSuite(m *testing.M) (err error) {
	dir, err := os.MkdirTemp("", "kdelay-e2e-")
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, os.RemoveAll(dir)) }()
	if binary, err = harness.Build(context.Background(), dir); err != nil {
		return err
	}
	m.Run()
	if sharedBroker != nil {
		return sharedBroker.Close()
	}
	return nil
}

// declareInputs touches all that the results depend on. The go command sees only
// what running tests read, and would otherwise reuse the result of a run on
// another broker or of an older product.
var declareInputs = sync.OnceValue(func() (err error) {
	for _, variable := range []string{"E2E_KAFKA", "E2E_FULL", "E2E_BINARY"} {
		_ = os.Getenv(variable)
	}
	for _, dir := range []string{"../cmd", "../relay", "../wheel", "../offsets"} {
		err = errors.Join(err, filepath.WalkDir(dir, func(string, fs.DirEntry, error) error { return nil }))
	}
	return err
})

// sized picks the quick or the full size of something.
func sized[T any](quick, full T) T {
	if fullSize {
		return full
	}
	return quick
}

// needsKafka skips a test that the embedded broker cannot serve.
func needsKafka(t *testing.T, because string) {
	t.Helper()
	if os.Getenv("E2E_KAFKA") == "" { // read again, as in declareInputs
		t.Skipf("needs real Kafka (set E2E_KAFKA): %s", because)
	}
}

// needsProgram skips a test whose program is not installed. On real Kafka, where
// the whole suite is expected to run, it fails the test.
func needsProgram(t *testing.T, name string) {
	t.Helper()
	if _, err := exec.LookPath(name); err != nil && os.Getenv("E2E_KAFKA") != "" {
		t.Fatal(err)
	} else if err != nil {
		t.Skip(err)
	}
}
