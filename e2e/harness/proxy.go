package harness

import (
	"context"
	"math"
	"net"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"
)

// Proxy stands between clients and a cluster's plaintext listeners, real or
// embedded, and injects faults. It puts its own addresses into every response
// that names a broker, so a client that starts at [Proxy.Addrs] never gets past it.
//
// Everything can be changed while clients run. Faults that depend on a request
// are hooks: see [Intercept], and [Observe], [Answer], [Rewrite] and [Delay].
type Proxy struct {
	ctx     context.Context
	cancel  context.CancelFunc
	running sync.WaitGroup

	latency  atomic.Int64 // a time.Duration
	clientID atomic.Pointer[string]
	counts   [math.MaxUint8]atomic.Int64 // by API key
	topics   sync.Map                    // names by topic id, learnt from Metadata

	mu      sync.Mutex
	brokers []*proxiedBroker
	hooks   map[int16][]*hook // each slice is replaced, never changed
	// connections ends when Disconnect is called, and is then replaced.
	connections context.Context
	disconnect  context.CancelFunc
}

// proxiedBroker is the proxy's listener for one broker.
type proxiedBroker struct {
	index    int
	upstream string
	addr     *net.TCPAddr
	// blackHole is nil while traffic passes, and is closed when it may again.
	blackHole atomic.Pointer[chan struct{}]
}

// StartProxy starts a proxy on loopback for the brokers at addrs. It numbers
// them from 0 in that order, and adds any others that responses name.
func StartProxy(addrs []string) (*Proxy, error) {
	p := &Proxy{hooks: map[int16][]*hook{}}
	p.ctx, p.cancel = context.WithCancel(context.Background())
	p.connections, p.disconnect = context.WithCancel(p.ctx)
	for _, addr := range addrs {
		if _, err := p.brokerAt(addr); err != nil {
			p.Close()
			return nil, err
		}
	}
	return p, nil
}

// brokerAt returns the listener for a broker's own address, and starts it if need be.
func (p *Proxy) brokerAt(upstream string) (*proxiedBroker, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if i := slices.IndexFunc(p.brokers, func(b *proxiedBroker) bool { return b.upstream == upstream }); i >= 0 {
		return p.brokers[i], nil
	}
	listener, err := net.ListenTCP("tcp", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)})
	if err != nil {
		return nil, err
	}
	context.AfterFunc(p.ctx, func() { _ = listener.Close() })
	b := &proxiedBroker{index: len(p.brokers), upstream: upstream, addr: listener.Addr().(*net.TCPAddr)}
	p.brokers = append(p.brokers, b)
	p.running.Go(func() {
		for {
			client, err := listener.Accept()
			if err != nil {
				return
			}
			p.mu.Lock()
			ctx := p.connections
			p.mu.Unlock()
			p.running.Go(func() { p.serve(ctx, b, client) })
		}
	})
	return b, nil
}

// Addrs returns the proxy's address for each broker.
func (p *Proxy) Addrs() []string {
	p.mu.Lock()
	defer p.mu.Unlock()
	addrs := make([]string, len(p.brokers))
	for i, b := range p.brokers {
		addrs[i] = b.addr.String()
	}
	return addrs
}

// Bootstrap returns Addrs joined by commas.
func (p *Proxy) Bootstrap() string { return strings.Join(p.Addrs(), ",") }

// Count returns how many requests of a kind clients have sent.
func (p *Proxy) Count(key kmsg.Key) int { return int(p.counts[key].Load()) }

// SetLatency adds to every round trip, half on each way. As on a long wire,
// requests that are in flight together do not wait for each other.
func (p *Proxy) SetLatency(roundTrip time.Duration) { p.latency.Store(int64(roundTrip)) }

// SetClientID shows the brokers this client id in place of the clients' own. A
// quota on it then applies to the proxy's clients, and to no others.
func (p *Proxy) SetClientID(id string) { p.clientID.Store(&id) }

// BlackHole cuts a broker off as a failed network does: connections open and
// stay open, and nothing passes. After heal, what was held up arrives.
func (p *Proxy) BlackHole(broker int) (heal func()) {
	p.mu.Lock()
	b := p.brokers[broker]
	p.mu.Unlock()
	healed := make(chan struct{})
	b.blackHole.Store(&healed)
	return sync.OnceFunc(func() {
		b.blackHole.CompareAndSwap(&healed, nil)
		close(healed)
	})
}

// Disconnect closes every connection. Clients may open new ones.
func (p *Proxy) Disconnect() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.disconnect()
	p.connections, p.disconnect = context.WithCancel(p.ctx)
}

// Close stops the proxy, and returns after its last hook has.
func (p *Proxy) Close() {
	p.cancel()
	p.running.Wait()
}
