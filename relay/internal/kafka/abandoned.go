package kafka

import (
	"context"
	"errors"
	"regexp"
	"slices"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// AbortAbandoned aborts the open transactions of relays that have left a group, and
// returns their ids. Each would hold up its partitions' next owner, and its targets'
// consumers, until the broker's sweep found it timed out.
func AbortAbandoned(ctx context.Context, client *kgo.Client, group string) (aborted []string, err error) {
	// The transactions come first. One that began after the members were listed could be a newcomer's.
	admin := kadm.NewClient(client)
	open, listErr := admin.ListTransactions(ctx, nil, []string{"Ongoing"})
	if len(open) == 0 {
		return nil, listErr
	}
	groups, err := admin.DescribeGroups(ctx, group)
	if err = errors.Join(err, groups.Error()); err != nil {
		return nil, err
	}
	relays := regexp.MustCompile(`^(` + regexp.QuoteMeta(group) + `-[a-z2-7]{16})-[a-z][0-9]+$`)
	for _, id := range open.TransactionalIDs() {
		match := relays.FindStringSubmatch(id)
		if match == nil || slices.ContainsFunc(groups[group].Members, func(m kadm.DescribedGroupMember) bool { return m.InstanceID != nil && *m.InstanceID == match[1] }) {
			continue
		}
		request := kmsg.NewPtrInitProducerIDRequest()
		request.TransactionalID, request.TransactionTimeoutMillis = &id, 1000
		response, initErr := request.RequestWith(ctx, client)
		if initErr == nil {
			initErr = kerr.ErrorForCode(response.ErrorCode)
		}
		// That error is how the coordinator says that it has begun to abort.
		if initErr == nil || errors.Is(initErr, kerr.ConcurrentTransactions) {
			aborted = append(aborted, id)
		} else {
			err = initErr
		}
	}
	return aborted, errors.Join(listErr, err)
}
