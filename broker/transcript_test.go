package broker_test

import (
	"flag"
	"net"
	"strconv"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ottla/ottla/broker/internal/transcript"
	"github.com/ottla/ottla/internal/testkit/testcluster"
	"github.com/ottla/ottla/internal/wire"
)

var update = flag.Bool("update", false, "rewrite the answers in transcripts")

func TestBehaviourTranscriptsRecordedFromKafka(t *testing.T) {
	cluster := testcluster.Start(t)
	transcript.ForEach(t, "internal/coordinator/testdata/kafka", func(t *testing.T, path string) {
		transcript.Run(t, path, newWireStage(t, cluster), *update)
	})
}

// wireStage is a broker, ours or Kafka, with a connection for each request.
type wireStage struct {
	t           *testing.T
	cluster     *testcluster.Cluster
	name        string
	coordinator string
}

func newWireStage(t *testing.T, cluster *testcluster.Cluster) *wireStage {
	s := &wireStage{t: t, cluster: cluster, name: cluster.Group(t) + "-"}
	find := &kmsg.FindCoordinatorRequest{Version: 3, CoordinatorKey: s.name + "g"}
	// Kafka makes and loads the offsets topic in the background.
	for deadline := time.Now().Add(transcript.Patience); time.Now().Before(deadline); time.Sleep(10 * time.Millisecond) {
		if found := cluster.Do(t, find).(*kmsg.FindCoordinatorResponse); found.ErrorCode == 0 {
			// A transcript's two groups have to share a node.
			other := cluster.Do(t, &kmsg.FindCoordinatorRequest{Version: 3, CoordinatorKey: s.name + "other"})
			if other.(*kmsg.FindCoordinatorResponse).NodeID != found.NodeID {
				s.name = cluster.Group(t) + "-"
				find.CoordinatorKey = s.name + "g"
				continue
			}
			s.coordinator = net.JoinHostPort(found.Host, strconv.Itoa(int(found.Port)))
			probe := s.Send("probe", &kmsg.OffsetFetchRequest{Version: 7, Group: find.CoordinatorKey})()
			list := s.Send("probe", &kmsg.ListGroupsRequest{})()
			if probe.(*kmsg.OffsetFetchResponse).ErrorCode == 0 && list.(*kmsg.ListGroupsResponse).ErrorCode == 0 {
				return s
			}
		}
	}
	t.Fatal("the cluster has no coordinator")
	return nil
}

func (s *wireStage) Prefix() string { return s.name }

func (s *wireStage) Resize(name string, from, to int32) [16]byte {
	switch {
	case to == 0:
		s.cluster.Do(s.t, &kmsg.DeleteTopicsRequest{TimeoutMillis: 30_000, TopicNames: []string{name}, Topics: []kmsg.DeleteTopicsRequestTopic{{Topic: &name}}})
		return [16]byte{}
	case from == 0:
		s.cluster.CreateTopic(s.t, name, int(to))
	default:
		s.cluster.Do(s.t, &kmsg.CreatePartitionsRequest{TimeoutMillis: 30_000, Topics: []kmsg.CreatePartitionsRequestTopic{{Topic: name, Count: to}}})
		s.cluster.AwaitTopic(s.t, name, int(to))
	}
	return s.cluster.Do(s.t, &kmsg.MetadataRequest{Topics: []kmsg.MetadataRequestTopic{{Topic: &name}}}).(*kmsg.MetadataResponse).Topics[0].TopicID
}

func (s *wireStage) Send(client string, req kmsg.Request) func() kmsg.Response {
	conn, err := net.DialTimeout("tcp", s.coordinator, transcript.Patience)
	check(s.t, err)
	s.t.Cleanup(func() { conn.Close() })
	frame, err := wire.AppendRequest(nil, req, 1, client)
	check(s.t, err)
	_, err = conn.Write(frame)
	check(s.t, err)
	return func() kmsg.Response {
		defer conn.Close()
		check(s.t, conn.SetDeadline(time.Now().Add(transcript.Patience)))
		frame, err := wire.ReadFrame(conn, nil, 1<<24)
		check(s.t, err)
		resp := req.ResponseKind()
		check(s.t, wire.ParseResponse(frame, resp, 1))
		return resp
	}
}
