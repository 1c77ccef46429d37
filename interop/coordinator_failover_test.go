package interop_test

import (
	"fmt"
	"sync/atomic"
	"testing"

	"github.com/ottla/ottla"
	"github.com/ottla/ottla/group"
	"github.com/ottla/ottla/metadata"
)

func TestGroupsCarryOnWhenTheirCoordinatorsNodeIsKilled(t *testing.T) {
	const victim = 1
	cluster, nodes := threeNodeKafka(t)
	onVictim := func(cfg group.Config) *mixedGroup {
		g := newMixedGroup(t, cluster, cfg.Protocol == group.Consumer)
		g.await(func() error {
			if g.name = cluster.Group(t); g.coordinator().NodeID != victim {
				return fmt.Errorf("node %d coordinates no group", victim)
			}
			return nil
		})
		return g
	}

	var afterwards []func()
	for _, cfg := range []group.Config{{}, {Protocol: group.Consumer}} {
		g := onVictim(cfg)
		first, second := g.joinOttla(cfg), g.joinOttla(cfg)
		g.settle()
		before := first.ottla.Status().Group
		stopCommitting := keepCommitting(t, onVictim(cfg), cfg)
		afterwards = append(afterwards, func() {
			stopCommitting()
			g.readAWave()
			if after := first.ottla.Status().Group; after.MemberID != before.MemberID || after.Generation != before.Generation {
				t.Errorf("the member went from %+v to %+v", before, after)
			}
			second.leave() // which takes a commit and a rebalance on the new coordinator
			g.settle()
			first.leave()
		})
	}
	nodes.Node(victim).Kill()
	for _, check := range afterwards {
		check()
	}
}

// keepCommitting commits ever higher offsets, none of which may fail. Stop waits
// for one that began after the call, and checks that it is what the group has.
func keepCommitting(t *testing.T, g *mixedGroup, cfg group.Config) (stop func()) {
	member, change := g.joinBare(cfg, g.topic)
	ctx, partition := testContext(t), change.Assigned[0]
	var stopping atomic.Bool
	var offset int64
	result := make(chan error, 1)
	go func() {
		var err error
		for last := false; !last && err == nil; {
			last = stopping.Load()
			offset++
			err = member.CommitTenures(ctx, map[metadata.TopicPartition]ottla.Offset{partition: {Offset: offset}}, nil, map[metadata.TopicPartition]uint64{partition: change.Tenure})
		}
		result <- err
	}()
	return func() {
		stopping.Store(true)
		if err := <-result; err != nil {
			t.Fatal(err)
		}
		if got, err := member.Committed(ctx, change.Assigned); err != nil || got[partition].Offset != offset {
			t.Errorf("committed %d, and the group has %v (error %v)", offset, got, err)
		}
		if change, changed := member.Take(); changed {
			t.Errorf("the committing member's partitions changed: %+v", change)
		}
	}
}
