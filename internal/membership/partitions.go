package membership

import (
	"maps"
	"slices"

	"github.com/ottla/ottla/internal/core"
	"github.com/ottla/ottla/metadata"
)

type partitionSet map[metadata.TopicPartition]struct{}

func (s partitionSet) add(tp metadata.TopicPartition) { s[tp] = struct{}{} }

func (s partitionSet) addTopic(topic string, numbers []int32) {
	for _, number := range numbers {
		s.add(metadata.TopicPartition{Topic: topic, Partition: number})
	}
}

func (s partitionSet) has(tp metadata.TopicPartition) bool {
	_, ok := s[tp]
	return ok
}

func (s partitionSet) covers(other partitionSet) bool {
	for tp := range other {
		if !s.has(tp) {
			return false
		}
	}
	return true
}

func sortedPartitions[V any](m map[metadata.TopicPartition]V) []metadata.TopicPartition {
	return slices.SortedFunc(maps.Keys(m), core.ComparePartitions)
}
