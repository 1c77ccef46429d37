package coordinator_test

import (
	"log/slog"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ottla/ottla/broker/internal/coordinator"
)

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
	s.Coordinator = coordinator.New(s.settings, &s.topics, func() bool { return false }, slog.New(slog.DiscardHandler))
	s.Lead(0, 0, &s.log)
	synctest.Wait()
}

func (s *memoryStage) Prefix() string { return "" }

func (s *memoryStage) Resize(name string, _, to int32) [16]byte {
	defer synctest.Wait()
	defer s.TopicsChanged()
	return s.topics.Resize(name, to).ID
}

// Send encodes and decodes both ways, so that only the fields of the version get through.
func (s *memoryStage) Send(client string, req kmsg.Request) func() kmsg.Response {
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

func (s *memoryStage) Control(words []string) (answer string, ok bool) {
	switch words[0] {
	case "set":
		known, err := s.settings.Table().Has(words[1]), s.settings.Table().Apply(map[string]string{words[1]: words[2]})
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
