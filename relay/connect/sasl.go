package connect

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/twmb/franz-go/pkg/sasl"
	"github.com/twmb/franz-go/pkg/sasl/plain"
	"github.com/twmb/franz-go/pkg/sasl/scram"
)

// The values of [SASL.Mechanism].
const (
	Plain       = "PLAIN"
	ScramSHA256 = "SCRAM-SHA-256"
	ScramSHA512 = "SCRAM-SHA-512"
	OAuthBearer = "OAUTHBEARER"
	AWSMSKIAM   = "AWS_MSK_IAM"
)

// Mechanisms lists every value of [SASL.Mechanism].
var Mechanisms = []string{Plain, ScramSHA256, ScramSHA512, OAuthBearer, AWSMSKIAM}

// SASL says how to sign in. The zero value does not.
type SASL struct {
	// Mechanism is one of [Mechanisms], ignoring case, '-' and '_'.
	Mechanism string
	// Username and Password are the client's id and secret for OAUTHBEARER.
	Username, Password string
	// PasswordFile holds the password, and perhaps a line ending.
	PasswordFile string

	// TokenURL, Scopes and Extensions are for OAUTHBEARER. The extensions go
	// to the broker beside the token.
	TokenURL   string
	Scopes     []string
	Extensions map[string]string

	// InstanceRole lets AWS_MSK_IAM ask EC2's metadata service when it finds no
	// other credentials. It is off by default, because a pod that lacks a role
	// of its own would silently act as its node.
	InstanceRole bool
}

// mechanism returns nil if there is no signing in.
func (s SASL) mechanism(trust TLS) (sasl.Mechanism, error) {
	name, err := s.validate()
	if err != nil {
		return nil, err
	}
	switch name {
	case Plain:
		return plain.Plain(func(context.Context) (plain.Auth, error) {
			password, err := s.password()
			return plain.Auth{User: s.Username, Pass: password}, err
		}), nil
	case ScramSHA256:
		return scram.Sha256(s.scramAuth), nil
	case ScramSHA512:
		return scram.Sha512(s.scramAuth), nil
	case OAuthBearer:
		return oauthMechanism(s, trust)
	case AWSMSKIAM:
		return awsMechanism(s.InstanceRole)
	default:
		return nil, nil
	}
}

// name returns the mechanism's proper name, or "" for none.
func (s SASL) name() (string, error) {
	if s.Mechanism == "" {
		return "", nil
	}
	bare := strings.NewReplacer("-", "", "_", "").Replace
	i := slices.IndexFunc(Mechanisms, func(m string) bool { return strings.EqualFold(bare(m), bare(s.Mechanism)) })
	if i < 0 {
		return "", fmt.Errorf("--sasl-mechanism cannot be %q; choose from %s", s.Mechanism, strings.Join(Mechanisms, ", "))
	}
	return Mechanisms[i], nil
}

// validate returns the mechanism's proper name. A setting that the mechanism
// would ignore is an error, since its author believes that it has an effect.
func (s SASL) validate() (string, error) {
	name, err := s.name()
	if err != nil {
		return "", err
	}
	hasPassword := s.Password != "" || s.PasswordFile != ""
	hasCredentials := hasPassword || s.Username != ""
	switch {
	case name != OAuthBearer && (s.TokenURL != "" || len(s.Scopes)+len(s.Extensions) > 0):
		return "", errors.New("the --sasl-oauth settings need --sasl-mechanism OAUTHBEARER")
	case name != AWSMSKIAM && s.InstanceRole:
		return "", errors.New("--sasl-aws-instance-role needs --sasl-mechanism AWS_MSK_IAM")
	case name == "" && hasCredentials:
		return "", fmt.Errorf("a user name or password needs --sasl-mechanism; choose from %s", strings.Join(Mechanisms, ", "))
	case name == AWSMSKIAM && hasCredentials:
		return "", errors.New("AWS_MSK_IAM takes no user name or password; it finds credentials as the AWS command line does")
	case name == "" || name == AWSMSKIAM:
		return name, nil
	case s.Username == "":
		return "", fmt.Errorf("%s needs --sasl-username", name)
	case !hasPassword:
		return "", fmt.Errorf("%s needs --sasl-password-file or --sasl-password", name)
	case s.Password != "" && s.PasswordFile != "":
		return "", errors.New("--sasl-password and --sasl-password-file are both set; keep one")
	}
	_, err = s.password()
	return name, err
}

func (s SASL) scramAuth(context.Context) (scram.Auth, error) {
	password, err := s.password()
	return scram.Auth{User: s.Username, Pass: password}, err
}

func (s SASL) password() (string, error) {
	if s.PasswordFile == "" {
		return s.Password, nil
	}
	content, err := readFile("--sasl-password-file", s.PasswordFile)
	if err != nil {
		return "", err
	}
	password := strings.TrimRight(strings.TrimPrefix(string(content), "\ufeff"), "\r\n")
	if password == "" {
		return "", explain(nil, "--sasl-password-file %s is empty", s.PasswordFile)
	}
	return password, nil
}
