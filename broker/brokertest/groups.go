package brokertest

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/ottla/ottla/metadata"
	"github.com/ottla/ottla/protocol"
)

// Member is a member of a consumer group or a share group, as its coordinator knows it.
type Member struct {
	ID       string
	ClientID string
	// Partitions are those that it has been assigned, in order.
	Partitions []metadata.TopicPartition
}

// Members returns a group's members now, settled or not.
func (c *Cluster) Members(group string) []Member {
	c.t.Helper()
	var g groupState
	c.must(fmt.Sprintf("Members(%q)", group), func(ctx context.Context) (err error) {
		g, err = describeGroup(ctx, c, group)
		return err
	})
	return g.members
}

// WaitForGroup waits until a group has exactly so many members and has settled:
// no rebalance is under way, and each partition of its topics has an owner.
// A share group that starts at the end has then also fetched from each, so it will get what is written next.
func (c *Cluster) WaitForGroup(group string, members int) []Member {
	c.t.Helper()
	var g groupState
	c.must(fmt.Sprintf("WaitForGroup(%q, %d)", group, members), func(ctx context.Context) (err error) {
		g, err = describeGroup(ctx, c, group)
		if err == nil && (len(g.members) != members || !g.settled()) {
			err = fmt.Errorf("the group is %v", g)
		}
		return err
	})
	return g.members
}

// Committed returns a group's committed offsets. Each is that of the next record to read.
// For a share group they are the start offsets, those of the oldest unfinished records.
func (c *Cluster) Committed(group string) (offsets map[metadata.TopicPartition]int64) {
	c.t.Helper()
	c.must(fmt.Sprintf("Committed(%q)", group), func(ctx context.Context) (err error) {
		offsets, err = committed(ctx, c, group)
		return err
	})
	return offsets
}

// WaitForCatchUp waits until a group has committed every record of some topics, or a share
// group has finished them, and no open transaction hides more. Consumers commit every few seconds by
// default, so outside testing/synctest give them a shorter interval.
func (c *Cluster) WaitForCatchUp(group, topic string, more ...string) {
	c.t.Helper()
	topics := append([]string{topic}, more...)
	c.must(fmt.Sprintf("WaitForCatchUp(%q, %q)", group, topics), func(ctx context.Context) error {
		behind, err := c.lagging(ctx, group, topics)
		if err != nil || len(behind) == 0 {
			return err
		}
		g, err := describeGroup(ctx, c, group)
		return cmp.Or(err, fmt.Errorf("the group is behind:\n  %s\nit is %v", strings.Join(behind, "\n  "), g))
	})
}

// lagging describes each partition in which a group is behind.
func (c *Cluster) lagging(ctx context.Context, group string, topics []string) (behind []string, err error) {
	offsets, err := committed(ctx, c, group)
	for i := 0; i < len(topics) && err == nil; i++ {
		var partitions []metadata.Partition
		partitions, err = c.partitions(topics[i])
		for _, p := range partitions {
			offset, has := offsets[p.TopicPartition]
			left, err := c.readPartition(ctx, p, offset, 1)
			switch {
			case err != nil:
				return nil, err
			case len(left.messages) > 0 && has:
				behind = append(behind, fmt.Sprintf("%v ends at %d, and %d is committed", p.TopicPartition, left.end, offset))
			case len(left.messages) > 0:
				behind = append(behind, fmt.Sprintf("%v ends at %d, and nothing is committed", p.TopicPartition, left.end))
			case left.hidden:
				behind = append(behind, fmt.Sprintf("%v has an open transaction or new records at %d", p.TopicPartition, left.end))
			}
		}
	}
	return behind, err
}

// ExpireMember removes a member from its group, as the end of its session would.
// It finds out at its next heartbeat or commit, and has then lost its partitions.
// A member of a share group keeps its locks.
func (c *Cluster) ExpireMember(group, memberID string) {
	c.t.Helper()
	found, kind := false, consumerGroup
	c.should(fmt.Sprintf("ExpireMember(%q, %q)", group, memberID), func(ctx context.Context) error {
		if !found {
			g, err := describeGroup(ctx, c, group)
			if err != nil {
				return err
			}
			kind = g.kind
			found = slices.ContainsFunc(g.members, func(m Member) bool { return m.ID == memberID })
			if !found {
				return hopeless{fmt.Errorf("there is no such member; the group is %v", g)}
			}
		}
		err := removeMember(ctx, c, group, kind, memberID)
		if err == protocol.ErrUnknownMemberID {
			return nil // an earlier try worked, or it has left by itself
		}
		return err
	})
}

// Rebalance makes a group's partitions move. Once the group has settled, one
// more member joins, is given its share, and leaves without reading. Rebalance
// returns when the group has settled again, which takes a few heartbeats.
func (c *Cluster) Rebalance(group string) {
	c.t.Helper()
	v := &visitor{cluster: c, group: group}
	err := c.until(v.choose)
	if err == nil {
		err = c.until(v.stay)
	}
	if v.id != "" {
		err = cmp.Or(err, c.until(v.leave))
	}
	if err == nil {
		err = c.until(v.choose)
	}
	if err != nil {
		c.t.Errorf("brokertest: Rebalance(%q): %v", group, err)
	}
}
