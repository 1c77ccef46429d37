package membership

import (
	"cmp"
	"maps"
	"slices"

	"github.com/ottla/ottla/group"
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

// within returns the part of s that belongs to the given topics, which are sorted.
func (s partitionSet) within(topics []string) partitionSet {
	kept := make(partitionSet, len(s))
	for tp := range s {
		if _, found := slices.BinarySearch(topics, tp.Topic); found {
			kept.add(tp)
		}
	}
	return kept
}

// byTopic groups the keys of m, with each topic's numbers in ascending order.
func byTopic[V any](m map[metadata.TopicPartition]V) group.Assignment {
	grouped := group.Assignment{}
	for _, tp := range sortedPartitions(m) {
		grouped[tp.Topic] = append(grouped[tp.Topic], tp.Partition)
	}
	return grouped
}

func sortedPartitions[V any](m map[metadata.TopicPartition]V) []metadata.TopicPartition {
	return slices.SortedFunc(maps.Keys(m), comparePartitions)
}

func comparePartitions(a, b metadata.TopicPartition) int {
	return cmp.Or(cmp.Compare(a.Topic, b.Topic), cmp.Compare(a.Partition, b.Partition))
}

// sortedSet returns the distinct strings of a list in ascending order.
func sortedSet(list []string) []string {
	return slices.Compact(slices.Sorted(slices.Values(list)))
}
