package broker

import (
	"fmt"
	"strings"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ottla/ottla/broker/internal/acl"
	"github.com/ottla/ottla/protocol"
)

func topicGuards() guards {
	g := guards{}
	addGuard(g, guardMetadata)
	addGuard(g, guardCreateTopics)
	addGuard(g, guardDeleteTopics)
	addGuard(g, guardCreatePartitions)
	return g
}

// lacking is the message for a refusal, where the response has room for one.
func (r rights) lacking(op kmsg.ACLOperation, where string) *string {
	return errorMessage(fmt.Errorf("%.300s lacks the %s permission on %s", r.who.Principal, strings.ToLower(op.String()), where))
}

func (r rights) mayCreate(topic string) bool {
	return r.quietly().cluster(opCreate) || r.topic(opCreate, topic)
}

func guardMetadata(c call, req *kmsg.MetadataRequest) kmsg.Response {
	creates := c.node.settings.autoCreate && (req.AllowAutoTopicCreation || req.Version < firstMetadataWithCreateFlag)
	var mayCreateOne bool
	allowed, rest := screen(req.Topics, func(t kmsg.MetadataRequestTopic) int16 {
		ref := metadataRef(t, req.Version)
		if code := c.topicCode(opDescribe, ref); code != 0 || ref.byID || !creates || c.node.view.Topic(ref.name) != nil {
			return code
		}
		if !c.mayCreate(ref.name) {
			return topicDenied
		}
		mayCreateOne = true
		return 0
	})
	own := *req
	own.Topics = allowed
	// In older versions an empty list means all, and a topic that was deleted a moment ago would be made again.
	own.Version, own.AllowAutoTopicCreation = max(firstMetadataWithCreateFlag, req.Version), mayCreateOne
	if req.Version == 0 && len(req.Topics) == 0 {
		own.Topics = nil
	}
	return amend(c, &own, func(resp *kmsg.MetadataResponse) {
		resp.Version = req.Version
		resp.Topics = keep(resp.Topics, func(t *kmsg.MetadataResponseTopic) bool {
			if t.Topic == nil {
				return true
			}
			c.narrow(&t.AuthorizedOperations, kmsg.ACLResourceTypeTopic, *t.Topic)
			return own.Topics != nil || c.quietly().topic(opDescribe, *t.Topic)
		})
		c.narrowCluster(&resp.AuthorizedOperations)
		seen := map[topicRef]bool{}
		for _, r := range rest {
			if ref := metadataRef(r.item, req.Version); !seen[ref] {
				seen[ref] = true
				t := kmsg.NewMetadataResponseTopic()
				t.Topic, t.TopicID, t.ErrorCode = r.item.Topic, ref.id, r.code
				resp.Topics = append(resp.Topics, t)
			}
		}
	})
}

// narrowCluster shows nothing to a caller who may not describe the cluster.
func (r rights) narrowCluster(operations *int32) {
	if *operations > 0 && !r.quietly().cluster(opDescribe) {
		*operations = 0
	}
	r.narrow(operations, kmsg.ACLResourceTypeCluster, acl.ClusterName)
}

func guardCreateTopics(c call, req *kmsg.CreateTopicsRequest) kmsg.Response {
	allowed, rest := screen(req.Topics, func(t kmsg.CreateTopicsRequestTopic) int16 { return unless(c.mayCreate(t.Topic), topicDenied) })
	own := *req
	own.Topics = allowed
	return amend(c, &own, func(resp *kmsg.CreateTopicsResponse) {
		for i := range resp.Topics {
			if t := &resp.Topics[i]; t.ErrorCode == 0 && !c.quietly().topic(opDescribeConfigs, t.Topic) {
				t.ConfigErrorCode, t.Configs, t.NumPartitions, t.ReplicationFactor = topicDenied, nil, -1, -1
			}
		}
		for _, r := range rest {
			t := kmsg.NewCreateTopicsResponseTopic()
			t.Topic, t.ErrorCode, t.ErrorMessage = r.item.Topic, r.code, c.lacking(opCreate, "this topic or the cluster")
			resp.Topics = append(resp.Topics, t)
		}
	})
}

func guardDeleteTopics(c call, req *kmsg.DeleteTopicsRequest) kmsg.Response {
	if c.quietly().cluster(opDelete) {
		return c.serve(req)
	}
	asked := append(each(req.TopicNames, func(name string) kmsg.DeleteTopicsRequestTopic { return kmsg.DeleteTopicsRequestTopic{Topic: &name} }), req.Topics...)
	allowed, rest := screen(asked, func(t kmsg.DeleteTopicsRequestTopic) int16 {
		switch byID := t.TopicID != [16]byte{}; {
		case byID == (t.Topic != nil):
			return int16(protocol.ErrInvalidRequest)
		case byID:
			return c.topicCode(opDelete, topicRef{id: t.TopicID, byID: true})
		case c.node.view.Topic(*t.Topic) == nil && c.quietly().topic(opDescribe, *t.Topic):
			return int16(protocol.ErrUnknownTopicOrPartition)
		}
		return unless(c.topic(opDelete, *t.Topic), topicDenied)
	})
	own := *req
	own.TopicNames, own.Topics = nil, allowed
	return amend(c, &own, func(resp *kmsg.DeleteTopicsResponse) {
		for _, r := range rest {
			t := kmsg.DeleteTopicsResponseTopic{Topic: r.item.Topic, TopicID: r.item.TopicID, ErrorCode: r.code}
			if r.code == topicDenied {
				t.ErrorMessage = c.lacking(opDelete, "this topic")
			}
			resp.Topics = append(resp.Topics, t)
		}
	})
}

func guardCreatePartitions(c call, req *kmsg.CreatePartitionsRequest) kmsg.Response {
	allowed, rest := screen(req.Topics, named(c, opAlter, func(t kmsg.CreatePartitionsRequestTopic) string { return t.Topic }))
	own := *req
	own.Topics = allowed
	return amend(c, &own, func(resp *kmsg.CreatePartitionsResponse) {
		for _, r := range rest {
			resp.Topics = append(resp.Topics, kmsg.CreatePartitionsResponseTopic{Topic: r.item.Topic, ErrorCode: r.code, ErrorMessage: c.lacking(opAlter, "this topic")})
		}
	})
}
