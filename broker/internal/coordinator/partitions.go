package coordinator

import (
	"bytes"
	"cmp"
	"slices"
)

type topicID = [16]byte

// topicPartition names a partition as offsets do.
type topicPartition struct {
	topic string
	index int32
}

func (p topicPartition) compare(q topicPartition) int {
	return cmp.Or(cmp.Compare(p.topic, q.topic), cmp.Compare(p.index, q.index))
}

// partitionID names a partition as KIP-848 does, so that a recreated topic is another topic.
type partitionID struct {
	topic topicID
	index int32
}

// partitionSet maps each partition to the member epoch at which it was granted, where that matters.
type partitionSet map[partitionID]int32

func (s partitionSet) has(p partitionID) bool {
	_, ok := s[p]
	return ok
}

func (s partitionSet) within(other partitionSet) bool {
	for p := range s {
		if !other.has(p) {
			return false
		}
	}
	return true
}

func (s partitionSet) equal(other partitionSet) bool { return len(s) == len(other) && s.within(other) }

func (s partitionSet) overlaps(other partitionSet) bool {
	for p := range s {
		if other.has(p) {
			return true
		}
	}
	return false
}

type topicIndexes struct {
	id      topicID
	indexes []int32
}

// byTopic returns the set in the shape that it has on the wire, sorted.
func (s partitionSet) byTopic() []topicIndexes {
	indexes := map[topicID][]int32{}
	for p := range s {
		indexes[p.topic] = append(indexes[p.topic], p.index)
	}
	topics := make([]topicIndexes, 0, len(indexes))
	for id, list := range indexes {
		slices.Sort(list)
		topics = append(topics, topicIndexes{id, list})
	}
	slices.SortFunc(topics, func(a, b topicIndexes) int { return bytes.Compare(a.id[:], b.id[:]) })
	return topics
}
