package admin

import (
	"cmp"
	"context"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ottla/ottla/metadata"
)

// commits are all of one group's offsets, or the code of the first refusal among them.
type commits struct {
	offsets map[metadata.TopicPartition]int64
	code    int16
}

func (c *commits) add(topic string, p kmsg.OffsetFetchResponseTopicPartition) {
	c.code = cmp.Or(c.code, p.ErrorCode)
	if p.Offset >= 0 {
		c.offsets[partitionOf(topic, p.Partition)] = p.Offset
	}
}

// groupsAtOnce keeps an answer small even if each group reads thousands of partitions.
const groupsAtOnce = 100

// fetchCommitted asks about many groups in a request. Before v8 a request has room for
// one, so each is filled in in both shapes, and the answer shows which was sent.
func fetchCommitted(ctx context.Context, x *exchange[string, Group], groups []string) (map[string]commits, error) {
	found := map[string]commits{}
	for len(groups) > 0 {
		req := &kmsg.OffsetFetchRequest{Group: groups[0]}
		for _, group := range groups[:min(len(groups), groupsAtOnce)] {
			entry := kmsg.NewOffsetFetchRequestGroup()
			entry.Group = group
			req.Groups = append(req.Groups, entry)
		}
		resp, err := send[*kmsg.OffsetFetchResponse](ctx, x, req)
		if err != nil {
			return nil, err
		}
		if resp.Version < 8 {
			c := commits{map[metadata.TopicPartition]int64{}, resp.ErrorCode}
			for _, topic := range resp.Topics {
				for _, p := range topic.Partitions {
					c.add(topic.Topic, p)
				}
			}
			found[req.Group], groups = c, groups[1:]
			continue
		}
		for _, g := range resp.Groups {
			c := commits{map[metadata.TopicPartition]int64{}, g.ErrorCode}
			for _, topic := range g.Topics {
				for _, p := range topic.Partitions {
					c.add(topic.Topic, kmsg.OffsetFetchResponseTopicPartition(p))
				}
			}
			found[g.Group] = c
		}
		groups = groups[len(req.Groups):]
	}
	return found, nil
}
