package coordinator_test

import (
	"log/slog"
	"net"
	"strconv"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ottla/ottla/broker/internal/coordinator"
	"github.com/ottla/ottla/internal/testcluster"
	"github.com/ottla/ottla/internal/wire"
)

// patience only matters when something is broken.
const patience = 30 * time.Second

// stage is where a transcript runs.
type stage interface {
	// prefix goes before the names of groups and topics, because other tests may share the cluster.
	prefix() string
	// resize creates, grows or deletes a topic, and returns its id.
	resize(name string, from, to int32) [16]byte
	// send returns a function that gets the reply, or nil if that is known to be still parked.
	send(client string, req kmsg.Request) func() kmsg.Response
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
	for deadline := time.Now().Add(patience); time.Now().Before(deadline); time.Sleep(10 * time.Millisecond) {
		if found := cluster.Do(t, find).(*kmsg.FindCoordinatorResponse); found.ErrorCode == 0 {
			// A transcript's two groups have to share a node.
			other := cluster.Do(t, &kmsg.FindCoordinatorRequest{Version: 3, CoordinatorKey: s.name + "other"})
			if other.(*kmsg.FindCoordinatorResponse).NodeID != found.NodeID {
				s.name = cluster.Group(t) + "-"
				find.CoordinatorKey = s.name + "g"
				continue
			}
			s.coordinator = net.JoinHostPort(found.Host, strconv.Itoa(int(found.Port)))
			probe := s.send("probe", &kmsg.OffsetFetchRequest{Version: 7, Group: find.CoordinatorKey})()
			list := s.send("probe", &kmsg.ListGroupsRequest{})()
			if probe.(*kmsg.OffsetFetchResponse).ErrorCode == 0 && list.(*kmsg.ListGroupsResponse).ErrorCode == 0 {
				return s
			}
		}
	}
	t.Fatal("the cluster has no coordinator")
	return nil
}

func (s *wireStage) prefix() string { return s.name }

func (s *wireStage) resize(name string, from, to int32) [16]byte {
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

func (s *wireStage) send(client string, req kmsg.Request) func() kmsg.Response {
	conn, err := net.DialTimeout("tcp", s.coordinator, patience)
	must(s.t, err)
	s.t.Cleanup(func() { conn.Close() })
	frame, err := wire.AppendRequest(nil, req, 1, client)
	must(s.t, err)
	_, err = conn.Write(frame)
	must(s.t, err)
	return func() kmsg.Response {
		defer conn.Close()
		must(s.t, conn.SetDeadline(time.Now().Add(patience)))
		frame, err := wire.ReadFrame(conn, nil, 1<<24)
		must(s.t, err)
		resp := req.ResponseKind()
		must(s.t, wire.ParseResponse(frame, resp, 1))
		return resp
	}
}

// memoryStage is a coordinator of one partition, inside a synctest bubble.
type memoryStage struct {
	t        *testing.T
	settings coordinator.Settings
	topics   coordinator.FakeTopics
	log      coordinator.FakeLog
	shown    int // batches that "log" has listed
	*coordinator.Coordinator
}

func newMemoryStage(t *testing.T) *memoryStage {
	s := &memoryStage{t: t, settings: coordinator.DefaultSettings()}
	s.topics.Resize(coordinator.OffsetsTopic, 1)
	s.restart()
	t.Cleanup(func() { s.Close() })
	return s
}

func (s *memoryStage) restart() {
	if s.Coordinator != nil {
		s.Close()
	}
	s.Coordinator = coordinator.New(s.settings, &s.topics, slog.New(slog.DiscardHandler))
	s.Lead(0, 0, &s.log)
	synctest.Wait()
}

func (s *memoryStage) prefix() string { return "" }

func (s *memoryStage) resize(name string, _, to int32) [16]byte {
	defer synctest.Wait()
	defer s.TopicsChanged()
	return s.topics.Resize(name, to).ID
}

// send encodes and decodes both ways, so that only the fields of the version get through.
func (s *memoryStage) send(client string, req kmsg.Request) func() kmsg.Response {
	received := kmsg.RequestForKey(req.Key())
	received.SetVersion(req.GetVersion())
	must(s.t, received.ReadFrom(req.AppendTo(nil)))
	replies, c := make(chan kmsg.Response, 1), s.Coordinator
	go func() {
		replies <- c.Serve(s.t.Context(), coordinator.Client{ID: client, Host: "/127.0.0.1"}, received)
	}()
	synctest.Wait()
	return func() kmsg.Response {
		synctest.Wait()
		select {
		case sent := <-replies:
			resp := req.ResponseKind()
			must(s.t, resp.ReadFrom(sent.AppendTo(nil)))
			return resp
		default:
			return nil
		}
	}
}

// control runs a command that only this stage has, and reports whether it was one.
func (s *memoryStage) control(words []string) (answer string, ok bool) {
	switch words[0] {
	case "set":
		known, err := s.settings.Set(words[1], words[2])
		if !known || err != nil {
			s.t.Fatalf("%v: known=%v, %v", words, known, err)
		}
		s.restart()
	case "advance":
		d, err := time.ParseDuration(words[1])
		must(s.t, err)
		time.Sleep(d)
		synctest.Wait()
	case "restart":
		s.restart()
	case "compact":
		s.log.Compact(s.t)
		s.shown = len(s.log.Batches())
	case "log":
		var lines []string
		for _, batch := range s.log.Batches()[s.shown:] {
			names, err := coordinator.ListRecords(batch)
			must(s.t, err)
			lines, s.shown = append(lines, strings.Join(names, " ")), s.shown+1
		}
		return strings.Join(lines, "\n"), true
	default:
		return "", false
	}
	return "", true
}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
