// Package embedded starts a Kafka stand-in inside the process: franz-go's
// kfake, taught to honour message.timestamp.type=LogAppendTime, which relative
// delays and ids rely on.
//
// A broker stamps a batch by setting its timestamps and one attribute bit.
// Given that bit, kfake sets the timestamps again and leaves the checksum
// wrong. So a stamped batch is stored with a spare bit, which becomes the real
// one on its way out.
package embedded

import (
	"crypto/tls"
	"encoding/binary"
	"hash/crc32"
	"net"
	"time"

	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// Where the fields of a record batch start.
const (
	lengthAt         = 8
	lengthCoversFrom = 12
	checksumAt       = 17
	attributesAt     = 21 // the checksum covers everything from here on
	firstTimestampAt = 27
	maxTimestampAt   = 35
	recordsAt        = 61
)

const (
	logAppendTimeBit = 0x0008
	spareBit         = 0x4000
)

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

// Start is [kfake.NewCluster] with LogAppendTime. Use [TLS] in place of
// [kfake.TLS], and no [kfake.ListenFn].
func Start(options ...kfake.Opt) (*kfake.Cluster, error) {
	cluster, err := kfake.NewCluster(append([]kfake.Opt{TLS(nil)}, options...)...)
	if err != nil {
		return nil, err
	}
	cluster.ControlKey(kmsg.Produce.Int16(), func(request kmsg.Request) (kmsg.Response, error, bool) {
		for _, topic := range request.(*kmsg.ProduceRequest).Topics {
			if wantsStamps(cluster, topic) {
				for _, partition := range topic.Partitions {
					stamp(partition.Records, time.Now())
				}
			}
		}
		return nil, nil, false // kfake goes on to handle the request
	})
	return cluster, nil
}

// TLS makes the brokers speak TLS, unless config is nil.
func TLS(config *tls.Config) kfake.Opt {
	return kfake.ListenFn(func(network, address string) (net.Listener, error) {
		inner, err := net.Listen(network, address)
		if err != nil {
			return nil, err
		}
		if config != nil {
			inner = tls.NewListener(inner, config)
		}
		return listener{inner}, nil
	})
}

func wantsStamps(cluster *kfake.Cluster, topic kmsg.ProduceRequestTopic) bool {
	var info *kfake.TopicInfo
	if topic.Topic != "" {
		info = cluster.TopicInfo(topic.Topic)
	} else {
		info = cluster.TopicIDInfo(topic.TopicID)
	}
	if info == nil {
		return false
	}
	kind := info.Configs["message.timestamp.type"]
	return kind != nil && *kind == "LogAppendTime"
}

// stamp leaves a damaged batch for kfake to refuse.
func stamp(batch []byte, now time.Time) {
	if len(batch) < recordsAt || binary.BigEndian.Uint32(batch[checksumAt:]) != checksum(batch) {
		return
	}
	binary.BigEndian.PutUint64(batch[firstTimestampAt:], uint64(now.UnixMilli()))
	binary.BigEndian.PutUint64(batch[maxTimestampAt:], uint64(now.UnixMilli()))
	setAttributes(batch, attributes(batch)&^logAppendTimeBit|spareBit)
}

// reveal swaps the spare bit for the real one, in each whole batch.
func reveal(batches []byte) {
	for len(batches) >= recordsAt {
		size := lengthCoversFrom + int(binary.BigEndian.Uint32(batches[lengthAt:]))
		if size < recordsAt || size > len(batches) {
			return
		}
		if batch := batches[:size]; attributes(batch)&spareBit != 0 {
			setAttributes(batch, attributes(batch)&^spareBit|logAppendTimeBit)
		}
		batches = batches[size:]
	}
}

func attributes(batch []byte) uint16 { return binary.BigEndian.Uint16(batch[attributesAt:]) }

func setAttributes(batch []byte, bits uint16) {
	binary.BigEndian.PutUint16(batch[attributesAt:], bits)
	binary.BigEndian.PutUint32(batch[checksumAt:], checksum(batch))
}

func checksum(batch []byte) uint32 { return crc32.Checksum(batch[attributesAt:], castagnoli) }
