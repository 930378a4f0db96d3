package relay

import (
	"cmp"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"
	"syscall"
)

// dataDir is a data directory that this process holds.
type dataDir struct {
	path string
	// identity lets a relay that restarts take over from its earlier self.
	identity string
	lock     *os.File
}

func takeDataDir(path string) (*dataDir, error) {
	d := &dataDir{path: path}
	switch err := d.take(); {
	case errors.Is(err, syscall.EWOULDBLOCK):
		d.release()
		return nil, fmt.Errorf("the data directory %s is in use by another relay; stop that one, or give this one its own --data-dir", path)
	case err != nil:
		d.release()
		return nil, fmt.Errorf("cannot use the data directory (%w); mend that, or choose another --data-dir", err)
	}
	return d, nil
}

// take locks the file that holds the identity. If that is new or torn, it gets the
// one that this process has, or else a new one.
func (d *dataDir) take() (err error) {
	const length, alphabet = 16, "abcdefghijklmnopqrstuvwxyz234567"
	if err := os.MkdirAll(d.path, 0o700); err != nil {
		return err
	}
	if d.lock, err = os.OpenFile(d.identityPath(), os.O_RDWR|os.O_CREATE, 0o600); err != nil {
		return err
	}
	if err := syscall.Flock(int(d.lock.Fd()), syscall.LOCK_EX|syscall.LOCK_NB); err != nil {
		return err
	}
	content, err := io.ReadAll(d.lock)
	if found := string(content); err != nil || len(found) == length && strings.Trim(found, alphabet) == "" {
		d.identity = cmp.Or(d.identity, found)
		return err
	}
	d.identity = cmp.Or(d.identity, strings.ToLower(rand.Text()[:length]))
	_, err = d.lock.WriteAt([]byte(d.identity), 0)
	return errors.Join(err, d.lock.Truncate(length))
}

// restore takes the directory again if it has been emptied under the relay.
func (d *dataDir) restore() error {
	held, heldErr := d.lock.Stat()
	if named, err := os.Stat(d.identityPath()); heldErr == nil && err == nil && os.SameFile(held, named) && held.Size() > 0 {
		return nil
	}
	d.release()
	return d.take()
}

func (d *dataDir) release() {
	_ = d.lock.Close() // nothing is buffered, and the lock ends with the process anyway
}

func (d *dataDir) storePath() string { return filepath.Join(d.path, "wheel") }

func (d *dataDir) identityPath() string { return filepath.Join(d.path, "identity") }
