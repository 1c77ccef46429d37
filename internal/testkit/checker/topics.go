package checker

import (
	"context"
	"errors"
	"log/slog"
	"strconv"
	"time"

	"github.com/ottla/ottla"
	"github.com/ottla/ottla/admin"
	"github.com/ottla/ottla/protocol"
)

// topic is one that a schedule may have.
type topic struct {
	admin.NewTopic
	// bursts are the numbers of records that its writers choose from.
	bursts []int
	// lossy says that a fault takes acknowledged records away from it on purpose. What is left
	// must still be handled. It syncs each write, so that no power cut adds to that loss.
	lossy bool
}

// resultLimit is the size of the largest batch that the topic of results takes.
const resultLimit = 6000

var (
	events = topic{NewTopic: admin.NewTopic{Name: "events", Partitions: 3}, bursts: []int{1, 2, 3}}
	copies = topic{NewTopic: admin.NewTopic{Name: "copies", Partitions: 2}}
	// alerts is so quiet that a member often stops before a partition has had a record.
	alerts  = topic{NewTopic: admin.NewTopic{Name: "alerts", Partitions: 4}, bursts: []int{0, 0, 0, 1}}
	results = topic{NewTopic: admin.NewTopic{Name: "results", Partitions: 1, Configs: map[string]string{"max.message.bytes": strconv.Itoa(resultLimit)}}}
	// drafts is deleted and created again.
	drafts = topic{
		NewTopic: admin.NewTopic{Name: "drafts", Partitions: 2, Configs: map[string]string{"flush.messages": "1"}},
		bursts:   []int{1, 2, 4}, lossy: true,
	}
	// notes has an unclean election, for which its leader must be able to go on alone.
	notes = topic{
		NewTopic: admin.NewTopic{Name: "notes", Partitions: 1, Replicas: 2, Configs: map[string]string{"flush.messages": "1", "min.insync.replicas": "1"}},
		bursts:   []int{1, 2, 3}, lossy: true,
	}
)

func isLossy(name string) bool { return name == drafts.Name || name == notes.Name }

func internalTopics() []topic {
	return []topic{
		{NewTopic: admin.NewTopic{Name: "__consumer_offsets", Partitions: internalPartitions}},
		{NewTopic: admin.NewTopic{Name: "__transaction_state", Partitions: internalPartitions}},
	}
}

// administer makes one call as an operator would, through whatever faults there are.
func (r *run) administer(limit time.Duration, call func(context.Context, *admin.Admin) error) error {
	config := r.cluster.ClientConfig()
	config.ClientID, config.RequestTimeout = "operator", requestTimeout
	config.Logger = slog.New(slog.DiscardHandler)
	client, err := ottla.New(config)
	if err != nil {
		return err
	}
	defer client.Close()
	operator := admin.New(client)
	defer operator.Close()
	ctx, cancel := context.WithTimeout(context.Background(), limit)
	defer cancel()
	err = call(ctx, operator)
	if err != nil {
		r.say("operator", noted, "%v", err)
	}
	return err
}

// createTopics returns once the topics exist, whether or not they did before.
func (r *run) createTopics(topics ...topic) {
	var wanted []admin.NewTopic
	for _, t := range topics {
		wanted = append(wanted, t.NewTopic)
	}
	r.await(func() string {
		err := r.administer(2*requestTimeout, func(ctx context.Context, a *admin.Admin) error { return a.CreateTopics(ctx, wanted...) })
		if err == nil || errors.Is(err, protocol.ErrTopicAlreadyExists) {
			return ""
		}
		return err.Error()
	})
}
