package kafka

import (
	"context"
	"errors"
	"net"
	"slices"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
)

// silentAfter is how long a new connection may say nothing before its broker is
// taken to be cut off.
const silentAfter = 2500 * time.Millisecond

var errSilent = errors.New("it takes connections but does not answer, or cannot be reached")

type dialFunc = func(ctx context.Context, network, address string) (net.Conn, error)

// breaker fails dials at once to a broker that has been silent, until it answers a probe.
type breaker struct {
	ctx     context.Context
	connect []kgo.Opt
	dial    dialFunc

	mu     sync.Mutex
	silent map[string]time.Time // by address, when it was last dialled
}

// SkipSilentBrokers returns options whose clients share what they learn of brokers
// that do not answer. A client sends many requests to any broker that the metadata
// lists, so one behind a firewall would otherwise hold up work that has no need of it.
func SkipSilentBrokers(ctx context.Context, connect []kgo.Opt) ([]kgo.Opt, error) {
	client, err := kgo.NewClient(connect...)
	if err != nil {
		return nil, err
	}
	defer client.Close()
	b := &breaker{ctx: ctx, connect: connect, dial: client.OptValue(kgo.Dialer).(dialFunc), silent: map[string]time.Time{}}
	// The dialer has any TLS in it already.
	return slices.Concat(connect, []kgo.Opt{kgo.DialTLSConfig(nil), kgo.Dialer(b.dialUnlessSilent)}), nil
}

func (b *breaker) dialUnlessSilent(ctx context.Context, network, address string) (net.Conn, error) {
	b.mu.Lock()
	_, silent := b.silent[address]
	if silent {
		b.silent[address] = time.Now()
	}
	b.mu.Unlock()
	if silent {
		return nil, &net.OpError{Op: "dial", Net: network, Addr: namedAddr(address), Err: errSilent}
	}
	watch := time.AfterFunc(silentAfter, func() { b.trip(address) })
	conn, err := b.dial(ctx, network, address)
	if err != nil {
		watch.Stop()
		return nil, err
	}
	return &watchedConn{Conn: conn, watch: watch}, nil
}

// trip probes a broker until it answers, or nobody wants it any more.
func (b *breaker) trip(address string) {
	const probeTimeout, forgetAfter = 15 * time.Second, time.Minute
	b.mu.Lock()
	_, known := b.silent[address]
	b.silent[address] = time.Now()
	b.mu.Unlock()
	for over := known; !over; {
		began := time.Now()
		over = b.answers(address, probeTimeout) || b.ctx.Err() != nil
		b.mu.Lock()
		if over = over || time.Since(b.silent[address]) > forgetAfter; over {
			delete(b.silent, address)
		}
		b.mu.Unlock()
		time.Sleep(time.Until(began.Add(250 * time.Millisecond)))
	}
}

func (b *breaker) answers(address string, timeout time.Duration) bool {
	ctx, cancel := context.WithTimeout(b.ctx, timeout)
	defer cancel()
	client, err := kgo.NewClient(slices.Concat(b.connect, []kgo.Opt{kgo.SeedBrokers(address), kgo.WithContext(ctx)})...)
	if err != nil {
		return true // let the others find out why
	}
	defer client.Close()
	return !ConnectionFailed(client.Ping(ctx))
}

// watchedConn stops its watch when its first read ends, or it is closed.
type watchedConn struct {
	net.Conn
	watch *time.Timer
	once  sync.Once
}

func (c *watchedConn) Close() error {
	c.watch.Stop()
	return c.Conn.Close()
}

func (c *watchedConn) Read(p []byte) (int, error) {
	defer c.once.Do(func() { c.watch.Stop() })
	return c.Conn.Read(p)
}

type namedAddr string

func (namedAddr) Network() string  { return "tcp" }
func (a namedAddr) String() string { return string(a) }
