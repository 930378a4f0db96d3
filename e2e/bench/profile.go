package main

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"time"

	"github.com/prometheus/procfs"

	"example.com/kdelay/e2e/harness"
)

// profile is a relay's CPU over a measurement, and its heap when its memory
// was highest.
type profile struct {
	path     string // without the ending
	cpu      *net.TCPConn
	stopHeap func()
}

func (t *trial) startProfile(ctx context.Context, relay *harness.Relay, process procfs.Proc) (*profile, error) {
	if err := awaitHTTP(ctx, relay); err != nil {
		return nil, err
	}
	conn, err := net.Dial("tcp", relay.HTTP)
	if err != nil {
		return nil, err
	}
	t.atEnd(func(context.Context) error { return conn.Close() })
	if _, err := io.WriteString(conn, "GET /debug/pprof/profile?seconds=3600 HTTP/1.0\r\n\r\n"); err != nil {
		return nil, err
	}
	p := &profile{path: filepath.Join(t.profileDir, t.label), cpu: conn.(*net.TCPConn)}
	p.stopHeap = t.background(ctx, func(ctx context.Context) error {
		for highest := int64(0); ; {
			memory, err := anonymousMemory(process)
			if err == nil && memory > highest {
				highest, err = memory, p.saveHeap(ctx, relay)
			}
			if err = errors.Join(err, sleep(ctx, 500*time.Millisecond)); err != nil {
				return err
			}
		}
	})
	return p, nil
}

func (p *profile) saveHeap(ctx context.Context, relay *harness.Relay) error {
	status, body, err := relay.Get(ctx, "/debug/pprof/heap")
	if err != nil {
		return err
	}
	return p.write(".heap.pprof", status, []byte(body))
}

// save ends the CPU profile. Its length could not be known in advance, but a
// request whose sending side closes is cut short and still answered.
func (p *profile) save() error {
	p.stopHeap()
	if err := errors.Join(p.cpu.CloseWrite(), p.cpu.SetReadDeadline(time.Now().Add(patience))); err != nil {
		return err
	}
	response, err := http.ReadResponse(bufio.NewReader(p.cpu), nil)
	if err != nil {
		return err
	}
	body, err := io.ReadAll(response.Body)
	if err = errors.Join(err, response.Body.Close()); err != nil {
		return err
	}
	return p.write(".cpu.pprof", response.StatusCode, body)
}

func (p *profile) write(ending string, status int, body []byte) error {
	if status != http.StatusOK {
		return fmt.Errorf("the relay answered %d when asked for a profile: %s", status, body)
	}
	return os.WriteFile(p.path+ending, body, 0o600)
}
