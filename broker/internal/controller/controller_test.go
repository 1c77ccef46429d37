package controller_test

import (
	"errors"
	"log/slog"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"
	"pgregory.net/rapid"

	"github.com/ottla/ottla/broker/internal/controller"
	"github.com/ottla/ottla/broker/internal/store"
	"github.com/ottla/ottla/internal/vfs"
	"github.com/ottla/ottla/protocol"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// join returns a session for each of so many registered nodes.
func join(t *testing.T, nodes int32) (sessions []store.Session) {
	s := must(store.OpenEmbedded(vfs.NewMem(), "/store", slog.Default()))
	for id := range nodes {
		session := must(s.Connect(t.Context()))
		if err := controller.Register(t.Context(), session, controller.Broker{ID: id}); err != nil {
			t.Fatal(err)
		}
		sessions = append(sessions, session)
	}
	return sessions
}

func TestASuccessorTakesOverWithoutRepeatingProducerIDs(t *testing.T) {
	ctx, sessions := t.Context(), join(t, 2)
	first := must(controller.Elect(ctx, sessions[0], 0))
	if _, err := controller.Elect(ctx, sessions[1], 1); !errors.Is(err, store.ErrConflict) {
		t.Fatalf("a second controller: %v", err)
	}
	block := must(first.AllocateProducerIDs(ctx, 5000))
	sessions[0].Close()
	second := must(controller.Elect(ctx, sessions[1], 1))
	if _, err := first.AllocateProducerIDs(ctx, 0); err == nil {
		t.Fatal("the old controller can still write")
	}
	if next := must(second.AllocateProducerIDs(ctx, 0)); block != 5000 || next != block+controller.ProducerIDBlock {
		t.Fatalf("blocks start at %d and %d", block, next)
	}
	view := must(controller.Follow(ctx, sessions[1]))
	view.Publish(must(view.Next(ctx)))
	if brokers := view.Brokers(); view.Controller() != 1 || len(brokers) != 1 || brokers[0].ID != 1 {
		t.Fatalf("controller %d among %v", view.Controller(), brokers)
	}
}

func TestReplicasAndLeadersAreSpreadEvenly(t *testing.T) {
	c := must(controller.Elect(t.Context(), join(t, 3)[0], 0))
	topic := must(c.CreateTopic(t.Context(), controller.TopicSpec{Name: "t", Partitions: 6, ReplicationFactor: 2}, false))
	var leads, holds [3]int
	for _, p := range topic.Partitions {
		leads[p.Leader]++
		holds[p.Replicas[0]]++
		holds[p.Replicas[1]]++
	}
	if leads != [3]int{2, 2, 2} || holds != [3]int{4, 4, 4} {
		t.Fatalf("nodes lead %v and hold %v", leads, holds)
	}
	_, err := c.CreateTopic(t.Context(), controller.TopicSpec{Name: "u", Assignment: [][]int32{{1, 1}}}, false)
	if !errors.Is(err, protocol.ErrInvalidReplicaAssignment) {
		t.Fatalf("one node twice: %v", err)
	}
}

func TestAViewMatchesTheStoreHoweverChangesCoalesce(t *testing.T) {
	ctx := t.Context()
	rapid.Check(t, func(r *rapid.T) {
		session := join(t, 1)[0]
		c, view := must(controller.Elect(ctx, session, 0)), must(controller.Follow(ctx, session))
		name := rapid.SampledFrom([]string{"a", "b"})
		applied := map[[16]byte]bool{} // what a node's replicas would be
		r.Repeat(map[string]func(*rapid.T){
			"create": func(r *rapid.T) {
				spec := controller.TopicSpec{Name: name.Draw(r, "topic"), Partitions: rapid.Int32Range(1, 12).Draw(r, "n"), ReplicationFactor: 1}
				_, _ = c.CreateTopic(ctx, spec, false)
			},
			"grow": func(r *rapid.T) {
				_ = c.GrowTopic(ctx, name.Draw(r, "topic"), rapid.Int32Range(1, 15).Draw(r, "n"), nil, false)
			},
			"alter": func(r *rapid.T) {
				_ = c.AlterTopic(ctx, name.Draw(r, "topic"), func(m map[string]string) error { m["k"] += "v"; return nil }, false)
			},
			"delete": func(*rapid.T) {
				if topics := must(c.Topics(ctx)); len(topics) > 0 {
					_ = c.DeleteTopic(ctx, topics[0].Name, topics[0].ID)
				}
			},
			"restart": func(*rapid.T) { _ = c.NodeStarted(ctx, 0, func(string, int32) int32 { return -1 }) },
			"refresh": func(r *rapid.T) {
				delta := must(view.Next(ctx))
				view.Publish(delta)
				for _, topic := range delta.Deleted {
					delete(applied, topic.ID)
				}
				for _, topic := range delta.Changed {
					applied[topic.ID] = true
				}
				want := must(c.Topics(ctx))
				if diff := cmp.Diff(want, view.Topics(), cmpopts.EquateEmpty()); diff != "" || len(applied) != len(want) {
					r.Fatalf("%d topics applied of %d; (-store +view):\n%s", len(applied), len(want), diff)
				}
			},
		})
	})
}
