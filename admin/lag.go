package admin

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/ottla/ottla/internal/core"
	"github.com/ottla/ottla/metadata"
	"github.com/ottla/ottla/protocol"
)

// Lag returns the sum of the partitions' lags that are known. LagPartial says whether one is missing.
func (g Group) Lag() (total int64) {
	for _, o := range g.Offsets {
		total += max(o.Lag, 0)
	}
	return total
}

// measureLag completes the groups' Offsets, and returns the cause for each group whose lag is partial.
func measureLag(ctx context.Context, a *Admin, groups []Group) map[string]error {
	var names []string
	for _, g := range groups {
		for _, o := range g.Offsets {
			names = append(names, o.Topic)
		}
	}
	topics, topicErrs := a.topicsBefore(ctx, names)
	var partitions []metadata.TopicPartition
	for i := range groups {
		groups[i].addUnreadPartitions(topics)
		for _, o := range groups[i].Offsets {
			partitions = append(partitions, o.TopicPartition)
		}
	}
	ranges, rangeErrs := a.ranges(ctx, partitions)

	partial := map[string]error{}
	for i := range groups {
		g := &groups[i]
		for j := range g.Offsets {
			o := &g.Offsets[j]
			cause := cmp.Or(rangeErrs[o.TopicPartition], topicErrs[o.Topic])
			reported := o.Lag // Only the coordinator of a share group reports one.
			o.Lag = -1
			if reported == unknownShareLag {
				cause = cmp.Or(cause, errors.New("the coordinator could not say how far the share group is"))
			} else if held, ok := ranges[o.TopicPartition]; ok {
				o.End, o.Lag = held.End, max(held.End-max(o.Committed, held.Start), 0)
				if reported >= 0 { // That leaves out what is finished, but counts what retention has removed.
					o.Lag = min(o.Lag, reported)
				}
			}
			if cause != nil && !isDeleted(cause) && !g.LagPartial {
				g.LagPartial = true
				partial[g.ID] = fmt.Errorf("the lag is partial, because of %s: %w", o.TopicPartition, cause)
			}
		}
	}
	return partial
}

// isDeleted reports whether a failure means that the topic is gone, and so has nothing left to read.
func isDeleted(err error) bool {
	return errors.Is(err, protocol.ErrUnknownTopicOrPartition) && !isRetriable(err)
}

// addUnreadPartitions adds the other partitions of the group's topics. A group that
// has no members still has to read the partitions in which it has never committed.
func (g *Group) addUnreadPartitions(topics map[string]Topic) {
	listed := map[metadata.TopicPartition]bool{}
	names := map[string]bool{}
	for _, o := range g.Offsets {
		listed[o.TopicPartition] = true
		names[o.Topic] = true
	}
	for name := range names {
		for _, p := range topics[name].Partitions {
			if !listed[p.TopicPartition] {
				g.Offsets = append(g.Offsets, GroupOffset{TopicPartition: p.TopicPartition, Committed: -1, End: -1, Lag: -1})
			}
		}
	}
	slices.SortFunc(g.Offsets, func(a, b GroupOffset) int { return core.ComparePartitions(a.TopicPartition, b.TopicPartition) })
}
