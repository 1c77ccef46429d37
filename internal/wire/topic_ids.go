package wire

import (
	"iter"

	"github.com/twmb/franz-go/pkg/kmsg"
)

// TopicField points to the two fields by which a message can name a topic. Each version carries only one.
type TopicField struct {
	Name *string
	ID   *[16]byte
}

// Topics yields the topics in a request or a response of Produce, OffsetCommit,
// OffsetFetch or TxnOffsetCommit, whose newest versions have ids in place of names.
func Topics(message any) iter.Seq[TopicField] {
	return func(yield func(TopicField) bool) {
		switch m := message.(type) {
		case *kmsg.ProduceRequest:
			yieldTopics(yield, m.Topics, func(t *kmsg.ProduceRequestTopic) TopicField { return TopicField{&t.Topic, &t.TopicID} })
		case *kmsg.ProduceResponse:
			yieldTopics(yield, m.Topics, func(t *kmsg.ProduceResponseTopic) TopicField { return TopicField{&t.Topic, &t.TopicID} })
		case *kmsg.OffsetCommitRequest:
			yieldTopics(yield, m.Topics, func(t *kmsg.OffsetCommitRequestTopic) TopicField { return TopicField{&t.Topic, &t.TopicID} })
		case *kmsg.OffsetCommitResponse:
			yieldTopics(yield, m.Topics, func(t *kmsg.OffsetCommitResponseTopic) TopicField { return TopicField{&t.Topic, &t.TopicID} })
		case *kmsg.TxnOffsetCommitRequest:
			yieldTopics(yield, m.Topics, func(t *kmsg.TxnOffsetCommitRequestTopic) TopicField { return TopicField{&t.Topic, &t.TopicID} })
		case *kmsg.TxnOffsetCommitResponse:
			yieldTopics(yield, m.Topics, func(t *kmsg.TxnOffsetCommitResponseTopic) TopicField { return TopicField{&t.Topic, &t.TopicID} })
		case *kmsg.OffsetFetchRequest:
			for _, g := range m.Groups {
				if !yieldTopics(yield, g.Topics, func(t *kmsg.OffsetFetchRequestGroupTopic) TopicField { return TopicField{&t.Topic, &t.TopicID} }) {
					return
				}
			}
		case *kmsg.OffsetFetchResponse:
			for _, g := range m.Groups {
				if !yieldTopics(yield, g.Topics, func(t *kmsg.OffsetFetchResponseGroupTopic) TopicField { return TopicField{&t.Topic, &t.TopicID} }) {
					return
				}
			}
		}
	}
}

func yieldTopics[T any](yield func(TopicField) bool, topics []T, field func(*T) TopicField) (more bool) {
	for i := range topics {
		if !yield(field(&topics[i])) {
			return false
		}
	}
	return true
}

// CompleteTopics gives each of the response's [Topics] the name or the id that it lacks, where the request has both.
func CompleteTopics(req kmsg.Request, resp kmsg.Response) {
	switch kmsg.Key(req.Key()) {
	case kmsg.Produce, kmsg.OffsetCommit, kmsg.OffsetFetch, kmsg.TxnOffsetCommit:
	default:
		return
	}
	var noID [16]byte
	names, ids := map[[16]byte]string{}, map[string][16]byte{}
	for topic := range Topics(req) {
		if *topic.Name != "" && *topic.ID != noID {
			names[*topic.ID], ids[*topic.Name] = *topic.Name, *topic.ID
		}
	}
	for topic := range Topics(resp) {
		if *topic.Name == "" {
			*topic.Name = names[*topic.ID]
		} else if *topic.ID == noID {
			*topic.ID = ids[*topic.Name]
		}
	}
}

func lacksID(req kmsg.Request) bool {
	for topic := range Topics(req) {
		if *topic.ID == [16]byte{} {
			return true
		}
	}
	return false
}
