package broker_test

import (
	"math"
	"testing"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ottla/ottla/broker/internal/shape"
)

// FuzzProduceShape holds the walk that guards kmsg to kmsg itself: whatever that reads, it writes in a form that passes.
func FuzzProduceShape(f *testing.F) {
	for _, version := range []uint8{3, 9, 13} {
		req := kmsg.ProduceRequest{Version: int16(version), TransactionID: new("id"), Topics: []kmsg.ProduceRequestTopic{
			{Topic: "a", Partitions: []kmsg.ProduceRequestTopicPartition{{Records: []byte("records")}, {Partition: 1}}}, {Topic: "b"},
		}}
		req.UnknownTags.Set(math.MaxUint32, []byte("tag"))
		f.Add(version, req.AppendTo(nil))
	}
	f.Fuzz(func(t *testing.T, version uint8, body []byte) {
		req := kmsg.ProduceRequest{Version: int16(min(max(version, 3), 13))}
		passed := shape.CheckProduce(body, req.Version) == nil
		if req.ReadFrom(body) != nil {
			return
		}
		written := req.AppendTo(nil)
		if written == nil {
			return // a string that is too long
		}
		if err := shape.CheckProduce(written, req.Version); err != nil {
			t.Fatalf("refused a request that kmsg wrote (the input passed: %t): %v", passed, err)
		}
		if shape.CheckProduce(written[:len(written)-1], req.Version) == nil {
			t.Fatal("passed a request that lacks its last byte")
		}
	})
}
