package kafka

import (
	"context"
	_ "embed"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"syscall"
)

// DefaultVersion is the release that the project is tested on first.
const DefaultVersion = "4.2.0"

//go:embed pom.xml
var pom []byte

var release = regexp.MustCompile(`^\d+\.\d+\.\d+$`)

// ClassPath returns the Java class path of a Kafka release, with its clients
// and tools. The first call for a release has Maven fetch the jars into
// kdelay/kafka-VERSION under the user's cache directory.
func ClassPath(ctx context.Context, version string) (string, error) {
	return classPathOf(ctx, version, brokerJars)
}

// jarSet is a profile of pom.xml, and the start of its directory's name.
type jarSet string

const brokerJars, mirrorJars jarSet = "kafka", "mirror-maker"

func classPathOf(ctx context.Context, version string, set jarSet) (string, error) {
	if !release.MatchString(version) {
		return "", fmt.Errorf("%q is not a Kafka release; write one like %s", version, DefaultVersion)
	}
	cache, err := os.UserCacheDir()
	if err != nil {
		return "", err
	}
	jars := filepath.Join(cache, "kdelay", string(set)+"-"+version)
	if !exists(jars) {
		if err := fetch(ctx, version, set, jars); err != nil {
			return "", fmt.Errorf("fetching Kafka %s with Maven: %w", version, err)
		}
	}
	return filepath.Join(jars, "*"), nil
}

// Tool returns the command for one of Kafka's own tools, such as
// "org.apache.kafka.tools.TopicCommand".
func Tool(ctx context.Context, version, class string, args ...string) (*exec.Cmd, error) {
	classPath, err := ClassPath(ctx, version)
	if err != nil {
		return nil, err
	}
	java := []string{quickStart, "-Dorg.slf4j.simpleLogger.defaultLogLevel=warn", "-cp", classPath, class}
	return exec.CommandContext(ctx, "java", append(java, args...)...), nil
}

// fetch makes the directory jars appear whole or not at all.
func fetch(ctx context.Context, version string, set jarSet, jars string) (err error) {
	parent := filepath.Dir(jars)
	if err := os.MkdirAll(parent, 0o755); err != nil {
		return err
	}
	// Maven's local repository is not safe for two writers.
	lock, err := os.Create(filepath.Join(parent, "fetch.lock"))
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, lock.Close()) }()
	if err := syscall.Flock(int(lock.Fd()), syscall.LOCK_EX); err != nil {
		return err
	}
	if exists(jars) {
		return nil
	}

	work, err := os.MkdirTemp(parent, "fetch-")
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, os.RemoveAll(work)) }()
	if err := os.WriteFile(filepath.Join(work, "pom.xml"), pom, 0o600); err != nil {
		return err
	}
	mvn := exec.CommandContext(ctx, "mvn", "--quiet", "--batch-mode", "dependency:copy-dependencies",
		"--activate-profiles", string(set), "-Dkafka.version="+version, "-DoutputDirectory=jars",
		"-DexcludeArtifactIds=slf4j-reload4j,log4j-slf4j-impl") // rivals of slf4j-simple
	mvn.Dir = work
	if output, err := mvn.CombinedOutput(); err != nil {
		return fmt.Errorf("%w\n%s", err, output)
	}
	return os.Rename(filepath.Join(work, "jars"), jars)
}

func exists(path string) bool {
	_, err := os.Stat(path)
	return err == nil
}
