package interop_test

import (
	"context"
	"errors"
	"fmt"
	"os/exec"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/ottla/ottla/consumer"
	"github.com/ottla/ottla/group"
	"github.com/ottla/ottla/internal/testkit/testcluster"
	"github.com/ottla/ottla/interop/ottlaproc"
)

// Our commits carry the finished ranges above their offset. Other members know nothing of those.
func TestOtherMembersTakeOverFromACommitWithRangesAndHandItBack(t *testing.T) {
	released, err := ottlaproc.BuildWithRelease(testContext(t), "testdata/released_member.go")
	if err != nil {
		t.Fatal(err)
	}
	cluster, jvm := realKafka(t), startJava(t, "testdata/GroupPeers.java")
	cooperative := classicModes()[slices.IndexFunc(classicModes(), func(m groupMode) bool { return m.name == "cooperative-sticky" })]

	var running sync.WaitGroup // The cases mostly wait, so they all run at once.
	for _, mode := range []groupMode{cooperative, kip848Mode("uniform", kgo.CooperativeStickyBalancer())} {
		for name, join := range map[string]func(*mixedGroup) *mixedMember{
			"Java":             func(g *mixedGroup) *mixedMember { return g.joinJava(jvm, mode.java...) },
			"franz-go":         func(g *mixedGroup) *mixedMember { return g.joinFranz(mode.franz...) },
			"the last release": func(g *mixedGroup) *mixedMember { return g.joinReleased(released) },
		} {
			running.Go(func() {
				t.Run(mode.name+" with "+name, func(t *testing.T) { takeOverRanges(t, cluster, mode.ottla, join) })
			})
		}
	}
	running.Wait()
}

// A wave has these keys in each partition. Our member cannot finish the key "s" until the end of the test.
const waveKeys, firstStuck = "aasbbsasbb", 2

func takeOverRanges(t *testing.T, cluster *testcluster.Cluster, membership group.Config, join func(*mixedGroup) *mixedMember) {
	g := newMixedGroup(t, cluster, membership.Protocol == group.Consumer)
	var unstuck atomic.Bool
	var ours readValues
	awaitRead := func(who string, read func() []string, want []string) {
		t.Helper()
		g.await(func() error {
			got := read()
			if missing := slices.DeleteFunc(slices.Clone(want), func(value string) bool { return slices.Contains(got, value) }); len(missing) > 0 {
				return fmt.Errorf("%s has not read %v", who, missing)
			}
			return nil
		})
	}
	notStuck := func(values []string) []string {
		return slices.DeleteFunc(slices.Clone(values), func(value string) bool { return strings.HasSuffix(value, "s") })
	}

	// That a second member of ours repeats nothing shows that the commits have ranges.
	for range 2 {
		if len(g.members) > 0 {
			g.members[0].leave()
		}
		g.joinWithStuckKey(membership, &unstuck, &ours)
		g.writeKeyedWave()
		awaitRead("our member", ours.all, notStuck(g.sent))
	}

	other := join(g)
	g.awaitShares(mixedPartitions/2, mixedPartitions/2)
	g.writeKeyedWave()
	perPartition := len(g.sent)/mixedPartitions - firstStuck
	g.await(func() error {
		if got := len(other.read()); got < perPartition*mixedPartitions/2 {
			return fmt.Errorf("the other member has read only %d records", got)
		}
		return nil
	})
	other.leave()
	theirs := other.read()
	for _, value := range theirs {
		partition, _, _ := strings.Cut(value, "/")
		elsewhere := func(value string) bool { return !strings.HasPrefix(value, partition+"/") }
		got, want := slices.DeleteFunc(slices.Clone(theirs), elsewhere), slices.DeleteFunc(slices.Clone(g.sent), elsewhere)[firstStuck:]
		if !slices.Equal(got, want) {
			t.Fatalf("the other member read %v, want all from the oldest unfinished record: %v", got, want)
		}
	}

	g.awaitShares(mixedPartitions)
	unstuck.Store(true)
	g.writeKeyedWave()
	awaitRead("the group", func() []string { return append(ours.all(), theirs...) }, g.sent)
	g.running()[0].leave()
	times := map[string]int{}
	for _, value := range ours.all() {
		times[value]++
		if times[value] > 1 || strings.HasSuffix(value, "s") && slices.Contains(theirs, value) {
			t.Errorf("our member handled %s, which was finished already", value)
		}
	}
}

// writeKeyedWave writes values that give their partition, offset and key.
func (g *mixedGroup) writeKeyedWave() {
	g.t.Helper()
	first := len(g.sent) / mixedPartitions
	var records []*kgo.Record
	for partition := range int32(mixedPartitions) {
		for i, key := range []byte(waveKeys) {
			value := fmt.Sprintf("%d/%d%c", partition, first+i, key)
			g.sent = append(g.sent, value)
			records = append(records, &kgo.Record{Topic: g.topic, Partition: partition, Key: []byte{key}, Value: []byte(value)})
		}
	}
	if err := g.writer.ProduceSync(testContext(g.t), records...).FirstErr(); err != nil {
		g.t.Fatal(err)
	}
}

func (g *mixedGroup) joinWithStuckKey(membership group.Config, unstuck *atomic.Bool, read *readValues) {
	membership.HeartbeatInterval = mixedHeartbeat
	c, err := consumer.New(connectOttla(g.t, g.cluster), consumer.Config{
		Group: g.name, Topics: []string{g.topic}, Membership: membership, Concurrency: 4,
		Failure: consumer.FailurePolicy{MaxBackoff: 100 * time.Millisecond},
	})
	if err != nil {
		g.t.Fatal(err)
	}
	ended := make(chan error, 1)
	go func() {
		ended <- c.Run(context.Background(), func(_ context.Context, m consumer.Message) error {
			if string(m.Key) == "s" && !unstuck.Load() {
				return consumer.Outage(errors.New("the key is stuck"))
			}
			read.add(m.Value)
			return nil
		})
	}()
	g.add(&mixedMember{read: read.all, ottla: c, stop: func() {
		if err := errors.Join(c.Close(context.Background()), <-ended); err != nil {
			g.t.Errorf("our member stopped with: %v", err)
		}
	}})
}

// joinReleased starts a binary of testdata/released_member.go.
func (g *mixedGroup) joinReleased(binary string) *mixedMember {
	process := startBackground(g.t, exec.Command(binary, "-brokers", bootstrap(g.cluster), "-group", g.name, "-topic", g.topic, fmt.Sprint("-kip848=", g.kip848)))
	return g.add(&mixedMember{read: process.Lines, stop: func() {
		ctx, cancel := context.WithTimeout(context.Background(), patience)
		defer cancel()
		if err := errors.Join(process.Stdin.Close(), process.Wait(ctx)); err != nil {
			g.t.Errorf("the member of the last release stopped with: %v", err)
		}
	}})
}
