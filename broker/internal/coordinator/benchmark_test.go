package coordinator

import (
	"fmt"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"
)

// BenchmarkJoinOf500Members is the whole cost of 500 KIP-848 members joining, one by one, for 10,000 partitions.
func BenchmarkJoinOf500Members(b *testing.B) {
	settings, topics, names := DefaultSettings(), &FakeTopics{}, []string(nil)
	for i := range 100 {
		names = append(names, topics.Resize(fmt.Sprint("topic-", i), 100).Name)
	}
	for b.Loop() {
		m := newMachine(&settings, topics, nil)
		for i := range 500 {
			out := m.handle(time.Now(), &call{Request: &kmsg.ConsumerGroupHeartbeatRequest{
				Version: 1, Group: "g", MemberID: fmt.Sprint(i), SubscribedTopicNames: names, Topics: []kmsg.ConsumerGroupHeartbeatRequestTopic{},
			}})
			encodeBatches(out.records)
		}
		if members := len(m.consumerGroup("g").members); members != 500 {
			b.Fatalf("%d members joined", members)
		}
	}
}
