package connect_test

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"example.com/kdelay/relay/connect"
)

// cloud stands in for STS and for EC2's metadata service, and numbers the keys that it gives.
type cloud struct {
	life     time.Duration
	requests atomic.Int32
	issued   atomic.Int32
}

func (c *cloud) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	c.requests.Add(1)
	expiry := time.Now().Add(c.life).UTC().Format(time.RFC3339)
	var body string
	switch {
	case r.URL.Path == "/latest/api/token":
		w.Header().Set("X-Aws-Ec2-Metadata-Token-Ttl-Seconds", "60")
		body = "session"
	case r.URL.Path == "/latest/meta-data/iam/security-credentials/":
		body = "node"
	case r.URL.Path == "/latest/meta-data/iam/security-credentials/node":
		body = fmt.Sprintf(`{"Code":"Success","AccessKeyId":"NODE","SecretAccessKey":%q,"Token":"t","Expiration":%q}`, secret, expiry)
	case r.FormValue("WebIdentityToken") == "pod":
		body = fmt.Sprintf(`<AssumeRoleWithWebIdentityResponse><AssumeRoleWithWebIdentityResult><Credentials>
			<AccessKeyId>POD%d</AccessKeyId><SecretAccessKey>%s</SecretAccessKey><SessionToken>t</SessionToken><Expiration>%s</Expiration>
			</Credentials></AssumeRoleWithWebIdentityResult></AssumeRoleWithWebIdentityResponse>`, c.issued.Add(1), secret, expiry)
	default:
		w.WriteHeader(http.StatusForbidden)
	}
	_, _ = w.Write([]byte(body))
}

// startAWS hides the machine's own AWS settings, and points every endpoint at the stand-in.
func startAWS(t *testing.T, standIn *cloud) (*gate, connect.Config) {
	for _, entry := range os.Environ() {
		if name, _, _ := strings.Cut(entry, "="); strings.HasPrefix(name, "AWS_") {
			t.Setenv(name, "")
		}
	}
	server := httptest.NewServer(standIn)
	t.Cleanup(server.Close)
	t.Setenv("AWS_ENDPOINT_URL_STS", server.URL) // AWS_ENDPOINT_URL does not apply to credentials
	t.Setenv("AWS_EC2_METADATA_SERVICE_ENDPOINT", server.URL)
	t.Setenv("AWS_CONFIG_FILE", writeFile(t, "", ""))
	t.Setenv("AWS_SHARED_CREDENTIALS_FILE", writeFile(t, "", ""))
	t.Setenv("AWS_REGION", "eu-west-1")
	gate := startGate(t, connect.AWSMSKIAM, func(message string) bool { return !strings.Contains(message, secret) })
	return gate, connect.Config{Brokers: gate.addresses, SASL: connect.SASL{Mechanism: connect.AWSMSKIAM}}
}

func TestAWSKeysInVariables(t *testing.T) {
	gate, config := startAWS(t, &cloud{})
	t.Setenv("AWS_ACCESS_KEY_ID", "VARIABLE")
	t.Setenv("AWS_SECRET_ACCESS_KEY", secret)
	t.Setenv("AWS_SESSION_TOKEN", "session")
	gate.expect(t, must(config.Options()), `"VARIABLE/`, "/eu-west-1/kafka-cluster/", `"x-amz-security-token":"session"`, "x-amz-signature")
}

func TestAWSNoticesARewrittenFile(t *testing.T) {
	gate, config := startAWS(t, &cloud{})
	write := func(id string) {
		writeFile(t, os.Getenv("AWS_SHARED_CREDENTIALS_FILE"), "[default]\naws_access_key_id="+id+"\naws_secret_access_key="+secret+"\n")
	}
	write("OLD")
	options := must(config.Options())
	gate.expect(t, options, `"OLD/`)
	write("NEW")
	gate.expect(t, options, `"NEW/`)
}

func TestAWSPodRole(t *testing.T) {
	for life, second := range map[time.Duration]string{time.Hour: `"POD1/`, time.Minute: `"POD2/`} {
		gate, config := startAWS(t, &cloud{life: life})
		t.Setenv("AWS_ROLE_ARN", "arn:aws:iam::123456789012:role/kdelay")
		t.Setenv("AWS_WEB_IDENTITY_TOKEN_FILE", writeFile(t, "", "pod"))
		options := must(config.Options())
		gate.expect(t, options, `"POD1/`)
		gate.expect(t, options, second)

		writeFile(t, os.Getenv("AWS_WEB_IDENTITY_TOKEN_FILE"), secret)
		expectSentence(t, config.Probe(t.Context()), "AWS gave no credentials")
	}
}

func TestAWSAsksForTheInstanceRoleOnlyIfTold(t *testing.T) {
	standIn := &cloud{life: time.Hour}
	gate, config := startAWS(t, standIn)
	expectSentence(t, config.Probe(t.Context()), "found no credentials")
	if n := standIn.requests.Load(); n != 0 {
		t.Errorf("the metadata service got %d requests, want none", n)
	}
	config.SASL.InstanceRole = true
	gate.expect(t, must(config.Options()), `"NODE/`)
}
