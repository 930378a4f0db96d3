// Package child runs the brokers and relays of a test as child processes that
// keep a log and, on Linux, cannot outlive their parent.
package child

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"net"
	"os"
	"os/exec"
	"runtime"
	"strings"
	"sync/atomic"
)

// Process is one run of a program.
type Process struct {
	cmd    *exec.Cmd
	exited chan struct{}
}

// Start runs cmd, and appends all that it prints to the file at logPath.
func Start(cmd *exec.Cmd, logPath string) (*Process, error) {
	log, err := os.OpenFile(logPath, os.O_CREATE|os.O_WRONLY|os.O_APPEND, 0o600)
	if err != nil {
		return nil, err
	}
	cmd.Stdout, cmd.Stderr = log, log
	cmd.SysProcAttr = dieWithParent()

	p := &Process{cmd: cmd, exited: make(chan struct{})}
	started := make(chan error)
	go func() {
		// To Linux the parent is a thread, so this one must last as long as the child.
		runtime.LockOSThread()
		err := errors.Join(cmd.Start(), log.Close())
		started <- err
		if err == nil {
			_ = cmd.Wait() // the outcome is in cmd.ProcessState
			close(p.exited)
		}
	}()
	if err := <-started; err != nil {
		return nil, err
	}
	return p, nil
}

// PID returns the process's id.
func (p *Process) PID() int { return p.cmd.Process.Pid }

// Running reports whether the process has yet to end. A frozen one has.
func (p *Process) Running() bool {
	select {
	case <-p.exited:
		return false
	default:
		return true
	}
}

// Signal sends the process a signal.
func (p *Process) Signal(signal os.Signal) error { return p.cmd.Process.Signal(signal) }

// Wait returns how the process ended, once it has.
func (p *Process) Wait(ctx context.Context) (*os.ProcessState, error) {
	select {
	case <-p.exited:
		return p.cmd.ProcessState, nil
	case <-ctx.Done():
		return nil, fmt.Errorf("process %d is still running: %w", p.PID(), context.Cause(ctx))
	}
}

// Kill ends the process as kill -9 does, if it still runs, and waits for that.
func (p *Process) Kill() {
	_ = p.cmd.Process.Kill() // fails only if it has ended already
	<-p.exited
}

// These ports lie below those that systems give to outgoing connections, any of which
// could take a child's port while it is down.
const firstPort, portCount = 10_000, 22_000

// Each process starts somewhere else, and gives out no port twice.
var (
	portsFrom  = rand.Int64N(portCount)
	portsTried atomic.Int64
)

// FreeAddrs returns n distinct loopback addresses on which nothing listens.
func FreeAddrs(n int) (addrs []string, err error) {
	for len(addrs) < n {
		tried := portsTried.Add(1)
		if tried > portCount {
			return nil, errors.Join(errors.New("no port is free"), err)
		}
		var listener net.Listener
		if listener, err = net.Listen("tcp", fmt.Sprint("127.0.0.1:", firstPort+(portsFrom+tried)%portCount)); err == nil {
			addrs, err = append(addrs, listener.Addr().String()), listener.Close()
		}
	}
	return addrs, err
}

// Tail returns the last lines of the log at path, for an error message.
func Tail(path string, lines int) string {
	text, err := os.ReadFile(path)
	if err != nil {
		return err.Error()
	}
	all := strings.Split(strings.TrimRight(string(text), "\n"), "\n")
	return strings.Join(all[max(0, len(all)-lines):], "\n")
}
