package kafka

import (
	"context"
	"errors"
	"regexp"
	"strconv"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"

	"example.com/kdelay/relay/internal/catalog"
)

// PreferredMessageBytes is the max.message.bytes of the topics that kdelay
// creates, if the cluster allows it. A dead letter is larger than its record,
// and one that is refused holds up its partition.
const PreferredMessageBytes = 32 << 20

const brokerDefault = -1

// TopicSpec describes a topic that kdelay creates.
type TopicSpec struct {
	Name       string
	partitions int32
	configs    map[string]string
}

// DeadLetterTopic keeps every record for good.
func DeadLetterTopic(name string) TopicSpec {
	return TopicSpec{name, brokerDefault, map[string]string{catalog.CleanupPolicy: "delete", catalog.RetentionMs: "-1", catalog.RetentionBytes: "-1"}}
}

// ReceiptTopic keeps the last record of every key for good.
func ReceiptTopic(name string) TopicSpec {
	return TopicSpec{name, 1, map[string]string{catalog.CleanupPolicy: "compact"}}
}

// CreateTopic creates a topic with the largest max.message.bytes that the cluster
// takes, up to [PreferredMessageBytes], and returns that size. It returns 0 if
// the cluster insists on its own default. Errors have the broker's own words.
func CreateTopic(ctx context.Context, client *kgo.Client, spec TopicSpec, mode Mode) (messageBytes int, err error) {
	err = spec.create(ctx, client, PreferredMessageBytes, mode)
	if !refusesConfig(err) {
		return PreferredMessageBytes, err
	}
	messageBytes, err = largestAccepted(err, func(size int) error { return spec.create(ctx, client, size, ValidateOnly) })
	if err != nil || mode == ValidateOnly {
		return messageBytes, err
	}
	return messageBytes, spec.create(ctx, client, messageBytes, Apply)
}

// create leaves max.message.bytes out if messageBytes is 0.
func (s TopicSpec) create(ctx context.Context, client *kgo.Client, messageBytes int, mode Mode) error {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	configs := map[string]*string{}
	for name, value := range s.configs {
		configs[name] = &value
	}
	if messageBytes > 0 {
		configs[catalog.MaxMessageBytes] = new(strconv.Itoa(messageBytes))
	}
	admin := kadm.NewClient(client)
	create := admin.CreateTopics
	if mode == ValidateOnly {
		create = admin.ValidateCreateTopics
	}
	responses, err := create(ctx, s.partitions, brokerDefault, configs, s.Name)
	if err != nil {
		return err
	}
	response, err := responses.On(s.Name, nil)
	if err != nil {
		return err
	}
	return withMessage(response.Err, response.ErrMessage)
}

func refusesConfig(err error) bool {
	return errors.Is(err, kerr.PolicyViolation) || errors.Is(err, kerr.InvalidConfig) || errors.Is(err, kerr.InvalidRequest)
}

var number = regexp.MustCompile(`\d+`)

// largestAccepted bisects for the limit behind the refusal of the preferred size.
// No request reports that limit, but a refusal's text usually names it, so the
// numbers there are tried first.
func largestAccepted(refusal error, validate func(size int) error) (int, error) {
	if err := validate(0); err != nil {
		return 0, err // the size is not the cause, or not the only one
	}
	var guesses []int
	for _, digits := range number.FindAllString(refusal.Error(), 8) {
		if n, err := strconv.Atoi(digits); err == nil {
			guesses = append(guesses, n, n+1)
		}
	}
	accepted, refused := 0, PreferredMessageBytes
	for refused-accepted > 1 {
		size := (accepted + refused) / 2
		if len(guesses) > 0 {
			if size, guesses = guesses[0], guesses[1:]; size <= accepted || size >= refused {
				continue
			}
		}
		switch err := validate(size); {
		case err == nil:
			accepted = size
		case refusesConfig(err):
			refused = size
		default:
			return 0, err
		}
	}
	return accepted, nil
}
