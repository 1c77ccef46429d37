package producer

import (
	"bytes"
	"slices"
	"testing"

	"github.com/twmb/franz-go/pkg/kmsg"
)

func TestRequestsMatchKmsgByteForByte(t *testing.T) {
	var r requestEncoder
	for version := int16(3); version <= 13; version++ {
		r.template = kmsg.ProduceRequest{Version: version, Acks: -1, TimeoutMillis: 27_000}
		if version%2 == 0 {
			r.template.TransactionID = kmsg.StringPtr("transfers")
		}
		want := r.template
		var batches []sentBatch
		for _, name := range []string{"a", string(bytes.Repeat([]byte("b"), 200))} {
			topic, wantTopic := &topic{name: name}, kmsg.ProduceRequestTopic{Topic: name, TopicID: [16]byte{3: name[0]}}
			for number, size := range []int{70, smallestPart, 20_000, 127, 5000} {
				records := bytes.Repeat([]byte{byte(size)}, size)
				batches = append(batches, sentBatch{batch: &batch{buf: records}, part: &partition{topic: topic, number: int32(number)}, topicID: wantTopic.TopicID})
				wantTopic.Partitions = append(wantTopic.Partitions, kmsg.ProduceRequestTopicPartition{Partition: int32(number), Records: records})
			}
			want.Topics = append(want.Topics, wantTopic)
		}
		parts := r.encode(func(dst []byte, _ kmsg.Request) []byte { return dst }, batches)
		if !bytes.Equal(slices.Concat(parts...), want.AppendTo(nil)) {
			t.Errorf("version %d differs", version)
		}
		r.forget()
	}
}
