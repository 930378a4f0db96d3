package main

import (
	"context"
	"strings"

	"github.com/urfave/cli/v3"

	"example.com/kdelay/relay"
	"example.com/kdelay/relay/connect"
)

// connectionFlags are for every command that talks to a cluster.
func connectionFlags() []cli.Flag {
	const category = "Connection"
	return []cli.Flag{
		&cli.StringSliceFlag{Category: category, Name: "brokers", Aliases: []string{"b"}, Value: []string{"localhost:9092"}, Usage: "`HOST:PORT` of one or more brokers, with commas between"},
		&cli.BoolFlag{Category: category, Name: "tls", Usage: "use TLS; any other --tls flag implies it, as do PLAIN and OAUTHBEARER off loopback unless --tls=false is given"},
		&cli.StringFlag{Category: category, Name: "tls-ca", TakesFile: true, Usage: "PEM `FILE` of the authorities to trust, in place of the system's"},
		&cli.StringFlag{Category: category, Name: "tls-cert", TakesFile: true, Usage: "PEM `FILE` of the client certificate, for mutual TLS"},
		&cli.StringFlag{Category: category, Name: "tls-key", TakesFile: true, Usage: "PEM `FILE` of the client certificate's key"},
		&cli.StringFlag{Category: category, Name: "tls-server-name", Usage: "`NAME` to expect in brokers' certificates, in place of their hosts"},
		&cli.StringFlag{Category: category, Name: "sasl-mechanism", Usage: "`NAME`: " + strings.Join(connect.Mechanisms, ", ")},
		&cli.StringFlag{Category: category, Name: "sasl-username", Usage: "user's `NAME`, or OAuth client id"},
		&cli.StringFlag{Category: category, Name: "sasl-password", Usage: "`PASSWORD`, or OAuth client secret; other users can see flags, so prefer the variable or a file"},
		&cli.StringFlag{Category: category, Name: "sasl-password-file", TakesFile: true, Usage: "`FILE` that holds the password"},
		&cli.StringFlag{Category: category, Name: "sasl-oauth-token-url", Usage: "`URL` that issues tokens for client credentials"},
		&cli.StringSliceFlag{Category: category, Name: "sasl-oauth-scope", Usage: "`SCOPE` to ask the issuer for"},
		&cli.StringSliceFlag{Category: category, Name: "sasl-oauth-extension", Usage: "`NAME=VALUE` to send the broker beside the token"},
		&cli.BoolFlag{Category: category, Name: "sasl-aws-instance-role", Usage: "let AWS_MSK_IAM ask EC2's metadata service for credentials"},
	}
}

// connection reads [connectionFlags].
func connection(cmd *cli.Command) (*connect.Config, error) {
	extensions, err := pairs(cmd, "sasl-oauth-extension", "logicalCluster=lkc-1", func(value string) (string, error) { return value, nil })
	if err != nil {
		return nil, err
	}
	return &connect.Config{
		Brokers:   cmd.StringSlice("brokers"),
		Cleartext: cmd.IsSet("tls") && !cmd.Bool("tls"),
		TLS: connect.TLS{
			Enabled:    cmd.Bool("tls"),
			CAFile:     cmd.String("tls-ca"),
			CertFile:   cmd.String("tls-cert"),
			KeyFile:    cmd.String("tls-key"),
			ServerName: cmd.String("tls-server-name"),
		},
		SASL: connect.SASL{
			Mechanism:    cmd.String("sasl-mechanism"),
			Username:     cmd.String("sasl-username"),
			Password:     cmd.String("sasl-password"),
			PasswordFile: cmd.String("sasl-password-file"),
			TokenURL:     cmd.String("sasl-oauth-token-url"),
			Scopes:       list(cmd, "sasl-oauth-scope"),
			Extensions:   extensions,
			InstanceRole: cmd.Bool("sasl-aws-instance-role"),
		},
	}, nil
}

// reachKafka returns [relayConfig] with its Client set, once a broker has let
// it sign in.
func reachKafka(ctx context.Context, cmd *cli.Command) (relay.Config, error) {
	config, err := relayConfig(cmd)
	if err != nil {
		return config, err
	}
	kafka, err := connection(cmd)
	if err != nil {
		return config, err
	}
	if config.Client, err = kafka.Options(); err != nil {
		return config, err
	}
	return config, kafka.Probe(ctx)
}
