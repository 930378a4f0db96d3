package harness

import (
	"bufio"
	"context"
	"encoding/binary"
	"fmt"
	"io"
	"net"
	"time"

	"golang.org/x/sync/errgroup"
)

const (
	// maxInFlight is far more than any client pipelines on one connection.
	maxInFlight = 1024
	// maxFrameBytes tells Kafka's protocol from another, such as TLS.
	maxFrameBytes = 256 << 20
)

// frame is a request or a response, with its size in front.
type frame struct {
	bytes    []byte
	received time.Time
}

// connection joins one client to one broker. Each direction has a reader and a
// writer with a queue between them, so that a delay never holds up reading.
type connection struct {
	proxy            *Proxy
	broker           *proxiedBroker
	client, upstream net.Conn

	requests, responses chan frame
	// calls await their responses, which Kafka sends in the order of the requests.
	calls          chan *Call
	upstreamClosed chan struct{}
}

// serve returns when either side has closed, or has broken the protocol.
func (p *Proxy) serve(ctx context.Context, b *proxiedBroker, client net.Conn) {
	defer func() { _ = client.Close() }()
	upstream, err := new(net.Dialer).DialContext(ctx, "tcp", b.upstream)
	if err != nil {
		return
	}
	c := &connection{
		proxy: p, broker: b, client: client, upstream: upstream,
		requests: make(chan frame, maxInFlight), responses: make(chan frame, maxInFlight),
		calls: make(chan *Call, maxInFlight), upstreamClosed: make(chan struct{}),
	}
	group, ctx := errgroup.WithContext(ctx)
	context.AfterFunc(ctx, func() { _, _ = client.Close(), upstream.Close() })
	group.Go(func() error { return readFrames(ctx, client, c.requests) })
	group.Go(func() error {
		defer close(c.upstreamClosed)
		return readFrames(ctx, upstream, c.responses)
	})
	group.Go(func() error { return c.forwardRequests(ctx) })
	group.Go(func() error { return c.forwardResponses(ctx) })
	_ = group.Wait() // the client sees a closed connection, whatever the cause
}

// readFrames closes frames when the connection ends, so that what was sent
// before the end is still forwarded.
func readFrames(ctx context.Context, conn net.Conn, frames chan<- frame) error {
	defer close(frames)
	reader := bufio.NewReader(conn)
	for {
		prefix, err := reader.Peek(4)
		if err != nil {
			return nil
		}
		size := binary.BigEndian.Uint32(prefix)
		if size > maxFrameBytes {
			return fmt.Errorf("a frame of %d bytes", size)
		}
		bytes := make([]byte, 4+size)
		if _, err := io.ReadFull(reader, bytes); err != nil {
			return nil
		}
		if err := send(ctx, frames, frame{bytes, time.Now()}); err != nil {
			return err
		}
	}
}

func (c *connection) forwardRequests(ctx context.Context) error {
	for request := range c.requests {
		if err := c.travel(ctx, request.received); err != nil {
			return err
		}
		call := &Call{Broker: c.broker.index, received: time.Now()}
		bytes, err := c.proxy.handleRequest(request.bytes, call)
		if err == nil && call.response != nil {
			err = send(ctx, c.calls, call)
		}
		if err == nil && call.Answer == nil {
			_, err = c.upstream.Write(bytes)
		}
		if err != nil {
			return err
		}
	}
	return io.EOF
}

func (c *connection) forwardResponses(ctx context.Context) error {
	for {
		call, response, err := c.nextResponse(ctx)
		if err != nil {
			return err
		}
		bytes, err := c.proxy.handleResponse(response.bytes, call)
		if err != nil {
			return err
		}
		if call.Disconnect {
			return io.EOF
		}
		if err := awaitClosed(ctx, call.Until); err != nil {
			return err
		}
		if err := c.travel(ctx, response.received.Add(call.Delay)); err != nil {
			return err
		}
		if _, err := c.client.Write(bytes); err != nil {
			return err
		}
	}
}

// nextResponse returns the oldest call with the broker's response, which is
// empty if a hook has answered.
func (c *connection) nextResponse(ctx context.Context) (*Call, frame, error) {
	var call *Call
	select {
	case call = <-c.calls:
	case <-c.upstreamClosed:
		if len(c.calls) == 0 {
			return nil, frame{}, io.EOF
		}
		call = <-c.calls
	case <-ctx.Done():
		return nil, frame{}, ctx.Err()
	}
	if call.Answer != nil {
		return call, frame{received: call.received}, nil
	}
	response, open := <-c.responses
	if !open {
		return nil, frame{}, io.EOF
	}
	return call, response, nil
}

// travel waits until a frame that was sent at that time has reached the other side.
func (c *connection) travel(ctx context.Context, sent time.Time) error {
	if wait := time.Until(sent.Add(time.Duration(c.proxy.latency.Load()) / 2)); wait > 0 {
		select {
		case <-time.After(wait):
		case <-ctx.Done():
			return ctx.Err()
		}
	}
	if healed := c.broker.blackHole.Load(); healed != nil {
		return awaitClosed(ctx, *healed)
	}
	return nil
}

// awaitClosed waits until gate is closed, if there is one.
func awaitClosed(ctx context.Context, gate <-chan struct{}) error {
	if gate == nil {
		return nil
	}
	select {
	case <-gate:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

func send[T any](ctx context.Context, queue chan<- T, value T) error {
	select {
	case queue <- value:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}
