package kafka

import (
	"strings"
	"testing"
)

func TestAStockBrokerKeepsKafkasOwnTimers(t *testing.T) {
	for _, stock := range []bool{false, true} {
		c := &Cluster{options: Options{Stock: stock}, brokers: []*broker{{}}}
		settings := string(c.settings(c.brokers[0]))
		if strings.Contains(settings, ".ms=") == stock {
			t.Errorf("with Stock %v, the settings are:\n%s", stock, settings)
		}
	}
}
