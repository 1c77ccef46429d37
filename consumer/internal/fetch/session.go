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
	known map[metadata.TopicPartition]*told // but for the partitions that rest
	names map[metadata.TopicID]string       // of all its topics
	// A broker sends a partition to the back of the session once it has given it
	// records. If we threw those away, only a full fetch gives it its turn back.
	disordered bool
}

// told is what a broker was last told of a partition.
type told struct {
	want
	epoch int32 // of the last request that wanted it
}

// startsAnew reports whether the next request will be a full one.
func (s *session) startsAnew() bool { return s.disordered || s.epoch == 0 }

// fill writes the session fields and the partitions, in order, into a request.
// The caller must follow it with accept or reset.
func (s *session) fill(req *kmsg.FetchRequest, wants []want) {
	if s.disordered {
		s.reset()
	}
	if s.known == nil {
		s.known = make(map[metadata.TopicPartition]*told, len(wants))
		s.names = map[metadata.TopicID]string{}
	}
	req.SessionID = s.id
	req.SessionEpoch = s.epoch
	req.Topics = nil
	for _, w := range wants {
		old := s.known[w.TopicPartition]
		switch {
		case old == nil:
			old = &told{}
			s.known[w.TopicPartition] = old
			s.names[w.topicID] = w.Topic
		case old.topicID != w.topicID: // the topic was made anew
			s.reset()
			s.fill(req, wants)
			return
		}
		if old.want != w {
			addPartition(req, w)
		}
		*old = told{w, s.epoch}
	}
	if len(s.known) > len(wants) {
		s.forgetUnwanted(req)
	}
}

func (s *session) forgetUnwanted(req *kmsg.FetchRequest) {
	places := map[string]int{}
	for tp, old := range s.known {
		if old.epoch == s.epoch {
			continue
		}
		delete(s.known, tp)
		i, ok := places[tp.Topic]
		if !ok {
			i = len(req.ForgottenTopics)
			places[tp.Topic] = i
			topic := kmsg.NewFetchRequestForgottenTopic()
			topic.Topic, topic.TopicID = tp.Topic, old.topicID
			req.ForgottenTopics = append(req.ForgottenTopics, topic)
		}
		req.ForgottenTopics[i].Partitions = append(req.ForgottenTopics[i].Partitions, tp.Partition)
	}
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
