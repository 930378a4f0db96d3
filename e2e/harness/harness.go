// Package harness drives the kdelay binary from outside, as its users do. A
// [Relay] is a process to start, kill, freeze and wipe; [Kafka] sets up and
// reads topics; a [Ledger] sends records and checks each one that arrives.
//
// It returns errors and knows nothing of package testing, so that the chaos
// and benchmark commands can use it too.
package harness

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"time"
)

// Build returns the path of the binary to test: E2E_BINARY if that is set, or
// else one that it builds into dir. It must be called from within the module.
func Build(ctx context.Context, dir string) (string, error) {
	if binary := os.Getenv("E2E_BINARY"); binary != "" {
		return filepath.Abs(binary)
	}
	binary := filepath.Join(dir, "kdelay")
	build := exec.CommandContext(ctx, "go", "build", "-o", binary, "example.com/kdelay/cmd/kdelay")
	if output, err := build.CombinedOutput(); err != nil {
		return "", fmt.Errorf("building kdelay: %w\n%s", err, output)
	}
	return binary, nil
}

// Poll calls check until it returns nil. If ctx ends first, Poll returns what
// check last had to say.
func Poll(ctx context.Context, check func() error) error {
	var last error
	for pause := 10 * time.Millisecond; ; pause = min(2*pause, 200*time.Millisecond) {
		err := check()
		if err == nil {
			return nil
		}
		if last == nil || ctx.Err() == nil {
			last = err
		}
		select {
		case <-ctx.Done():
			return fmt.Errorf("gave up waiting: %w", last)
		case <-time.After(pause):
		}
	}
}
