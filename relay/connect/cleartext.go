package connect

import (
	"net"
	"net/netip"
	"slices"
	"strings"
	"syscall"
)

// exposesSecret reports whether signing in would send the secret itself without
// TLS, and nobody has asked for that.
func (c *Config) exposesSecret() bool {
	name, _ := c.SASL.name() // an unknown one is reported elsewhere
	return (name == Plain || name == OAuthBearer) && !c.TLS.on() && !c.Cleartext
}

// impliesTLS reports whether TLS is on only because of the SASL mechanism.
func (c *Config) impliesTLS(seeds []string) bool {
	return c.exposesSecret() && slices.ContainsFunc(seeds, func(seed string) bool { return !isLoopback(seed) })
}

func isLoopback(address string) bool {
	host, _, _ := net.SplitHostPort(address)
	ip, err := netip.ParseAddr(host)
	return strings.EqualFold(host, "localhost") || err == nil && ip.Unmap().IsLoopback()
}

// stayOnLoopback is a [net.Dialer]'s Control. A seed on loopback, such as a
// tunnel, may advertise brokers that are not.
func stayOnLoopback(_, address string, _ syscall.RawConn) error {
	if isLoopback(address) {
		return nil
	}
	return explain(nil, "Kafka sends clients to %s, which is not on loopback and would get the secret in the clear; add --tls, or --tls=false to allow that", address)
}
