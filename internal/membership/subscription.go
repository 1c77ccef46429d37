package membership

import (
	"regexp"
	"slices"
)

// Pattern matches whole topic names, as a coordinator does. The zero value matches none.
type Pattern struct{ longest *regexp.Regexp }

// NewPattern takes nil for no pattern.
func NewPattern(re *regexp.Regexp) Pattern {
	if re == nil {
		return Pattern{}
	}
	longest := *re
	longest.Longest() // So a match of the whole name is found if there is one.
	return Pattern{&longest}
}

// IsSet reports whether there is a pattern.
func (p Pattern) IsSet() bool { return p.longest != nil }

// Matches reports whether the pattern matches the whole of a name.
func (p Pattern) Matches(topic string) bool {
	return p.longest != nil && p.longest.FindString(topic) == topic
}

// String returns the expression, or "" if there is none.
func (p Pattern) String() string {
	if p.longest == nil {
		return ""
	}
	return p.longest.String()
}

// subscription is what a member wants a share of.
type subscription struct {
	topics  []string // The list is sorted, and is never changed in place.
	pattern Pattern  // The coordinator matches it, and only under KIP-848.
}

func (s subscription) wantsNothing() bool { return len(s.topics) == 0 && !s.pattern.IsSet() }

func (s subscription) equal(other subscription) bool {
	return slices.Equal(s.topics, other.topics) && s.pattern.String() == other.pattern.String()
}

// subscribedAmong returns those of the partitions that belong to the subscription's topics.
func (s subscription) subscribedAmong(partitions partitionSet) partitionSet {
	kept, covers := make(partitionSet, len(partitions)), map[string]bool{}
	for tp := range partitions {
		if _, known := covers[tp.Topic]; !known {
			_, named := slices.BinarySearch(s.topics, tp.Topic)
			covers[tp.Topic] = named || s.pattern.Matches(tp.Topic)
		}
		if covers[tp.Topic] {
			kept.add(tp)
		}
	}
	return kept
}
