package fetch

import (
	"fmt"
	"math"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ottla/ottla/metadata"
)

func at(topic string, partition int32, offset int64) want {
	return want{TopicPartition: metadata.TopicPartition{Topic: topic, Partition: partition}, offset: offset}
}

// transcribe writes a request as "id/epoch", then its partitions, then those that it forgets.
func transcribe(s *session, wants ...want) string {
	req := kmsg.NewPtrFetchRequest()
	s.fill(req, wants)
	line := fmt.Sprintf("%d/%d", req.SessionID, req.SessionEpoch)
	for _, topic := range req.Topics {
		for _, p := range topic.Partitions {
			line += fmt.Sprintf(" %s%d@%d", topic.Topic, p.Partition, p.FetchOffset)
		}
	}
	for _, topic := range req.ForgottenTopics {
		line += fmt.Sprintf(" -%s%v", topic.Topic, topic.Partitions)
	}
	return line
}

func TestASessionSendsOnlyWhatHasChanged(t *testing.T) {
	var s session
	expect := func(line string, wants ...want) {
		t.Helper()
		if got := transcribe(&s, wants...); got != line {
			t.Fatalf("sent %q, want %q", got, line)
		}
	}
	expect("0/0 a0@0 b0@0 a1@0", at("a", 0, 0), at("b", 0, 0), at("a", 1, 0))
	s.accept(0) // the broker declines
	expect("0/0 a0@0 b0@0", at("a", 0, 0), at("b", 0, 0))
	s.accept(7)
	expect("7/1", at("a", 0, 0), at("b", 0, 0))
	s.accept(7)
	expect("7/2 a0@5 a1@0 -b[0]", at("a", 0, 5), at("a", 1, 0))
	s.accept(7)
	expect("7/3 b0@0 -a[1]", at("a", 0, 5), at("b", 0, 0))
	s.reset() // the reply is lost
	expect("7/0 a0@5", at("a", 0, 5))
	s.accept(8)

	s.epoch = math.MaxInt32
	s.accept(8)
	expect("8/1", at("a", 0, 5))
	s.accept(8)

	recreated := at("a", 0, 5)
	recreated.topicID = metadata.TopicID{1}
	expect("8/0 a0@5", recreated)
}

func TestRecordsThatAreThrownAwayMakeTheNextFetchAFullOne(t *testing.T) {
	for name, throwAway := range map[string]func(*Fetcher, *Partition){
		"pause":  func(f *Fetcher, p *Partition) { f.SetPaused([]*Partition{p}, true) },
		"seek":   func(f *Fetcher, p *Partition) { f.Seek(p, Target{}) },
		"remove": (*Fetcher).Remove,
		"evict": func(f *Fetcher, _ *Partition) {
			(&planner{Fetcher: f, now: time.Now()}).evict(func() bool { return true })
		},
	} {
		for buffered, next := range []string{"7/1", "7/0 a0@0"} {
			n := &node{}
			transcribe(&n.session, at("a", 0, 0))
			n.session.accept(7)
			p := &Partition{leader: 1, replica: noNode, heldSince: time.Now().Add(-evictAfter)}
			for range buffered {
				p.segments = append(p.segments, segment{reply: &reply{segments: 1}})
			}
			throwAway(&Fetcher{nodes: map[int32]*node{1: n}, partitions: []*Partition{p}, awake: []*Partition{p}}, p)
			if got := transcribe(&n.session, at("a", 0, 0)); got != next {
				t.Errorf("%s with %d segments: sent %q, want %q", name, buffered, got, next)
			}
		}
	}
}
