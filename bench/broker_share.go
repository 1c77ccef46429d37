package main

import (
	"context"
	"errors"
	"fmt"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ottla/ottla/protocol"
)

// jobsAtOnce is what a worker with that many handlers takes in one fetch.
const jobsAtOnce = 16

// shareRace has franz-go's share consumer accept a backlog of small records. With a
// recordLimit it takes exactly so many in a fetch, and otherwise has its defaults.
// The first record is left out of the measure, with the group's start.
func shareRace(count int, recordLimit int32) func(context.Context, rival, bool) (figures, error) {
	w := newWorkload(nil, count)
	w.values = [][]byte{letters(costValueSize)}
	return func(ctx context.Context, r rival, _ bool) (measured figures, err error) {
		err = r.withTopic(ctx, &w, func() error {
			if err := produceWithFranz(ctx, &w); err != nil {
				return err
			}
			options := []kgo.Opt{kgo.ShareGroup(w.topic), kgo.ConsumeTopics(w.topic)}
			if recordLimit > 0 {
				options = append(options, kgo.ShareMaxRecords(recordLimit), kgo.ShareMaxRecordsStrict())
			}
			if err := startShareGroupAtEarliest(ctx, &w); err != nil {
				return err
			}
			client, err := newFranz(&w, options...)
			if err != nil {
				return err
			}
			defer client.Close()
			var seen tally
			if err := acceptUntil(ctx, client, &seen, 1); err != nil {
				return err
			}
			n := float64(count - seen.records)
			spent, err := r.spend(func() error { return errors.Join(acceptUntil(ctx, client, &seen, count), client.FlushAcks(ctx)) })
			measured = figures{{"records/s", n / spent.wall.Seconds()}, {"CPU ns a record", float64(spent.cpu) / n}, {"resident memory, MiB", r.residentMiB()}}
			return errors.Join(err, w.check(seen))
		})
		return measured, err
	}
}

func acceptUntil(ctx context.Context, client *kgo.Client, seen *tally, count int) error {
	for seen.records < count {
		fetches := client.PollFetches(ctx)
		if err := fetches.Err(); err != nil {
			return fmt.Errorf("after %d records: %w", seen.records, err)
		}
		fetches.EachRecord(func(r *kgo.Record) {
			seen.add(r.Key, r.Value, len(r.Headers))
			r.Ack(kgo.AckAccept)
		})
	}
	return nil
}

// startShareGroupAtEarliest configures the group that has the topic's name. It returns once every broker shows that.
func startShareGroupAtEarliest(ctx context.Context, w *workload) error {
	const name, value = "share.auto.offset.reset", "earliest"
	client, err := newFranz(w)
	if err != nil {
		return err
	}
	defer client.Close()
	alter := kmsg.IncrementalAlterConfigsRequest{Resources: []kmsg.IncrementalAlterConfigsRequestResource{{
		ResourceType: kmsg.ConfigResourceTypeGroupConfig, ResourceName: w.topic,
		Configs: []kmsg.IncrementalAlterConfigsRequestResourceConfig{{Name: name, Value: new(value)}},
	}}}
	altered, err := alter.RequestWith(ctx, client)
	if err != nil {
		return err
	}
	if err := protocol.ErrorFor(altered.Resources[0].ErrorCode); err != nil {
		return err
	}
	describe := kmsg.DescribeConfigsRequest{Resources: []kmsg.DescribeConfigsRequestResource{
		{ResourceType: kmsg.ConfigResourceTypeGroupConfig, ResourceName: w.topic, ConfigNames: []string{name}},
	}}
	for _, broker := range client.SeedBrokers() {
		for shown := false; !shown; {
			described, err := describe.RequestWith(ctx, broker)
			if err != nil {
				return err
			}
			configs := described.Resources[0].Configs
			shown = len(configs) == 1 && *configs[0].Value == value
		}
	}
	return nil
}
