// Kdelay is delayed delivery for Kafka: the relay, and the commands that
// schedule records and look into them.
package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"syscall"

	"github.com/urfave/cli/v3"
)

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	context.AfterFunc(ctx, stop) // a second signal ends the process at once
	go keepHeadroom()
	cli.FlagStringer = flagHelp(cli.FlagStringer)
	err := rootCommand().Run(ctx, os.Args)
	if err == nil {
		return
	}
	if err.Error() != "" {
		fmt.Fprintln(os.Stderr, "kdelay:", err)
	}
	if coder, ok := errors.AsType[cli.ExitCoder](err); ok {
		os.Exit(coder.ExitCode())
	}
	os.Exit(1)
}

func rootCommand() *cli.Command {
	root := &cli.Command{
		Name:    "kdelay",
		Usage:   "delayed delivery for Kafka",
		Version: version(),
		Description: "Write a record to delay-orders with the header deliver-after: 30m, and it arrives in orders\n" +
			"half an hour later. To see it work, try 'kdelay dev'.",
		Commands: []*cli.Command{
			runCommand(),
			devCommand(),
			sendCommand(),
			cancelCommand(),
			moveCommand(),
			pauseCommand(),
			resumeCommand(),
			rateCommand(),
			statusCommand(),
			listCommand(),
			explainCommand(),
			redriveCommand(),
			adoptCommand(),
			checkCommand(),
		},
		Flags: []cli.Flag{
			&cli.StringFlag{
				Name: "config", TakesFile: true,
				Usage: "YAML `FILE` whose keys are flags' names; a variable such as KDELAY_BROKERS beats it, and a flag beats both",
			},
		},
		Action:                          unknownCommand,
		OnUsageError:                    usageError,
		ExitErrHandler:                  func(context.Context, *cli.Command, error) {}, // main prints and exits
		EnableShellCompletion:           true,
		ConfigureShellCompletionCommand: func(completion *cli.Command) { completion.Hidden = false },
	}
	settings := settingsOf(root.Commands)
	for _, command := range root.Commands {
		command.Before = settings.apply
		command.OnUsageError = usageError
		command.CommandNotFound = helpDespiteArguments
		command.HideHelpCommand = true // or "help" could be no topic and no value
	}
	return root
}
