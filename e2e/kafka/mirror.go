package kafka

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"

	"example.com/kdelay/e2e/child"
)

// MirrorMaker is a running MirrorMaker 2.
type MirrorMaker struct {
	*child.Process
	LogPath string
}

// StartMirrorMaker runs MirrorMaker 2 as connect-mirror-maker.sh does, with these properties,
// and keeps its files in dir. It does not wait for anything to be mirrored.
func StartMirrorMaker(ctx context.Context, version, dir, properties string) (*MirrorMaker, error) {
	classPath, err := classPathOf(ctx, version, mirrorJars)
	if err != nil {
		return nil, err
	}
	settings := filepath.Join(dir, "mm2.properties")
	if err := os.WriteFile(settings, []byte(properties), 0o600); err != nil {
		return nil, err
	}
	m := &MirrorMaker{LogPath: filepath.Join(dir, "mirror-maker.log")}
	java := exec.Command("java", quickStart, "-Xmx512m", "-XX:+UseSerialGC", "-Dorg.slf4j.simpleLogger.showDateTime=true",
		"-cp", classPath, "org.apache.kafka.connect.mirror.MirrorMaker", settings)
	if m.Process, err = child.Start(java, m.LogPath); err != nil {
		return nil, fmt.Errorf("starting MirrorMaker: %w", err)
	}
	return m, nil
}
