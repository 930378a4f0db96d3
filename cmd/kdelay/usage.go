package main

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/urfave/cli/v3"

	"example.com/kdelay/relay/spelling"
)

// unknownCommand runs when no command was named, or none matched.
func unknownCommand(_ context.Context, root *cli.Command) error {
	if !root.Args().Present() {
		return cli.ShowRootCommandHelp(root)
	}
	var names []string
	for _, command := range root.VisibleCommands() {
		names = append(names, command.Name)
	}
	name := root.Args().First()
	if name == "version" {
		return fmt.Errorf("there is no command %q; use --version", name)
	}
	return fmt.Errorf("there is no command %q; %s", name, suggest(name, names, "", "choose from "+strings.Join(names, ", ")))
}

// usageError replaces the library's page of help with one sentence.
func usageError(_ context.Context, cmd *cli.Command, err error, _ bool) error {
	help := fmt.Sprintf("see '%s --help'", cmd.FullName())
	name, unknown := strings.CutPrefix(err.Error(), "flag provided but not defined: -")
	if !unknown {
		return fmt.Errorf("%w; %s", err, help)
	}
	for _, command := range cmd.Commands {
		if slices.ContainsFunc(command.Flags, func(flag cli.Flag) bool { return slices.Contains(flag.Names(), name) }) {
			return fmt.Errorf("%s goes after the command, as in 'kdelay %s %[1]s'", dashed(name), command.Name)
		}
	}
	names := []string{"config"}
	for _, flag := range cmd.Flags {
		names = append(names, flag.Names()[0])
	}
	return fmt.Errorf("%s has no flag %s; %s", cmd.Name, dashed(firstWord(name)), suggest(name, names, "--", help))
}

// helpDespiteArguments answers "send orders --help", where the library looks
// for a subcommand named orders.
func helpDespiteArguments(ctx context.Context, cmd *cli.Command, _ string) {
	_ = cli.ShowCommandHelp(ctx, cmd.Root(), cmd.Name) // it fails only for an unknown command
}

// flagHelp says "repeatable" where the library spells a flag out twice, which
// pushes every description off the screen.
func flagHelp(standard cli.FlagStringFunc) cli.FlagStringFunc {
	return func(flag cli.Flag) string {
		names, usage, _ := strings.Cut(standard(flag), "\t")
		if once, _, repeatable := strings.Cut(names, " [ "); repeatable {
			return once + "\t" + usage + " (repeatable)"
		}
		return names + "\t" + usage
	}
}

// noArguments does not repeat a stray argument, which may be half of a password.
func noArguments(_ context.Context, cmd *cli.Command) error {
	if cmd.Args().Present() {
		return fmt.Errorf("%s takes only flags; quote a value that has spaces, and write a switch as --tls or --tls=false", cmd.Name)
	}
	return nil
}

func dashed(flag string) string {
	if len(flag) == 1 {
		return "-" + flag
	}
	return "--" + flag
}

// firstWord cuts a misspelt name short of any value that was run into it.
func firstWord(name string) string {
	if i := strings.IndexAny(name, ":= \t\n"); i >= 0 {
		return name[:i]
	}
	return name
}

// suggest asks whether the nearest of names was meant, or returns otherwise.
func suggest(written string, names []string, prefix, otherwise string) string {
	meant := misspelling(written, names)
	if meant == "" {
		// Perhaps a part of a name, such as password, or more than one, such as group.id.
		if i := slices.IndexFunc(names, func(name string) bool {
			a, b := spelling.Letters(written), spelling.Letters(name)
			return min(len(a), len(b)) > 2 && (strings.Contains(b, a) || strings.HasPrefix(a, b))
		}); i >= 0 {
			meant = names[i]
		} else if strings.Contains(spelling.Letters(written), "bootstrap") && slices.Contains(names, "brokers") {
			meant = "brokers" // Kafka's own tools have this name for it
		} else {
			return otherwise
		}
	}
	return "did you mean " + prefix + meant + "?"
}

// misspelling returns the name that is a slip or two away from written, or "".
func misspelling(written string, names []string) string {
	if nearest, edits := spelling.Nearest(written, names); edits <= 2 && edits*3 <= len(spelling.Letters(nearest)) {
		return nearest
	}
	return ""
}
