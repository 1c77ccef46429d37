package core

import (
	"cmp"
	"iter"
	"slices"

	"github.com/ottla/ottla/metadata"
)

// ComparePartitions orders partitions by topic, and then by number.
func ComparePartitions(a, b metadata.TopicPartition) int {
	return cmp.Or(cmp.Compare(a.Topic, b.Topic), cmp.Compare(a.Partition, b.Partition))
}

// ByTopic returns each topic's partition numbers, in ascending order.
func ByTopic(partitions iter.Seq[metadata.TopicPartition]) map[string][]int32 {
	numbers := map[string][]int32{}
	for tp := range partitions {
		numbers[tp.Topic] = append(numbers[tp.Topic], tp.Partition)
	}
	for _, ofTopic := range numbers {
		slices.Sort(ofTopic)
	}
	return numbers
}

// Distinct returns a copy of list without repeats, in the same order.
func Distinct[T comparable](list []T) []T {
	seen := make(map[T]bool, len(list))
	return slices.DeleteFunc(slices.Clone(list), func(item T) bool {
		again := seen[item]
		seen[item] = true
		return again
	})
}

// SortedDistinct returns a copy of list without repeats, in ascending order.
func SortedDistinct[T cmp.Ordered](list []T) []T {
	return slices.Sorted(slices.Values(Distinct(list)))
}
