package offsets

import (
	"context"
	"fmt"
	"slices"

	"github.com/ottla/ottla/admin"
	"github.com/ottla/ottla/metadata"
)

// Partitions returns the topics' partitions, or those with the numbers given, each of which must exist.
func Partitions(ctx context.Context, a *admin.Admin, topics []string, numbers []int32) ([]metadata.TopicPartition, error) {
	all, err := a.Partitions(ctx, topics...)
	if err != nil || len(numbers) == 0 {
		return all, err
	}
	for _, topic := range topics {
		for _, number := range numbers {
			if !slices.Contains(all, metadata.TopicPartition{Topic: topic, Partition: number}) {
				last := -1
				for _, tp := range all {
					if tp.Topic == topic {
						last = max(last, int(tp.Partition))
					}
				}
				return nil, fmt.Errorf("topic %q has no partition %d; give --partition a number from 0 to %d", topic, number, last)
			}
		}
	}
	return slices.DeleteFunc(all, func(tp metadata.TopicPartition) bool { return !slices.Contains(numbers, tp.Partition) }), nil
}
