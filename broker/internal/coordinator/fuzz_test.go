package coordinator

import (
	"bytes"
	"slices"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ottla/ottla/internal/wire"
)

// FuzzGroupRecords replays one record of any content, alone and after those of a live group.
func FuzzGroupRecords(f *testing.F) {
	settings, topics, now := DefaultSettings(), &FakeTopics{}, time.Unix(1e9, 0)
	topics.Resize("orders", 2)
	start := func() *machine { return newMachine(&settings, topics, func() string { return "id" }) }
	heartbeat := &kmsg.ConsumerGroupHeartbeatRequest{
		Version: 1, Group: "g", MemberID: "m", SubscribedTopicNames: []string{"orders"}, Topics: []kmsg.ConsumerGroupHeartbeatRequestTopic{},
	}
	live := start().handle(now, &call{Request: heartbeat}).records
	for _, r := range append(slices.Clone(live),
		record{key: recordKey{kind: offsetRecord, group: "g", name: "orders"}, value: &committedOffset{offset: 7, metadata: "note", expiresAt: -1}},
		record{key: recordKey{kind: classicGroupRecord, group: "c"}, value: &classicSnapshot{
			Version: 3, ProtocolType: "consumer", Generation: 1, Protocol: new("range"), Leader: new("m"),
			Members: []kmsg.GroupMetadataValueMember{{MemberID: "m", SessionTimeoutMillis: 9000, Subscription: []byte("s"), Assignment: []byte("a")}},
		}},
	) {
		f.Add(r.key.encode(), r.value.encode())
	}

	f.Fuzz(func(t *testing.T, key, value []byte) {
		batch := wire.Batch(wire.AppendRecord(make([]byte, wire.BatchHeaderSize), 0, 0, key, value, nil))
		batch.Seal(wire.BatchHeader{Count: 1, ProducerID: -1})
		var decoded []record
		if decodeBatch(batch, func(r record) { decoded = append(decoded, r) }) != nil || decoded == nil {
			return
		}
		checkRewriting(t, decoded)
		for _, records := range [][]record{decoded, slices.Concat(live, decoded)} {
			m := start()
			for _, r := range records {
				m.apply(r)
			}
			m.resume(now)
			names := []string{decoded[0].key.group}
			for _, req := range []kmsg.Request{
				&kmsg.DescribeGroupsRequest{Groups: names}, &kmsg.ConsumerGroupDescribeRequest{Groups: names}, &kmsg.ListGroupsRequest{}, heartbeat,
			} {
				if out := m.handle(now, &call{Request: req}); len(out.replies) != 1 {
					t.Fatalf("%T got %d replies", req, len(out.replies))
				}
			}
			m.tick(now.Add(time.Hour))
		}
	})
}

// checkRewriting checks that what was read can be written, and then reads back the same.
func checkRewriting(t *testing.T, records []record) {
	written := encodeBatches(records)[0]
	var again []record
	if err := decodeBatch(written, func(r record) { again = append(again, r) }); err != nil {
		t.Fatal(err)
	}
	if rewritten := encodeBatches(again)[0]; !bytes.Equal(written, rewritten) {
		t.Fatalf("% x came back as % x", written, rewritten)
	}
}
