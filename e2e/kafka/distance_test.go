package kafka

import (
	"bytes"
	"crypto/rand"
	"io"
	"net"
	"testing"
	"time"
)

func TestADelayLinePassesEveryByteInOrderAndNoneEarly(t *testing.T) {
	const oneWay = 20 * time.Millisecond
	must := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	echo, err := net.Listen("tcp", "127.0.0.1:0")
	must(err)
	defer func() { must(echo.Close()) }()
	sent := make([]byte, 8*pieceBytes)
	_, _ = rand.Read(sent)
	go func() {
		if conn, err := echo.Accept(); err == nil {
			_, _ = io.CopyN(conn, conn, int64(len(sent)))
			_ = conn.Close()
		}
	}()
	line, err := newDelayLine("127.0.0.1:0", echo.Addr().String(), oneWay)
	must(err)
	defer func() { must(line.Close()) }()
	conn, err := net.Dial("tcp", line.Addr().String())
	must(err)
	defer func() { must(conn.Close()) }()

	began := time.Now()
	go func() { _, _ = conn.Write(sent) }()
	first := make([]byte, 1)
	_, err = conn.Read(first)
	must(err)
	if took := time.Since(began); took < 2*oneWay {
		t.Errorf("the first byte was back after %v", took)
	}
	rest, err := io.ReadAll(conn)
	must(err)
	if !bytes.Equal(append(first, rest...), sent) {
		t.Errorf("%d bytes came back, which are not the %d sent", 1+len(rest), len(sent))
	}
}
