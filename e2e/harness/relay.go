package harness

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"

	"example.com/kdelay/e2e/child"
)

// Relay is `kdelay run` on one data directory, through any number of starts.
// Changes to its fields take effect at the next start.
type Relay struct {
	Binary  string
	Args    []string // the flags of `run`, other than --data-dir and --http
	Env     []string // added to [Environ]
	DataDir string
	HTTP    string // host and port
	LogPath string // holds what every start has printed

	process *child.Process
}

// NewRelay prepares a relay with a free port, that keeps its data and its log
// in dir. It does not start it.
func NewRelay(binary, dir string, args ...string) (*Relay, error) {
	addrs, err := child.FreeAddrs(1)
	if err != nil {
		return nil, err
	}
	return &Relay{
		Binary: binary, Args: args, HTTP: addrs[0],
		DataDir: filepath.Join(dir, "data"), LogPath: filepath.Join(dir, "relay.log"),
	}, os.MkdirAll(dir, 0o700)
}

// Environ returns this process's environment without its settings for kdelay,
// which could point a test at somebody's own cluster.
func Environ() []string {
	return slices.DeleteFunc(os.Environ(), func(variable string) bool { return strings.HasPrefix(variable, "KDELAY_") })
}

// Start starts the process, and does not wait for it to be ready.
func (r *Relay) Start() error {
	if r.Running() {
		return errors.New("the relay is running already")
	}
	cmd := exec.Command(r.Binary, append([]string{"run", "--data-dir", r.DataDir, "--http", r.HTTP}, r.Args...)...)
	cmd.Env = append(Environ(), r.Env...)
	process, err := child.Start(cmd, r.LogPath)
	if err == nil {
		r.process = process
	}
	return err
}

// Running reports whether the process has been started and has not ended.
func (r *Relay) Running() bool { return r.process != nil && r.process.Running() }

// PID returns the process id of the latest start.
func (r *Relay) PID() int { return r.process.PID() }

// WaitReady waits until /readyz says yes, and fails at once if the relay exits.
func (r *Relay) WaitReady(ctx context.Context) error {
	err := Poll(ctx, func() error {
		if !r.Running() {
			return nil
		}
		_, err := r.getOK(ctx, "/readyz")
		return err
	})
	if !r.Running() {
		return fmt.Errorf("the relay exited; its log ends:\n%s", child.Tail(r.LogPath, 10))
	}
	return err
}

// Wait returns the relay's exit status once it has ended, or -1 if a signal
// ended it.
func (r *Relay) Wait(ctx context.Context) (int, error) {
	state, err := r.process.Wait(ctx)
	return state.ExitCode(), err
}

// Terminate sends SIGTERM, and returns what [Relay.Wait] does.
func (r *Relay) Terminate(ctx context.Context) (int, error) {
	if err := r.process.Signal(syscall.SIGTERM); err != nil {
		return 0, err
	}
	return r.Wait(ctx)
}

// Stop sends SIGTERM, and fails unless the relay then exits with status 0.
func (r *Relay) Stop(ctx context.Context) error {
	status, err := r.Terminate(ctx)
	if err == nil && status != 0 {
		return fmt.Errorf("after SIGTERM the relay exited with status %d", status)
	}
	return err
}

// Kill ends the relay as kill -9 does, if it runs.
func (r *Relay) Kill() {
	if r.process != nil {
		r.process.Kill()
	}
}

// Freeze suspends the relay with its connections open, as a stalled machine would.
func (r *Relay) Freeze() error { return r.process.Signal(syscall.SIGSTOP) }

// Thaw lets a frozen relay go on.
func (r *Relay) Thaw() error { return r.process.Signal(syscall.SIGCONT) }

// Wipe kills the relay and deletes its data directory.
func (r *Relay) Wipe() error {
	r.Kill()
	return os.RemoveAll(r.DataDir)
}

// Log returns all that the relay has printed.
func (r *Relay) Log() (string, error) {
	text, err := os.ReadFile(r.LogPath)
	return string(text), err
}

// DataRace returns the race detector's first report in a program's output as an
// error, or nil. The exit status says nothing of a process that was killed.
func DataRace(output string) error {
	_, report, found := strings.Cut(output, "WARNING: DATA RACE\n")
	if !found {
		return nil
	}
	report, _, _ = strings.Cut(report, "==================")
	return fmt.Errorf("kdelay has a data race:\n%s", report)
}

// Get requests a path, such as "/healthz", from the relay's HTTP server.
func (r *Relay) Get(ctx context.Context, path string) (status int, body string, err error) {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, "http://"+r.HTTP+path, nil)
	if err != nil {
		return 0, "", err
	}
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		return 0, "", err
	}
	text, err := io.ReadAll(response.Body)
	return response.StatusCode, string(text), errors.Join(err, response.Body.Close())
}

func (r *Relay) getOK(ctx context.Context, path string) (string, error) {
	status, body, err := r.Get(ctx, path)
	if err == nil && status != http.StatusOK {
		err = fmt.Errorf("%s answered %d: %s", path, status, strings.TrimSpace(body))
	}
	return body, err
}
