// Package e2e holds the tests that drive the built kdelay binary, on the
// embedded broker or on real Kafka. See docs/testing.md.
package e2e
