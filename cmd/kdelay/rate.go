package main

import (
	"context"
	"errors"
	"fmt"
	"math"
	"strconv"
	"strings"

	"github.com/urfave/cli/v3"

	"example.com/kdelay/relay/control"
)

func rateCommand() *cli.Command {
	return &cli.Command{
		Name:      "rate",
		Usage:     "Limit a topic's deliveries a second",
		ArgsUsage: "TOPIC N|off|default",
		Description: "N is for the whole group, and overrides the relays' --rate. off lifts any limit, and default goes\n" +
			"back to the flag. The rate is kept in Kafka, so it holds through restarts.\n\n" +
			"kdelay rate mail 50",
		Flags:  controlFlags(),
		Action: setRate,
	}
}

func setRate(ctx context.Context, cmd *cli.Command) error {
	if cmd.NArg() != 2 {
		return errors.New("rate takes a topic, and a number, off or default, as in: kdelay rate mail 50")
	}
	rate, err := readRate(cmd.Args().Get(1))
	if err != nil {
		return err
	}
	return controlling(ctx, cmd, func(controller *control.Controller, topic string) (control.Result, string, error) {
		result, err := controller.SetRate(ctx, topic, rate)
		return result, topic + " " + describeRate(float64(rate)) + ".", err
	})
}

func readRate(text string) (control.Rate, error) {
	switch text = strings.ToLower(strings.TrimSpace(text)); text {
	case "off":
		return control.NoLimit(), nil
	case "default":
		return control.DefaultRate, nil
	}
	switch rate, err := parseRate(text); {
	case err != nil:
		return 0, fmt.Errorf("%w, or off or default", err)
	case rate <= 0 || math.IsNaN(rate) || math.IsInf(rate, 0):
		return 0, errors.New("the rate must be a number above 0; for no deliveries use 'kdelay pause', and for no limit write off")
	default:
		return control.Rate(rate), nil
	}
}

// describeRate goes on from a topic's name.
func describeRate(rate float64) string {
	switch {
	case rate == 0:
		return "goes by the relays' --rate, if they have one"
	case math.IsInf(rate, 1):
		return "has no rate limit, whatever the relays' --rate"
	}
	return "is limited to " + strconv.FormatFloat(rate, 'f', -1, 64) + " a second"
}
