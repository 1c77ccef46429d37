package fetch

import (
	"math"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ottla/ottla/metadata"
)

// lastVersionWithNames is the newest Fetch that names topics. Later ones use ids.
const lastVersionWithNames = 12

// want is what a fetch asks of one partition.
type want struct {
	metadata.TopicPartition
	topicID     metadata.TopicID
	offset      int64
	leaderEpoch int32
	maxBytes    int32
}

// session mirrors what one broker remembers of our fetches (KIP-227), so that a
// request lists only what has changed. The zero value has no session.
type session struct {
	id    int32
	epoch int32
	known map[metadata.TopicPartition]want
	// A broker sends a partition to the back of the session once it has given it
	// records. If we threw those away, only a full fetch gives it its turn back.
	disordered bool
}

// fill writes the session fields and the partitions, in order, into a request.
// The caller must follow it with accept or reset.
func (s *session) fill(req *kmsg.FetchRequest, wants []want) {
	if s.disordered {
		s.reset()
	}
	next := make(map[metadata.TopicPartition]want, len(wants))
	for _, w := range wants {
		if old, ok := s.known[w.TopicPartition]; ok && old.topicID != w.topicID {
			s.reset() // the topic was made anew
		}
		next[w.TopicPartition] = w
	}
	req.SessionID, req.SessionEpoch = s.id, s.epoch
	for _, w := range wants {
		if old, ok := s.known[w.TopicPartition]; !ok || old != w {
			addPartition(req, w)
		}
	}
	forgotten := map[string]int{}
	for tp, old := range s.known {
		if _, ok := next[tp]; ok {
			continue
		}
		i, ok := forgotten[tp.Topic]
		if !ok {
			i = len(req.ForgottenTopics)
			forgotten[tp.Topic] = i
			topic := kmsg.NewFetchRequestForgottenTopic()
			topic.Topic, topic.TopicID = tp.Topic, old.topicID
			req.ForgottenTopics = append(req.ForgottenTopics, topic)
		}
		req.ForgottenTopics[i].Partitions = append(req.ForgottenTopics[i].Partitions, tp.Partition)
	}
	s.known = next
}

// addPartition keeps the order of the calls, because the broker fills its reply
// in that order. A topic may therefore be listed more than once.
func addPartition(req *kmsg.FetchRequest, w want) {
	if n := len(req.Topics); n == 0 || req.Topics[n-1].Topic != w.Topic {
		topic := kmsg.NewFetchRequestTopic()
		topic.Topic, topic.TopicID = w.Topic, w.topicID
		req.Topics = append(req.Topics, topic)
	}
	p := kmsg.NewFetchRequestTopicPartition()
	p.Partition, p.FetchOffset = w.Partition, w.offset
	p.CurrentLeaderEpoch, p.PartitionMaxBytes = w.leaderEpoch, w.maxBytes
	topic := &req.Topics[len(req.Topics)-1]
	topic.Partitions = append(topic.Partitions, p)
}

// accept takes the session id from a good reply. A broker may always decline with 0.
func (s *session) accept(id int32) {
	switch {
	case id == 0:
		*s = session{}
	case s.epoch == 0 || s.epoch == math.MaxInt32:
		s.id, s.epoch = id, 1
	default:
		s.epoch++
	}
}

// reset makes the next request a full one. It keeps the id, which tells the
// broker to drop the old session.
func (s *session) reset() { *s = session{id: s.id} }
