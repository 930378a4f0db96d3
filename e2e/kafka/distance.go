package kafka

import (
	"fmt"
	"net"
	"strings"
	"sync"
	"time"
)

// distantListener is a broker's listener that advertises a delay line in place
// of itself, so a client that comes through the line stays on it.
type distantListener struct {
	roundTrip time.Duration
	addr      string
	line      *delayLine
}

// DistantAddrs returns each broker's address at one of [Options.RoundTrips].
func (c *Cluster) DistantAddrs(roundTrip time.Duration) (addrs []string) {
	for _, b := range c.brokers {
		for _, d := range b.distant {
			if d.roundTrip == roundTrip {
				addrs = append(addrs, d.line.Addr().String())
			}
		}
	}
	return addrs
}

// openLines takes the address of each new listener, and then of its line.
func (b *broker) openLines(roundTrips []time.Duration, addrs []string) error {
	for i, roundTrip := range roundTrips {
		line, err := newDelayLine(addrs[2*i+1], addrs[2*i], roundTrip/2)
		if err != nil {
			return err
		}
		b.distant = append(b.distant, distantListener{roundTrip, addrs[2*i], line})
	}
	return nil
}

func (b *broker) addDistantSettings(settings map[string]string) {
	const protocols = "listener.security.protocol.map"
	if settings[protocols] == "" {
		settings[protocols] = "PLAINTEXT:PLAINTEXT,CONTROLLER:PLAINTEXT"
	}
	settings["advertised.listeners"] = strings.Replace(settings["listeners"], ",CONTROLLER://"+b.controller, "", 1)
	for i, d := range b.distant {
		name := fmt.Sprint(",DISTANT", i)
		settings["listeners"] += name + "://" + d.addr
		settings["advertised.listeners"] += name + "://" + d.line.Addr().String()
		settings[protocols] += name + ":PLAINTEXT"
	}
}

// delayLine is a proxy that holds every byte for the same time, each way. It
// goes on reading meanwhile, so it adds latency and takes no throughput.
type delayLine struct {
	net.Listener
	to     string
	oneWay time.Duration
}

// newDelayLine accepts until it is closed. A connection lasts as long as its ends.
func newDelayLine(from, to string, oneWay time.Duration) (*delayLine, error) {
	listener, err := net.Listen("tcp", from)
	if err != nil {
		return nil, err
	}
	l := &delayLine{listener, to, oneWay}
	go func() {
		for {
			client, err := l.Accept()
			if err != nil {
				return
			}
			go l.serve(client)
		}
	}()
	return l, nil
}

func (l *delayLine) serve(client net.Conn) {
	server, err := net.Dial("tcp", l.to)
	if err != nil {
		_ = client.Close()
		return
	}
	go l.forward(server, client)
	l.forward(client, server)
}

const (
	pieceBytes = 256 << 10
	// piecesInFlight is more reads than a connection can make within a delay.
	piecesInFlight = 4096
)

var pieceBuffers = sync.Pool{New: func() any { return new([pieceBytes]byte) }}

// forward closes to once all that came from the other end has been passed on.
func (l *delayLine) forward(to, from net.Conn) {
	type piece struct {
		buffer *[pieceBytes]byte
		size   int
		due    time.Time
	}
	pieces := make(chan piece, piecesInFlight)
	go func() {
		defer close(pieces)
		for {
			buffer := pieceBuffers.Get().(*[pieceBytes]byte)
			size, err := from.Read(buffer[:])
			pieces <- piece{buffer, size, time.Now().Add(l.oneWay)}
			if err != nil {
				return
			}
		}
	}()
	for p := range pieces {
		time.Sleep(time.Until(p.due))
		if _, err := to.Write(p.buffer[:p.size]); err != nil {
			_ = from.Close() // which ends the reading
		}
		pieceBuffers.Put(p.buffer)
	}
	_ = to.Close()
}
