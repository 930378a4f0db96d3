// Start runs real Apache Kafka on loopback until it is interrupted, and then
// deletes its data.
//
//	go run ./e2e/kafka/start --port 9092
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"log"
	"os"
	"os/signal"
	"strings"
	"syscall"

	"example.com/kdelay/e2e/kafka"
)

func main() {
	log.SetFlags(0)
	options := kafka.Options{Settings: map[string]string{}}
	flag.StringVar(&options.Version, "version", kafka.DefaultVersion, "Kafka release")
	flag.IntVar(&options.Brokers, "brokers", 1, "number of brokers")
	flag.IntVar(&options.Port, "port", 0, "first broker's port (default: a free one)")
	flag.IntVar(&options.HeapMiB, "heap-mib", 1024, "each broker's heap")
	flag.BoolVar(&options.Secure, "secure", false, "add TLS listeners with SCRAM, client certificates and ACLs")
	flag.Func("set", "a broker setting, as `NAME=VALUE` (repeatable)", func(setting string) error {
		name, value, ok := strings.Cut(setting, "=")
		if !ok {
			return errors.New("write NAME=VALUE")
		}
		options.Settings[name] = value
		return nil
	})
	flag.Parse()
	if flag.NArg() > 0 {
		log.Fatalf("%q is not a flag; see --help", flag.Arg(0))
	}
	if err := run(options); err != nil {
		log.Fatal(err)
	}
}

func run(options kafka.Options) (err error) {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	cluster, err := kafka.Start(ctx, options)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, cluster.Close()) }()

	log.Printf("Kafka %s is up until Ctrl-C. The first broker logs to %s.", cluster.Version(), cluster.LogPath(0))
	if s := cluster.Security; s != nil {
		certFile, keyFile, err := s.ClientCertificate("client")
		if err != nil {
			return err
		}
		log.Printf("Authority: %s", s.CAFile)
		log.Printf("SCRAM over TLS: %s, as %s with password %s", strings.Join(s.SASLAddrs, ","), s.AdminUser, s.AdminPassword)
		log.Printf("Mutual TLS: %s, as User:CN=client with %s and %s", strings.Join(s.MutualTLSAddrs, ","), certFile, keyFile)
	}
	fmt.Println(cluster.Bootstrap())
	<-ctx.Done()
	return nil
}
