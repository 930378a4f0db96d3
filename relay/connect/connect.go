// Package connect turns connection settings into options for a Kafka client,
// and a failed connection into a sentence.
//
// Certificates, password files and tokens are read for each new connection, so
// renewing one needs no restart. No error holds a secret.
package connect

import (
	"errors"
	"fmt"
	"net"
	"slices"
	"strconv"
	"strings"

	"github.com/twmb/franz-go/pkg/kgo"
)

const defaultPort = "9092"

// Config says how to reach and sign in to a cluster. Errors name its settings
// by their flags.
type Config struct {
	// Brokers holds HOST or HOST:PORT addresses, which may be separated by
	// commas and may start with a listener's protocol, as in PLAINTEXT://.
	Brokers []string
	TLS     TLS
	SASL    SASL
	// Cleartext lets PLAIN and OAUTHBEARER send their secret without TLS. By
	// default they turn TLS on, unless every broker is on loopback.
	Cleartext bool
}

// Options checks the settings, reads each file once to fail early, and returns
// options that any number of clients may share. It makes no connection.
func (c *Config) Options() ([]kgo.Opt, error) {
	seeds, err := c.seeds()
	if err != nil {
		return nil, err
	}
	options := []kgo.Opt{kgo.SeedBrokers(seeds...), kgo.ClientID("kdelay")}
	if c.TLS.on() || c.impliesTLS(seeds) {
		if _, err := c.TLS.load(); err != nil {
			return nil, err
		}
		options = append(options, kgo.Dialer(c.TLS.dial))
	} else if c.exposesSecret() {
		dialer := net.Dialer{Timeout: dialTimeout, Control: stayOnLoopback}
		options = append(options, kgo.Dialer(dialer.DialContext))
	}
	mechanism, err := c.SASL.mechanism(c.TLS)
	if err != nil {
		return nil, err
	}
	if mechanism != nil {
		options = append(options, kgo.SASL(mechanism))
	}
	return options, nil
}

// seeds returns each broker once, as HOST:PORT.
func (c *Config) seeds() ([]string, error) {
	var seeds []string
	brokers := strings.Fields(strings.ReplaceAll(strings.Join(c.Brokers, ","), ",", " "))
	for _, written := range brokers {
		seed, err := parseSeed(written)
		if err != nil {
			return nil, err
		}
		if !slices.Contains(seeds, seed) {
			seeds = append(seeds, seed)
		}
	}
	if len(seeds) == 0 {
		return nil, errors.New("--brokers is empty; name a broker, as in localhost:9092")
	}
	for _, written := range brokers {
		if strings.Contains(strings.ToUpper(written), "SSL://") && !c.TLS.on() && !c.impliesTLS(seeds) {
			return nil, fmt.Errorf("--brokers %q names a TLS listener; add --tls", written)
		}
	}
	return seeds, nil
}

func parseSeed(written string) (string, error) {
	if strings.Contains(written, "@") {
		return "", errors.New("--brokers takes no credentials; use --sasl-username and --sasl-password-file")
	}
	address := written
	if _, rest, found := strings.Cut(written, "://"); found {
		address = strings.TrimSuffix(rest, "/")
	}
	if bare := strings.Trim(address, "[]"); !strings.Contains(address, ":") || net.ParseIP(bare) != nil {
		address = net.JoinHostPort(bare, defaultPort)
	}
	host, port, splitErr := net.SplitHostPort(address)
	number, portErr := strconv.ParseUint(port, 10, 16)
	if splitErr != nil || portErr != nil || number == 0 || host == "" || strings.ContainsAny(host, `/;"'`) {
		return "", fmt.Errorf("--brokers %q is not an address; write HOST:PORT, with commas between several", written)
	}
	return address, nil
}
