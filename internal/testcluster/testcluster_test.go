package testcluster_test

import (
	"testing"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ottla/ottla/internal/testcluster"
)

func TestBehaviourANewTopicIsListedAtOnceWithLeaders(t *testing.T) {
	cluster := testcluster.Start(t)
	name := cluster.Topic(t, 3, "max.message.bytes=4096")
	if other := cluster.Name(t); other == name {
		t.Fatalf("the name %s came twice", name)
	}

	req := kmsg.NewPtrMetadataRequest()
	req.Topics = []kmsg.MetadataRequestTopic{{Topic: &name}}
	partitions := cluster.Do(t, req).(*kmsg.MetadataResponse).Topics[0].Partitions
	if len(partitions) != 3 {
		t.Fatalf("%s has %d partitions, want 3", name, len(partitions))
	}
	for _, p := range partitions {
		if p.Leader < 0 {
			t.Errorf("partition %d has no leader", p.Partition)
		}
	}
}
