package assign

import "math/bits"

// topicSet is a bit set of topic numbers.
type topicSet []uint64

func newTopicSet(topics int) topicSet { return make(topicSet, (topics+63)/64) }

func (s topicSet) add(t int32)      { s[t/64] |= 1 << (t % 64) }
func (s topicSet) has(t int32) bool { return s[t/64]&(1<<(t%64)) != 0 }

func (s topicSet) intersects(other topicSet) bool {
	for i, word := range s {
		if word&other[i] != 0 {
			return true
		}
	}
	return false
}

func (s topicSet) all(yield func(int32) bool) {
	for i, word := range s {
		for ; word != 0; word &= word - 1 {
			if !yield(int32(i*64 + bits.TrailingZeros64(word))) {
				return
			}
		}
	}
}
