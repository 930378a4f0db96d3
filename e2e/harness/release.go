package harness

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
)

// BuildCommit returns the path of the binary of an earlier commit, which it
// builds from the repository's history once, into the user's cache directory.
func BuildCommit(ctx context.Context, commit string) (string, error) {
	cache, err := os.UserCacheDir()
	if err != nil {
		return "", err
	}
	dir := filepath.Join(cache, "kdelay", "commit-"+commit)
	binary := filepath.Join(dir, "kdelay")
	if _, err := os.Stat(binary); err == nil {
		return binary, nil
	}
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return "", err
	}
	source, err := os.MkdirTemp(dir, "source-")
	if err != nil {
		return "", err
	}
	defer func() { _ = os.RemoveAll(source) }()

	const script = `set -e
		git -C "$(git rev-parse --show-toplevel)" archive --output "$1/source.tar" "$2"
		cd "$1"
		tar -xf source.tar
		go build -buildvcs=false -o kdelay ./cmd/kdelay`
	if output, err := exec.CommandContext(ctx, "sh", "-c", script, "sh", source, commit).CombinedOutput(); err != nil {
		return "", fmt.Errorf("building commit %s, which a shallow clone lacks until git fetch --unshallow: %w\n%s", commit, err, output)
	}
	return binary, os.Rename(filepath.Join(source, "kdelay"), binary) // so that no other run sees half a file
}
