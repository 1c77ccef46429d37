package controller_test

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"
	"pgregory.net/rapid"

	"github.com/ottla/ottla/broker/internal/controller"
	"github.com/ottla/ottla/broker/internal/store"
	"github.com/ottla/ottla/broker/internal/vfs"
	"github.com/ottla/ottla/protocol"
)

func noError(err error) {
	if err != nil {
		panic(err)
	}
}

func must[T any](value T, err error) T {
	noError(err)
	return value
}

type member struct {
	*controller.Editor
	session store.Session
	view    *controller.View
}

// join registers a node in each of the racks.
func join(ctx context.Context, racks ...string) (s *store.Embedded, nodes []member) {
	s = must(store.OpenEmbedded(vfs.NewMem(), "/store", slog.Default()))
	for id, rack := range racks {
		session, self := must(s.Connect(ctx)), controller.Broker{ID: int32(id), Rack: rack}
		self.Epoch = must(controller.ClaimEpoch(ctx, session, self, nil))
		noError(controller.Register(ctx, session, self))
		editor, view := controller.Snapshot(session)
		nodes = append(nodes, member{editor, session, view})
	}
	return s, nodes
}

func never(*controller.Topic) bool { return false }

func TestASuccessorFencesTheControllerBeforeIt(t *testing.T) {
	ctx := t.Context()
	_, nodes := join(ctx, "", "", "")
	must(nodes[0].CreateTopic(ctx, controller.TopicSpec{Name: "t", Assignment: [][]int32{{2, 1}}}, false))
	first := must(nodes[0].Campaign(ctx, 0))
	if _, err := nodes[1].Campaign(ctx, 1); !errors.Is(err, store.ErrConflict) {
		t.Fatalf("a second controller: %v", err)
	}
	// As an operator forces an election: the first controller's session lives on.
	noError(nodes[1].session.Write(ctx, store.AnyEpoch, store.Op{Key: "cluster/controller", Version: 1, Delete: true}))
	second := must(nodes[1].Campaign(ctx, 1))
	nodes[2].session.Close()
	if _, err := first.Settle(ctx, nil, never); !errors.Is(err, store.ErrFenced) {
		t.Fatalf("the old controller's write: %v", err)
	}
	if got := must(second.Settle(ctx, nil, never)); !slices.Equal(got, []controller.Election{{Topic: "t", From: 2, To: 1}}) {
		t.Fatalf("elections %v", got)
	}
}

func TestANodeWaitsOutItsOldRegistration(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ctx := t.Context()
		s, nodes := join(ctx, "")
		session := must(s.Connect(ctx))
		if _, err := controller.ClaimEpoch(ctx, session, controller.Broker{}, time.After(time.Second)); !errors.Is(err, controller.ErrIDTaken) {
			t.Fatalf("while the id is held: %v", err)
		}
		time.AfterFunc(time.Minute, nodes[0].session.Close)
		if epoch := must(controller.ClaimEpoch(ctx, session, controller.Broker{}, nil)); epoch != 2 {
			t.Fatalf("broker epoch %d", epoch)
		}
	})
}

func TestAnISRChangeCannotReachALaterTopicOfTheSameName(t *testing.T) {
	ctx := t.Context()
	_, nodes := join(ctx, "", "")
	spec := controller.TopicSpec{Name: "t", Assignment: [][]int32{{0, 1}}}
	old := must(nodes[0].CreateTopic(ctx, spec, false))
	_, deleteErr := nodes[1].DeleteTopics(ctx, old)
	noError(deleteErr)
	must(nodes[1].CreateTopic(ctx, spec, false))
	refusals := must(nodes[0].AlterISR(ctx, 0, []controller.ISRChange{{Topic: "t", TopicID: old.ID, Version: 1, ISR: []int32{0}}}))
	if !errors.Is(refusals[0], protocol.ErrUnknownTopicID) {
		t.Fatal(refusals)
	}
}

func spread(counts map[int32]int) int {
	values := slices.Collect(maps.Values(counts))
	return slices.Max(values) - slices.Min(values)
}

func TestReplicasSpreadEvenlyOverNodesAndRacks(t *testing.T) {
	ctx := t.Context()
	for _, racks := range [][]string{{"", "", ""}, {"", "", "", "", ""}, {"a", "a", "b", "b", "c", "c"}, {"a", "a", "b", "b"}} {
		distinct := len(slices.Compact(slices.Clone(racks)))
		for factor := 1; factor <= 3; factor++ {
			_, nodes := join(ctx, racks...)
			topic := must(nodes[0].CreateTopic(ctx, controller.TopicSpec{Name: "t", Partitions: 60, ReplicationFactor: int16(factor)}, false))
			leads, holds, heirs := map[int32]int{}, map[int32]int{}, map[int32]bool{}
			for _, p := range topic.Partitions {
				leads[p.Leader]++
				used := map[string]bool{}
				for _, id := range p.Replicas {
					holds[id]++
					used[racks[id]] = true
				}
				if len(used) != min(factor, distinct) {
					t.Fatalf("racks %q: replicas %v", racks, p.Replicas)
				}
				if p.Leader == 0 && factor > 1 {
					heirs[p.Replicas[1]] = true
				}
			}
			if len(leads) != len(racks) || spread(leads) > 0 || spread(holds) > 2 || factor > 1 && len(heirs) < 2 {
				t.Errorf("racks %q, factor %d: nodes lead %v and hold %v; node 0 fails over to %v", racks, factor, leads, holds, heirs)
			}
		}
	}
}

func TestSmallTopicsTakeTurnsAndAvoidANodeThatIsAway(t *testing.T) {
	ctx := t.Context()
	_, nodes := join(ctx, "", "", "", "")
	nodes[3].session.Close()
	leads := map[int32]int{}
	for i := range 6 {
		p := must(nodes[0].CreateTopic(ctx, controller.TopicSpec{Name: fmt.Sprint("t", i), Partitions: 1, ReplicationFactor: 3}, false)).Partitions[0]
		if leads[p.Leader]++; slices.Contains(p.Replicas, 3) {
			t.Fatalf("replicas %v", p.Replicas)
		}
	}
	if !maps.Equal(leads, map[int32]int{0: 2, 1: 2, 2: 2}) {
		t.Fatalf("nodes lead %v", leads)
	}
	for _, replicas := range [][]int32{{1, 1}, {9}, {3}, {}} {
		_, err := nodes[0].CreateTopic(ctx, controller.TopicSpec{Name: "u", Assignment: [][]int32{replicas}}, false)
		if !errors.Is(err, protocol.ErrInvalidReplicaAssignment) {
			t.Errorf("replicas %v: %v", replicas, err)
		}
	}
}

func TestAViewMatchesTheStoreHoweverChangesCoalesce(t *testing.T) {
	ctx := t.Context()
	rapid.Check(t, func(r *rapid.T) {
		s, nodes := join(ctx, "")
		node, view := nodes[0], controller.NewView()
		follow := func(*rapid.T) { must(view.Follow(ctx, must(s.Connect(ctx)))) }
		follow(r)
		name := rapid.SampledFrom([]string{"a", "b"})
		applied := map[[16]byte]bool{} // what a node's replicas would be
		r.Repeat(map[string]func(*rapid.T){
			"create": func(r *rapid.T) {
				spec := controller.TopicSpec{Name: name.Draw(r, "topic"), Partitions: rapid.Int32Range(1, 12).Draw(r, "n"), ReplicationFactor: 1}
				_, _ = node.CreateTopic(ctx, spec, false)
			},
			"grow": func(r *rapid.T) {
				_ = node.GrowTopic(ctx, name.Draw(r, "topic"), rapid.Int32Range(1, 15).Draw(r, "n"), nil, false)
			},
			"alter": func(r *rapid.T) {
				_ = node.AlterTopic(ctx, name.Draw(r, "topic"), func(m map[string]string) error { m["k"] += "v"; return nil }, false)
			},
			"delete": func(*rapid.T) {
				if topics := node.view.Topics(); len(topics) > 0 {
					_, _ = node.DeleteTopics(ctx, topics[0])
				}
			},
			"new session": follow,
			"refresh": func(r *rapid.T) {
				delta := must(view.Next(ctx))
				view.Publish(delta)
				for _, topic := range delta.Deleted {
					delete(applied, topic.ID)
				}
				for _, topic := range delta.Changed {
					applied[topic.ID] = true
				}
				noError(node.Refresh(ctx))
				want := node.view.Topics()
				if diff := cmp.Diff(want, view.Topics(), cmpopts.EquateEmpty(), cmp.AllowUnexported(controller.Topic{})); diff != "" || len(applied) != len(want) {
					r.Fatalf("%d topics applied of %d; (-store +view):\n%s", len(applied), len(want), diff)
				}
			},
		})
	})
}
