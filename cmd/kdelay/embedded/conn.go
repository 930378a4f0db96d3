package embedded

import (
	"bufio"
	"encoding/binary"
	"fmt"
	"net"
	"sync"

	"github.com/twmb/franz-go/pkg/kmsg"
)

const (
	sizeBytes = 4
	// A request starts with its size, key, version and correlation id.
	requestHeadBytes = sizeBytes + 2 + 2 + 4
	// A response starts with its size and correlation id.
	responseHeadBytes = sizeBytes + 4
	// maxRequestBytes is Kafka's socket.request.max.bytes. kfake has no limit,
	// and would allocate a gigabyte for a browser's "GET ".
	maxRequestBytes = 100 << 20
)

type listener struct{ net.Listener }

func (l listener) Accept() (net.Conn, error) {
	inner, err := l.Listener.Accept()
	if err != nil {
		return nil, err
	}
	return &conn{Conn: inner, requests: bufio.NewReader(inner)}, nil
}

// conn notes which requests are fetches, and reveals the stamps in their responses.
type conn struct {
	net.Conn
	requests *bufio.Reader
	unread   int      // bytes of the current request
	fetches  sync.Map // correlation id to request version
}

func (c *conn) Read(buffer []byte) (int, error) {
	if c.unread == 0 {
		head, err := c.requests.Peek(requestHeadBytes)
		if err != nil {
			return 0, err
		}
		size, key := binary.BigEndian.Uint32(head), int16(binary.BigEndian.Uint16(head[4:]))
		if size > maxRequestBytes || kmsg.RequestForKey(key) == nil {
			return 0, fmt.Errorf("%v does not speak Kafka's protocol", c.RemoteAddr())
		}
		c.unread = sizeBytes + int(size)
		if key == kmsg.Fetch.Int16() {
			c.fetches.Store(binary.BigEndian.Uint32(head[8:]), int16(binary.BigEndian.Uint16(head[6:])))
		}
	}
	n, err := c.requests.Read(buffer[:min(len(buffer), c.unread)])
	c.unread -= n
	return n, err
}

// Write relies on kfake writing one whole response at a time, from a scratch
// buffer, and on the parsed batches aliasing it.
func (c *conn) Write(frame []byte) (int, error) {
	if version, isFetch := c.fetches.LoadAndDelete(binary.BigEndian.Uint32(frame[sizeBytes:])); isFetch {
		response := kmsg.FetchResponse{Version: version.(int16)}
		body := frame[responseHeadBytes:]
		if response.IsFlexible() {
			body = body[1:] // the count of the head's tags, always zero
		}
		if err := response.ReadFrom(body); err != nil {
			return 0, err
		}
		for _, topic := range response.Topics {
			for _, partition := range topic.Partitions {
				reveal(partition.RecordBatches)
			}
		}
	}
	return c.Conn.Write(frame)
}
