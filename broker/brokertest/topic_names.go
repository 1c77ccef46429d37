package brokertest

import (
	"context"
	"sync"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ottla/ottla/broker/internal/seam"
	"github.com/ottla/ottla/internal/wire"
)

// topicNames lets a hook know topics by name in the requests that carry only their ids.
type topicNames struct {
	byID sync.Map // An id never changes its name, and stays here after its topic has been deleted.
}

// fillIn names the topics of a request that has reached a node.
func (n *topicNames) fillIn(ctx context.Context, nodes seam.Nodes, exchange seam.Exchange) {
	for topic := range wire.Topics(exchange.Request) {
		if *topic.Name != "" {
			continue
		}
		if name, known := n.byID.Load(*topic.ID); known {
			*topic.Name = name.(string)
			continue
		}
		req := &kmsg.MetadataRequest{Version: 12, Topics: []kmsg.MetadataRequestTopic{{TopicID: *topic.ID}}}
		resp, ok := nodes.Ask(ctx, int(exchange.Node), req).(*kmsg.MetadataResponse)
		if ok && len(resp.Topics) == 1 && resp.Topics[0].ErrorCode == 0 {
			*topic.Name = wire.Text(resp.Topics[0].Topic)
			n.byID.Store(*topic.ID, *topic.Name)
		}
	}
}
