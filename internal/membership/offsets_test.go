package membership_test

import (
	"errors"
	"fmt"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/ottla/ottla"
	"github.com/ottla/ottla/group"
	"github.com/ottla/ottla/internal/membership"
	"github.com/ottla/ottla/internal/testkit/testcluster"
	"github.com/ottla/ottla/protocol"
)

func mustHaveCommitted(t *testing.T, m *membership.Member, want offsets, partitions ...partition) {
	t.Helper()
	got, err := m.Committed(testContext(t), partitions)
	if diff := cmp.Diff(want, got); err != nil || diff != "" {
		t.Errorf("the committed offsets differ (error %v): %s", err, diff)
	}
}

func TestBehaviourOffsetsKeepTheirEpochAndMetadata(t *testing.T) {
	underBothProtocols(t, func(t *testing.T, cluster *testcluster.Cluster, crew *crew, cfg group.Config) {
		w := crew.hire("a", cfg, cluster.Topic(t, 3))
		crew.settle(3, w)
		held := w.holds()
		want := offsets{held[0]: {Offset: 0}, held[1]: {Offset: 1 << 40, LeaderEpoch: 0, HasEpoch: true, Metadata: "größe"}}
		if err := w.Commit(testContext(t), want); err != nil {
			t.Fatal(err)
		}
		mustHaveCommitted(t, w.Member, want, held...)
	})
}

func TestBehaviourACommitThatPartlyFailsNamesPartitionAndCode(t *testing.T) {
	cluster, crew := start(t)
	w := crew.hire("a", using(), cluster.Topic(t, 4))
	crew.settle(4, w)
	held := w.holds()
	foreign := partition{Topic: cluster.Topic(t, 1)}
	commit := at(5, held[0], foreign)
	commit[held[1]] = ottla.Offset{Offset: 5, Metadata: strings.Repeat("x", 5000)}
	commit[held[2]] = ottla.Offset{Offset: 5, Metadata: strings.Repeat("x", 50000)}
	commit[held[3]] = ottla.Offset{Offset: -1}

	err := w.Commit(testContext(t), commit)
	failure, _ := errors.AsType[*group.OffsetError](err)
	if failure == nil || len(failure.Failed) != 4 || failure.Failed[held[1]] != protocol.ErrOffsetMetadataTooLarge ||
		!errors.Is(failure.Failed[foreign], membership.ErrNotOwned) || !errors.Is(err, protocol.ErrOffsetMetadataTooLarge) {
		t.Fatalf("got %v", err)
	}
	mustMention(t, err, crew.group, fmt.Sprint(held[1], ": OFFSET_METADATA_TOO_LARGE"), "negative")
	mustHaveCommitted(t, w.Member, at(5, held[0]), append(held, foreign)...)
}

func TestBehaviourOffsetsCanBeCommittedFromOutsideAnEmptyGroup(t *testing.T) {
	cluster, crew := start(t)
	tp, ctx := partition{Topic: cluster.Topic(t, 1)}, testContext(t)
	outsider, _ := crew.member("outsider", using())
	mustHaveCommitted(t, outsider, offsets{}, tp)
	if err := outsider.CommitUnjoined(ctx, at(3, tp), nil); err != nil {
		t.Fatal(err)
	}
	if err := outsider.CommitUnjoined(ctx, at(3, partition{Topic: tp.Topic, Partition: 1}), nil); !errors.Is(err, protocol.ErrUnknownTopicOrPartition) {
		t.Errorf("committing a partition that does not exist gave %v", err)
	}

	crew.settle(1, crew.hire("a", using(), tp.Topic))
	mustMention(t, outsider.CommitUnjoined(ctx, at(4, tp), nil), "the group has members")
	mustHaveCommitted(t, outsider, at(3, tp), tp)
}

func TestBehaviourAClosedMemberSaysSo(t *testing.T) {
	cluster, crew := start(t)
	topic, ctx := cluster.Topic(t, 2), testContext(t)
	a, b := crew.hire("a", using(), topic), crew.hire("b", using(), topic)
	crew.settle(2, a, b)
	tp := a.holds()[0]
	a.leave()
	b.client.Close()
	if cause := b.awaitLoss(); !errors.Is(cause, ottla.ErrClosed) {
		t.Errorf("closing the client lost the partitions to %v", cause)
	}
	for _, w := range []*worker{a, b} {
		_, fetchErr := w.Committed(ctx, []partition{tp})
		for _, err := range []error{w.Err(), w.Commit(ctx, at(1, tp)), w.CommitUnjoined(ctx, at(1, tp), nil), fetchErr} {
			if !errors.Is(err, ottla.ErrClosed) {
				t.Errorf("%s gave %v", w.name, err)
			}
		}
		if err := w.Close(ctx); err != nil || w.Status().State != group.Stopped {
			t.Errorf("closing %s again gave %v in state %v", w.name, err, w.Status().State)
		}
	}
	if _, err := membership.NewMember(b.client, "late", group.Config{}); !errors.Is(err, ottla.ErrClosed) {
		t.Errorf("a member of a closed client gave %v", err)
	}
}
