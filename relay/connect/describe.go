package connect

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"io"
	"net"
	"strings"
	"syscall"

	"github.com/twmb/franz-go/pkg/kerr"
)

// explained is an error whose text already gives the cause and the cure.
type explained struct {
	sentence string
	cause    error
}

func (e *explained) Error() string { return e.sentence }
func (e *explained) Unwrap() error { return e.cause }

func explain(cause error, format string, args ...any) error {
	return &explained{fmt.Sprintf(format, args...), cause}
}

var refusals = map[*kerr.Error]string{
	kerr.SaslAuthenticationFailed:           "the broker refused the credentials: wrong user name or password, or a token or role that it does not accept",
	kerr.UnsupportedSaslMechanism:           "the broker does not offer this SASL mechanism; check --sasl-mechanism and the port in --brokers",
	kerr.IllegalSaslState:                   "the broker takes no SASL on this port; drop --sasl-mechanism, or name its SASL port in --brokers",
	kerr.TopicAuthorizationFailed:           "a permission on a topic is missing; 'kdelay check' names it",
	kerr.GroupAuthorizationFailed:           "the Read permission on the consumer group is missing; grant it, or check --group",
	kerr.TransactionalIDAuthorizationFailed: "the Write permission on the transactional ids that start with the group's name is missing; grant it by prefix",
	kerr.ClusterAuthorizationFailed:         "a permission on the cluster is missing; 'kdelay check' names it",
}

// Describe returns one sentence, without a full stop, with the cause and the
// cure of a Kafka client's error. An error that it does not know keeps its text.
func Describe(err error) string {
	if err == nil {
		return ""
	}
	if known, ok := errors.AsType[*explained](err); ok {
		return known.sentence
	}
	if code, ok := errors.AsType[*kerr.Error](err); ok && refusals[code] != "" {
		return refusals[code]
	}
	if sentence := describeTLS(err); sentence != "" {
		return sentence
	}
	if lookup, ok := errors.AsType[*net.DNSError](err); ok {
		return fmt.Sprintf("cannot reach Kafka at %s: %s; check --brokers", lookup.Name, lookup.Err)
	}
	if dial, ok := errors.AsType[*net.OpError](err); ok && dial.Op == "dial" {
		return fmt.Sprintf("cannot reach Kafka at %v: %s; check --brokers, and that the broker is running", dial.Addr, reason(err))
	}
	switch {
	case errors.Is(err, context.DeadlineExceeded):
		return "Kafka did not answer in time; check --brokers, and that the brokers are running"
	case hungUp(err):
		return "the broker closed the connection; unless it is restarting, check --tls, --sasl-mechanism and the password"
	}
	return err.Error()
}

// describeTLS returns "" for an error of another kind.
func describeTLS(err error) string {
	if _, ok := errors.AsType[x509.UnknownAuthorityError](err); ok {
		return "the broker's certificate is not trusted; give the authority that signed it in --tls-ca"
	}
	if mismatch, ok := errors.AsType[x509.HostnameError](err); ok {
		return fmt.Sprintf("the broker's certificate is not valid for %s; put one of its names in --brokers or --tls-server-name", mismatch.Host)
	}
	if invalid, ok := errors.AsType[*tls.CertificateVerificationError](err); ok {
		return fmt.Sprintf("the broker's certificate is not trusted (%v); renew it, or check this machine's clock", invalid.Err)
	}
	if _, ok := errors.AsType[tls.RecordHeaderError](err); ok {
		return "the broker does not speak TLS on this port; drop the --tls settings, or name its TLS port in --brokers"
	}
	if alert, ok := errors.AsType[*net.OpError](err); ok && alert.Op == "remote error" {
		return fmt.Sprintf("the broker refused the TLS handshake (%v); if it wants a client certificate, give one that it trusts in --tls-cert and --tls-key", alert.Err)
	}
	// franz-go recognises a TLS alert on a plain connection, but only in words.
	if strings.Contains(err.Error(), "tls alert record") {
		return "the broker wants TLS on this port; add --tls"
	}
	return ""
}

func hungUp(err error) bool {
	return errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) ||
		errors.Is(err, syscall.ECONNRESET) || errors.Is(err, syscall.EPIPE)
}

// reason says in a few words why a dial failed.
func reason(err error) string {
	if lookup, ok := errors.AsType[*net.DNSError](err); ok {
		return lookup.Err
	}
	if errno, ok := errors.AsType[syscall.Errno](err); ok {
		return errno.Error()
	}
	return "no answer"
}
