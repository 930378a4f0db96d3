package connect_test

import (
	"net"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kmsg"

	"example.com/kdelay/relay/connect"
)

func TestPasswords(t *testing.T) {
	for written, mechanism := range map[string]string{"plain": connect.Plain, "SCRAM-SHA-256": connect.ScramSHA256, "scram_sha512": connect.ScramSHA512} {
		t.Run(mechanism, func(t *testing.T) {
			t.Parallel()
			const password = " " + secret + " ,="
			brokers := startBroker(t, kfake.EnableSASL(), kfake.Superuser(mechanism, "relay", password)).ListenAddrs()
			config := connect.Config{Brokers: brokers, SASL: connect.SASL{Mechanism: written, Username: "relay", Password: password}}
			if err := config.Probe(t.Context()); err != nil {
				t.Error(err)
			}

			file := writeFile(t, "", secret+"-old\n")
			config.SASL.Password, config.SASL.PasswordFile = "", file
			options := must(config.Options())
			expectSentence(t, config.Probe(t.Context()), "wrong user name or password")
			writeFile(t, file, "\ufeff"+password+"\r\n")
			if err := ping(t, options); err != nil {
				t.Errorf("after the file was renewed: %v", err)
			}
		})
	}
}

// Kafka answers with an error code, where kfake hangs up.
func TestRefusalsByCode(t *testing.T) {
	gate := startGate(t, connect.Plain, func(message string) bool { return !strings.Contains(message, secret) })
	config := connect.Config{Brokers: gate.addresses, SASL: connect.SASL{Mechanism: connect.Plain, Username: "relay", Password: secret}}
	expectSentence(t, config.Probe(t.Context()), "refused the credentials: wrong user name or password")
	config.SASL.Mechanism = connect.ScramSHA512
	expectSentence(t, config.Probe(t.Context()), "does not offer this SASL mechanism")
}

func TestContradictorySASLSettings(t *testing.T) {
	for want, settings := range map[string]connect.SASL{
		`cannot be "GSSAPI"`:               {Mechanism: "GSSAPI"},
		"needs --sasl-mechanism; choose":   {Username: "relay", Password: secret},
		"PLAIN needs --sasl-username":      {Mechanism: "PLAIN", Password: secret},
		"PLAIN needs --sasl-password-file": {Mechanism: "PLAIN", Username: "relay"},
		"both set":                         {Mechanism: "PLAIN", Username: "relay", Password: secret, PasswordFile: "file"},
		"no such file":                     {Mechanism: "PLAIN", Username: "relay", PasswordFile: secret},
		"is empty":                         {Mechanism: "PLAIN", Username: "relay", PasswordFile: writeFile(t, "", "\n")},
		"need --sasl-mechanism OAUTH":      {Mechanism: "PLAIN", Scopes: []string{"kafka"}},
		"needs --sasl-oauth-token-url":     {Mechanism: "OAUTHBEARER", Username: "relay", Password: secret, TokenURL: "login/" + secret},
		"needs --sasl-mechanism AWS":       {InstanceRole: true},
		"takes no user name":               {Mechanism: "AWS_MSK_IAM", Password: secret},
	} {
		_, err := (&connect.Config{Brokers: []string{"localhost"}, SASL: settings}).Options()
		expectSentence(t, err, want)
	}
}

func TestAPasswordInTheClearStaysOnLoopback(t *testing.T) {
	broker := startBroker(t, kfake.EnableSASL(), kfake.Superuser(connect.Plain, "relay", secret))
	seed := must(net.ResolveTCPAddr("tcp", broker.ListenAddrs()[0]))
	broker.ControlKey(kmsg.Metadata.Int16(), func(request kmsg.Request) (kmsg.Response, error, bool) {
		broker.KeepControl()
		response := request.ResponseKind().(*kmsg.MetadataResponse)
		// This address is not loopback, yet leads to the same listener.
		response.Brokers = []kmsg.MetadataResponseBroker{{Host: "0.0.0.0", Port: int32(seed.Port)}}
		return response, nil, true
	})
	config := connect.Config{Brokers: []string{seed.String()}, SASL: connect.SASL{Mechanism: connect.Plain, Username: "relay", Password: secret}}
	expectSentence(t, config.Probe(t.Context()), "not on loopback")
	config.Cleartext = true
	if err := config.Probe(t.Context()); err != nil {
		t.Error(err)
	}
}
