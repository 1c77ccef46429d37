package broker_test

import (
	"bytes"
	"encoding/binary"
	"math"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ottla/ottla/broker"
	"github.com/ottla/ottla/compress"
	"github.com/ottla/ottla/internal/wire"
)

// FuzzRequests sends one frame to a broker that holds a record. Whatever it is, nothing panics,
// a reply is byte for byte what kmsg would write, and what a Produce stores can be read.
func FuzzRequests(f *testing.F) {
	for _, req := range sampleRequests() {
		for _, version := range []int16{req.GetVersion(), 4} {
			req.SetVersion(min(version, req.GetVersion()))
			frame, _ := wire.AppendRequest(nil, req, 1, "")
			f.Add(frame[4:])
		}
	}
	f.Fuzz(func(t *testing.T, frame []byte) {
		frame = bytes.Clone(frame)
		header, req, body, err := wire.ParseRequestHeader(frame)
		if err == nil && req != nil && req.ReadFrom(body) == nil {
			if makesManyPartitions(req) {
				t.Skip()
			}
			correctCRCs(req)
		}
		synctest.Test(t, func(t *testing.T) {
			r, w := startRig(t, "offsets.topic.num.partitions=1")
			w.create("t", 1)
			w.produce("t", batchOf("first"))
			do[*kmsg.FindCoordinatorResponse](w, &kmsg.FindCoordinatorRequest{CoordinatorKey: "g"})
			synctest.Wait()
			_, _ = w.Write(append(binary.BigEndian.AppendUint32(nil, uint32(len(frame))), frame...))
			_ = w.SetReadDeadline(time.Now().Add(time.Second))
			if reply, err := wire.ReadFrame(w, nil, math.MaxInt32); err == nil {
				resp := req.ResponseKind()
				check(t, wire.ParseResponse(reply, resp, header.CorrelationID))
				if again, _ := wire.AppendResponse(nil, resp, header.CorrelationID); !bytes.Equal(again[4:], reply) {
					t.Fatalf("the reply is % x, and kmsg writes % x", reply, again[4:])
				}
			}
			if w = r.connect(); kmsg.Key(header.Key) == kmsg.Produce {
				equal(t, "the first record", w.values("t")[0], "first")
			}
			if w.brokers(); strings.Contains(r.logged.String(), "stack=") {
				t.Fatal("a request panicked")
			}
		})
	})
}

// sampleRequests returns requests that get past their first checks, at versions that name topics.
func sampleRequests() []kmsg.Request {
	const bubbleStart = 946_684_800_000
	one := []int32{0}
	requests := []kmsg.Request{
		fetchRequest("t", 0, 5), metadataRequest(12, "t", "new"),
		&kmsg.ShareGroupHeartbeatRequest{Version: 1, GroupID: "g", MemberID: "m", SubscribedTopicNames: []string{"t"}},
		&kmsg.ShareFetchRequest{Version: 2, GroupID: new("g"), MemberID: new("m"), MaxBytes: 1, MaxRecords: 1, Topics: []kmsg.ShareFetchRequestTopic{{Partitions: make([]kmsg.ShareFetchRequestTopicPartition, 1)}}},
		&kmsg.AlterShareGroupOffsetsRequest{GroupID: "g", Topics: []kmsg.AlterShareGroupOffsetsRequestTopic{{Topic: "t", Partitions: make([]kmsg.AlterShareGroupOffsetsRequestTopicPartition, 1)}}},
		&kmsg.ApiVersionsRequest{Version: 3, ClientSoftwareName: "a", ClientSoftwareVersion: "1"},
		&kmsg.ListOffsetsRequest{Version: 7, ReplicaID: -1, Topics: []kmsg.ListOffsetsRequestTopic{{Topic: "t", Partitions: make([]kmsg.ListOffsetsRequestTopicPartition, 1)}}},
		&kmsg.OffsetForLeaderEpochRequest{Version: 4, Topics: []kmsg.OffsetForLeaderEpochRequestTopic{{Topic: "t", Partitions: make([]kmsg.OffsetForLeaderEpochRequestTopicPartition, 1)}}},
		&kmsg.DeleteRecordsRequest{Version: 2, Topics: []kmsg.DeleteRecordsRequestTopic{{Topic: "t", Partitions: make([]kmsg.DeleteRecordsRequestTopicPartition, 1)}}},
		&kmsg.CreateTopicsRequest{Version: 7, Topics: []kmsg.CreateTopicsRequestTopic{topicRequest("u", 2, "retention.ms=1")}},
		&kmsg.CreatePartitionsRequest{Version: 3, Topics: []kmsg.CreatePartitionsRequestTopic{{Topic: "t", Count: 2}}},
		&kmsg.DeleteTopicsRequest{Version: 5, TopicNames: []string{"t"}},
		&kmsg.ElectLeadersRequest{Version: 2, Topics: []kmsg.ElectLeadersRequestTopic{{Topic: "t", Partitions: one}}},
		&kmsg.AlterPartitionAssignmentsRequest{Topics: []kmsg.AlterPartitionAssignmentsRequestTopic{{Topic: "t", Partitions: []kmsg.AlterPartitionAssignmentsRequestTopicPartition{{Replicas: one}}}}},
		&kmsg.DescribeConfigsRequest{Version: 4, Resources: []kmsg.DescribeConfigsRequestResource{{ResourceType: kmsg.ConfigResourceTypeTopic, ResourceName: "t"}}},
		&kmsg.IncrementalAlterConfigsRequest{Version: 1, Resources: []kmsg.IncrementalAlterConfigsRequestResource{{
			ResourceType: kmsg.ConfigResourceTypeTopic, ResourceName: "t",
			Configs: []kmsg.IncrementalAlterConfigsRequestResourceConfig{{Name: "cleanup.policy", Value: new("compact")}},
		}}},
		&kmsg.FindCoordinatorRequest{Version: 6, CoordinatorKeys: []string{"g"}},
		&kmsg.InitProducerIDRequest{Version: 5, ProducerID: -1, ProducerEpoch: -1},
		&kmsg.JoinGroupRequest{Version: 3, Group: "g", SessionTimeoutMillis: 9000, ProtocolType: "consumer", Protocols: []kmsg.JoinGroupRequestProtocol{{Name: "range"}}},
		&kmsg.ConsumerGroupHeartbeatRequest{Version: 1, Group: "g", MemberID: "m", SubscribedTopicRegex: new("t.*"), Topics: []kmsg.ConsumerGroupHeartbeatRequestTopic{}},
		&kmsg.OffsetCommitRequest{Version: 9, Group: "g", Generation: -1, Topics: []kmsg.OffsetCommitRequestTopic{{Topic: "t", Partitions: make([]kmsg.OffsetCommitRequestTopicPartition, 1)}}},
		&kmsg.OffsetFetchRequest{Version: 9, Groups: []kmsg.OffsetFetchRequestGroup{{Group: "g"}}},
		&kmsg.InitProducerIDRequest{Version: 5, TransactionalID: new("x"), TransactionTimeoutMillis: 9000, ProducerID: -1, ProducerEpoch: -1},
		&kmsg.AddPartitionsToTxnRequest{Version: 3, TransactionalID: "x", Topics: []kmsg.AddPartitionsToTxnRequestTopic{{Topic: "t", Partitions: one}}},
		&kmsg.AddOffsetsToTxnRequest{Version: 3, TransactionalID: "x", Group: "g"},
		&kmsg.EndTxnRequest{Version: 5, TransactionalID: "x", Commit: true},
		&kmsg.TxnOffsetCommitRequest{Version: 5, TransactionalID: "x", Group: "g", Generation: -1, Topics: []kmsg.TxnOffsetCommitRequestTopic{{
			Topic: "t", Partitions: make([]kmsg.TxnOffsetCommitRequestTopicPartition, 1),
		}}},
		&kmsg.WriteTxnMarkersRequest{Version: 1, Markers: []kmsg.WriteTxnMarkersRequestMarker{{Topics: []kmsg.WriteTxnMarkersRequestMarkerTopic{{Topic: "t", Partitions: one}}}}},
		&kmsg.DescribeProducersRequest{Topics: []kmsg.DescribeProducersRequestTopic{{Topic: "t", Partitions: one}}},
		&kmsg.ListTransactionsRequest{Version: 1},
		&kmsg.SASLHandshakeRequest{Version: 1, Mechanism: "PLAIN"},
		&kmsg.AlterUserSCRAMCredentialsRequest{Upsertions: []kmsg.AlterUserSCRAMCredentialsRequestUpsertion{{
			Name: "u", Mechanism: 1, Iterations: 4096, Salt: []byte("salt"), SaltedPassword: make([]byte, 32),
		}}},
	}
	for _, codec := range []compress.Codec{compress.None, compress.Snappy} {
		requests = append(requests, produceRequest("t", 0, encode(anonymous(codec), record{"k", "v", bubbleStart}, record{"", "w", bubbleStart})))
	}
	return requests
}

// makesManyPartitions picks out the requests that are valid, but take seconds.
func makesManyPartitions(req kmsg.Request) bool {
	var most int32
	switch req := req.(type) {
	case *kmsg.CreateTopicsRequest:
		for _, topic := range req.Topics {
			most = max(most, topic.NumPartitions)
		}
	case *kmsg.CreatePartitionsRequest:
		for _, topic := range req.Topics {
			most = max(most, topic.Count)
		}
	}
	return 20 < most && most <= 100_000
}

// correctCRCs lets mutations reach the records. It changes the frame that req points into.
func correctCRCs(req kmsg.Request) {
	if produce, ok := req.(*kmsg.ProduceRequest); ok {
		for _, topic := range produce.Topics {
			for _, partition := range topic.Partitions {
				if batch, _, _ := wire.NextBatch(partition.Records); batch != nil {
					batch.Seal(batch.Header())
				}
			}
		}
	}
}

// FuzzSettingValues gives any text to a setting, which must take it or refuse it in a few lines.
func FuzzSettingValues(f *testing.F) {
	for _, seed := range []string{
		"listeners=PLAINTEXT://127.0.0.1:9092", "advertised.listeners=PLAINTEXT://[::1]:0", "log.dirs=/a, /b", "num.partitions=3", "node.id=7",
		"log.retention.hours=-1", "log.cleanup.policy=compact,delete", "log.cleaner.min.cleanable.ratio=0.5", "compression.type=lz4",
		"auto.create.topics.enable=FALSE", "connections.max.idle.ms=9223372036854775807", "zookeeper.connect=a:2181,b/kafka",
		"group.consumer.assignors=uniform,range", "group.min.session.timeout.ms=1", "replica.lag.time.max.ms=100", "retention.ms=1",
	} {
		name, value, _ := strings.Cut(seed, "=")
		f.Add(name, value)
	}
	f.Fuzz(func(t *testing.T, name, value string) {
		_, err := broker.New(broker.Config{DataDir: "/data", Settings: map[string]string{name: value}})
		if err != nil && len(err.Error()) > 4000 {
			t.Fatalf("an error of %d bytes: %.200s", len(err.Error()), err)
		}
	})
}
