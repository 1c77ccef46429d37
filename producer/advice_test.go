package producer_test

import (
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ottla/ottla/broker/brokertest"
	"github.com/ottla/ottla/producer"
	"github.com/ottla/ottla/protocol"
)

func wantNoAdvice(t *testing.T, err error, advice string) {
	t.Helper()
	if strings.Contains(err.Error(), advice) {
		t.Errorf("%q advises %q, which cannot help", err, advice)
	}
}

func TestBehaviourTheAdviceForALargeRecordWorks(t *testing.T) {
	cfg := producer.Config{BufferBytes: 1 << 20}
	f := setUp(t, cfg, 1)
	send := func() error {
		_, err := newProducer(t, f.client, cfg).Send(t.Context(), sized(f.topic, 2<<20))
		return err
	}
	err := send()
	wantError(t, err, protocol.ErrMessageTooLarge, "raise MaxRecordBytes")
	wantNoAdvice(t, err, "max.message.bytes")
	cfg.MaxRecordBytes = 3 << 20

	err = send()
	wantError(t, err, protocol.ErrMessageTooLarge, "raise BufferBytes")
	wantNoAdvice(t, err, "max.message.bytes")
	cfg.BufferBytes = 3 << 20

	wantError(t, send(), protocol.ErrMessageTooLarge, "raise the topic's max.message.bytes")
	f.topic = f.cluster.Topic(t, 1, "max.message.bytes=3000000")
	must(t, send())
}

func TestBehaviourTheAdviceForAMissingPartitionWorks(t *testing.T) {
	f := setUp(t, producer.Config{}, 2)
	for _, partition := range []int32{2, 2, -1} {
		_, err := f.SendTo(t.Context(), partition, f.padded(0, 0))
		wantError(t, err, protocol.ErrUnknownTopicOrPartition, "from 0")
		wantNoAdvice(t, err, "must be created")
	}
	_, err := f.SendTo(t.Context(), 2, f.padded(0, 0))
	wantError(t, err, "from 0 to 1, or add partitions and then Refresh the client")
	grow := kmsg.NewPtrCreatePartitionsRequest()
	grow.Topics = []kmsg.CreatePartitionsRequestTopic{{Topic: f.topic, Count: 3}}
	f.cluster.Do(t, grow)
	f.cluster.AwaitTopic(t, f.topic, 3)
	_, err = f.client.Refresh(t.Context())
	must(t, err)
	_, err = f.SendTo(t.Context(), 2, f.padded(0, 0))
	must(t, err)
}

func TestBehaviourAProducerCanBeKeptFromCreatingTopics(t *testing.T) {
	f := setUp(t, producer.Config{DisableTopicCreation: true}, 1)
	f.topic = f.cluster.Name(t)
	must(t, f.Enqueue(t.Context(), f.padded(0, 0), nil))
	for range 3 { // Any of these would create the topic, if the producer had asked for that.
		cluster, err := f.client.Refresh(t.Context())
		must(t, err)
		wantError(t, cluster.TopicErr(f.topic), protocol.ErrUnknownTopicOrPartition, "must be created")
	}
	f.cluster.CreateTopic(t, f.topic, 1)
	must(t, f.Flush(t.Context()))
}

func TestBehaviourAcksAllWorksWithoutIdempotence(t *testing.T) {
	f := setUp(t, producer.Config{DisableIdempotence: true}, 1)
	receipt, err := f.Send(t.Context(), f.padded(0, 0))
	must(t, err)
	if log := readLog(t, f.client, f.topic, 0); receipt.Offset != 0 || log[0].batch.ProducerID != -1 {
		t.Errorf("got %+v, and the batch has the header %+v", receipt, log[0].batch)
	}
}

func TestTheAdviceForADeniedProducerIDWorks(t *testing.T) {
	inBubble(t, 1, 1, producer.Config{}, func(t *testing.T, r *rig) {
		r.FailRequests("InitProducerId", protocol.ErrClusterAuthorizationFailed, 1000)
		r.onProduce(func(_ int, call *brokertest.Call) {
			if acks := call.Request.(*kmsg.ProduceRequest).Acks; acks != -1 {
				t.Errorf("a request has acks=%d", acks)
			}
		})
		_, err := r.Send(t.Context(), numbered(0))
		wantError(t, err, protocol.ErrClusterAuthorizationFailed, "IDEMPOTENT_WRITE", "DisableIdempotence")
		_, err = newProducer(t, r.client, producer.Config{DisableIdempotence: true}).Send(t.Context(), numbered(0))
		must(t, err)
		r.wantLog(0, upTo(1))
	})
}
