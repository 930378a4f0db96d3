package main

import (
	"context"
	"fmt"
	"os"
	"regexp"
	"slices"
	"strings"

	"github.com/urfave/cli/v3"
)

const variablePrefix = "KDELAY_"

// serviceLink matches the variables that Kubernetes and Docker set for a
// service whose name starts with kdelay. One of them is KDELAY_PORT.
var serviceLink = regexp.MustCompile(`^\w*(_SERVICE_(HOST|PORT)|_PORT_\d)|^\w*_PORT=(tcp|udp|sctp)://`)

// settings names the flags of every command, since one file and one
// environment serve them all.
type settings []string

// A setting is what a variable or a key gives a flag.
type setting struct {
	origin string   // where it was written, for errors
	values []string // several for a list or a mapping
	plural bool     // written as a list or a mapping
}

func settingsOf(commands []*cli.Command) settings {
	var names settings
	for _, command := range commands {
		for _, flag := range command.Flags {
			if name := flag.Names()[0]; !slices.Contains(names, name) && name != "all" { // only typing it may cancel everything
				names = append(names, name)
			}
		}
	}
	return names
}

// apply gives each flag that the command line left unset its variable or,
// failing that, its key in the file.
func (names settings) apply(ctx context.Context, cmd *cli.Command) (context.Context, error) {
	variables, err := names.readVariables(os.Environ())
	if err != nil {
		return ctx, err
	}
	path := cmd.String("config")
	if !cmd.IsSet("config") {
		path = os.Getenv(variableName("config"))
	}
	var keys map[string]setting
	if path != "" {
		if keys, err = names.readFile(path); err != nil {
			return ctx, err
		}
	}
	for _, source := range []map[string]setting{variables, keys} {
		for _, flag := range cmd.Flags {
			if given, ok := source[flag.Names()[0]]; ok && !flag.IsSet() {
				if err := given.applyTo(cmd, flag); err != nil {
					return ctx, err
				}
			}
		}
	}
	return ctx, nil
}

func (s setting) applyTo(cmd *cli.Command, flag cli.Flag) error {
	if repeatable, ok := flag.(cli.DocGenerationMultiValueFlag); s.plural && (!ok || !repeatable.IsMultiValueFlag()) {
		return fmt.Errorf("%s takes one value; put it in quotes if it starts with [ or {", s.origin)
	}
	for _, written := range s.values {
		value, cure := written, "see '"+cmd.FullName()+" --help'"
		switch flag.(type) {
		case *cli.BoolFlag:
			value, cure = switchValue(written), "write true or false"
		case *cli.IntFlag:
			cure = "write a whole number"
		}
		if cmd.Set(flag.Names()[0], value) != nil {
			return fmt.Errorf("%s cannot be %q; %s", s.origin, written, cure)
		}
	}
	return nil
}

// switchValue adds the spellings of YAML 1.1 to those of Go.
func switchValue(value string) string {
	switch value = strings.ToLower(strings.TrimSpace(value)); value {
	case "yes", "on":
		return "true"
	case "no", "off":
		return "false"
	}
	return value
}

// readVariables refuses a near miss, but leaves alone other names, which
// people's own scripts may use. An empty variable is unset.
func (names settings) readVariables(environment []string) (map[string]setting, error) {
	known := append([]string{"config"}, names...)
	found := map[string]setting{}
	for _, entry := range environment {
		variable, value, _ := strings.Cut(entry, "=")
		written, ours := strings.CutPrefix(variable, variablePrefix)
		if !ours || value == "" || serviceLink.MatchString(entry) {
			continue
		}
		switch name := misspelling(written, known); {
		case name == "":
		case variableName(name) == variable:
			found[name] = setting{origin: variable, values: []string{value}}
		case len(written) > 4: // shorter names are all near one another
			return nil, fmt.Errorf("there is no variable %s; %s", variable, "did you mean "+variableName(name)+"?")
		}
	}
	return found, nil
}

func variableName(flag string) string {
	return variablePrefix + strings.ToUpper(strings.ReplaceAll(flag, "-", "_"))
}
