package deadletter

import (
	"testing"

	"example.com/kdelay/relay/internal/cluster"
	"example.com/kdelay/relay/internal/cluster/clustertest"
)

func TestReceiptFormat(t *testing.T) {
	letter := &Letter{Location: cluster.Location{Topic: "kdelay-dead-letters", Partition: 2, Offset: 41}, TopicID: [16]byte{0: 0xab, 15: 1}}
	record, err := NewReceipt(letter, cluster.Location{Topic: "delay-orders", Partition: 1, Offset: 7}).Record("receipts")
	if err != nil {
		t.Fatal(err)
	}
	clustertest.Expect(t, "key", string(record.Key), "kdelay-receipt:ab000000000000000000000000000001/2/41")
	clustertest.Expect(t, "value", string(record.Value), `{"version":1,"topic_id":"ab000000000000000000000000000001","dead_letter":"kdelay-dead-letters/2/41","to":"delay-orders/1/7"}`)
}
