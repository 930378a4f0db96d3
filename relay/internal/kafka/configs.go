package kafka

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"example.com/kdelay/relay/internal/catalog"
)

// DescribedConfig is a topic's config, or why it is unknown.
type DescribedConfig struct {
	catalog.Config
	Err error
}

// DescribeConfigs returns an entry for each topic. One that fails spoils no other.
func DescribeConfigs(ctx context.Context, client *kgo.Client, topics ...string) map[string]DescribedConfig {
	if len(topics) == 0 {
		return nil
	}
	request := kmsg.NewPtrDescribeConfigsRequest()
	for _, name := range topics {
		request.Resources = append(request.Resources, kmsg.DescribeConfigsRequestResource{
			ResourceType: kmsg.ConfigResourceTypeTopic, ResourceName: name, ConfigNames: catalog.ConfigNames,
		})
	}
	described := make(map[string]DescribedConfig, len(topics))
	response, err := request.RequestWith(ctx, client)
	if err == nil {
		err = errors.New("the answer leaves the topic out")
		for _, resource := range response.Resources {
			values := map[string]string{}
			for _, config := range resource.Configs {
				if config.Value != nil {
					values[config.Name] = *config.Value
				}
			}
			err := kerr.ErrorForCode(resource.ErrorCode)
			if resource.ErrorMessage != nil {
				err = withMessage(err, *resource.ErrorMessage)
			}
			described[resource.ResourceName] = DescribedConfig{catalog.ParseConfig(values), err}
		}
	}
	for _, name := range topics {
		if _, answered := described[name]; !answered {
			described[name] = DescribedConfig{catalog.DefaultConfig(), err}
		}
	}
	return described
}

// Mode says whether a request that changes the cluster takes effect.
type Mode bool

// The modes.
const (
	Apply        Mode = false
	ValidateOnly Mode = true // the broker only says whether it would
)

// SetLogAppendTime has the broker set a topic's timestamps.
func SetLogAppendTime(ctx context.Context, client *kgo.Client, topic string, mode Mode) error {
	admin := kadm.NewClient(client)
	alter := admin.AlterTopicConfigs
	if mode == ValidateOnly {
		alter = admin.ValidateAlterTopicConfigs
	}
	responses, err := alter(ctx, []kadm.AlterConfig{{Name: catalog.TimestampType, Value: new(catalog.LogAppendTime)}}, topic)
	if err != nil {
		return fmt.Errorf("IncrementalAlterConfigs: %w", err)
	}
	response, err := responses.On(topic, nil)
	if err != nil {
		return err
	}
	return withMessage(response.Err, response.ErrMessage)
}

// messageError is an error code with the broker's own words, which say more
// than the code's stock description: a policy's name the limit.
type messageError struct {
	code    *kerr.Error
	message string
}

func (e messageError) Error() string { return e.code.Message + ": " + e.message }
func (e messageError) Unwrap() error { return e.code }

func withMessage(err error, message string) error {
	if code, ok := errors.AsType[*kerr.Error](err); ok && strings.TrimSpace(message) != "" {
		return messageError{code, strings.TrimSpace(message)}
	}
	return err
}
