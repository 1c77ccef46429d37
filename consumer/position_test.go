package consumer_test

import (
	"errors"
	"testing"
	"time"

	"github.com/ottla/ottla"
	"github.com/ottla/ottla/consumer"
)

func TestBehaviourRequireCommitFailsANewGroup(t *testing.T) {
	r, cluster := live(t)
	topic := cluster.Topic(t, 1)
	r.fill(topic, 1, 3, 0)
	cfg := consumer.Config{Group: topic, Topics: []string{topic}, Start: consumer.RequireCommit()}

	first := r.consumer(cfg)
	_, err := first.Poll(r.ctx)
	if !errors.Is(err, consumer.ErrNoCommit) {
		t.Fatalf("Poll: %v", err)
	}
	r.expectMentions(err, topic, "partition 0")
	if first.Seek(tp(topic, 0), consumer.RequireCommit()) == nil {
		t.Error("Seek took RequireCommit")
	}
	r.must(first.Close(r.ctx))

	// The failure must not have left a commit behind, or a restart would get past it.
	second := r.consumer(cfg)
	if _, err := second.Poll(r.ctx); !errors.Is(err, consumer.ErrNoCommit) {
		t.Fatalf("Poll after a restart: %v", err)
	}
	r.must(second.Seek(tp(topic, 0), consumer.AtOffset(1)))
	r.must(second.Commit(r.ctx, r.expect(second, 1, 2)))
	r.must(second.Close(r.ctx))

	r.write(tp(topic, 0), ottla.Record{})
	r.expect(r.consumer(cfg), 3)
}

func TestBehaviourAgoAppliesAtTheStartAndOutOfRange(t *testing.T) {
	r, cluster := live(t)
	topic := cluster.Topic(t, 1)
	records := numbered(3, 0)
	for i := range records {
		records[i].Time = time.Now().Add(time.Duration(i-3) * time.Hour)
	}
	r.write(tp(topic, 0), records...)

	start := consumer.Ago(150 * time.Minute)
	r.expect(r.consumer(consumer.Config{Topics: []string{topic}, Start: start}), 1, 2)
	lost := byHand{tp(topic, 0): consumer.AtOffset(99)}
	r.expect(r.consumer(consumer.Config{Partitions: lost, Start: start, OutOfRange: consumer.ResetToStart}), 1, 2)
}
