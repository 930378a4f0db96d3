package disk

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"example.com/kdelay/wheel"
)

// Unsynced writes survive a process, but not a machine. While a store is open, the
// name of an empty file says since which boot, so that the two can be told apart.
const markerPrefix = "open-"

// markOpen returns the marker's path, or wheel.ErrDamaged if the store was open when the
// machine stopped. A system that does not name its boots gives every crash that verdict.
func markOpen(dir string) (string, error) {
	boot, _ := os.ReadFile("/proc/sys/kernel/random/boot_id")
	name := markerPrefix + strings.TrimSpace(string(boot))
	earlier, _ := fs.Glob(os.DirFS(dir), markerPrefix+"*") // the pattern is sound
	if len(earlier) > 0 && (len(boot) == 0 || earlier[0] != name) {
		return "", fmt.Errorf("%w: the machine stopped while it was open", wheel.ErrDamaged)
	}
	marker, err := os.Create(filepath.Join(dir, name))
	if err != nil {
		return "", err
	}
	return marker.Name(), errors.Join(marker.Sync(), marker.Close())
}
