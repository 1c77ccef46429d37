package txn

import (
	"context"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ottla/ottla/metadata"
	"github.com/ottla/ottla/protocol"
)

// firstAddBetweenNodes is the first version of AddPartitionsToTxn that leaders send, for their producers.
const firstAddBetweenNodes = 4

// Verification asks that partitions be part of a producer's transaction.
type Verification struct {
	ID            string
	ProducerID    int64
	ProducerEpoch int16
	Partitions    []metadata.TopicPartition
	// VerifyOnly asks whether they are, and adds nothing.
	VerifyOnly bool
}

// Verify returns a code for each partition. It adds all or none.
func (c *Coordinator) Verify(ctx context.Context, e Verification) []protocol.Error {
	codes, valid := make([]protocol.Error, len(e.Partitions)), true
	for i, tp := range e.Partitions {
		switch {
		case tp.Topic == StateTopic:
			codes[i], valid = protocol.ErrInvalidTopic, false
		case tp.Partition < 0 || tp.Partition >= c.cluster.Partitions(tp.Topic):
			codes[i], valid = protocol.ErrUnknownTopicOrPartition, false
		}
	}
	rest := protocol.ErrOperationNotAttempted
	if valid {
		req := &addPartitionsRequest{verifyOnly: e.VerifyOnly}
		resp := c.route(ctx, req, args{id: e.ID, producer: producer{e.ProducerID, e.ProducerEpoch}, partitions: e.Partitions}).(*addPartitionsResponse)
		if resp.codes != nil {
			return resp.codes
		}
		rest = protocol.Error(resp.ErrorCode)
	}
	for i, code := range codes {
		if code == noError {
			codes[i] = rest
		}
	}
	return codes
}

// addPartitionsRequest is an Verification in the shape of a call.
type addPartitionsRequest struct {
	kmsg.AddPartitionsToTxnRequest
	verifyOnly bool
}

// addPartitionsResponse has an ErrorCode for all partitions, or else codes.
type addPartitionsResponse struct {
	kmsg.AddPartitionsToTxnResponse
	codes []protocol.Error
}

func (*addPartitionsRequest) ResponseKind() kmsg.Response { return &addPartitionsResponse{} }

// AddPartitions serves both shapes of AddPartitionsToTxn.
func (c *Coordinator) AddPartitions(ctx context.Context, req *kmsg.AddPartitionsToTxnRequest) kmsg.Response {
	resp := req.ResponseKind().(*kmsg.AddPartitionsToTxnResponse)
	if req.Version >= firstAddBetweenNodes {
		for _, asked := range req.Transactions {
			resp.Transactions = append(resp.Transactions, c.addToOne(ctx, req, asked))
		}
		return resp
	}
	asked := kmsg.AddPartitionsToTxnRequestTransaction{TransactionalID: req.TransactionalID, ProducerID: req.ProducerID, ProducerEpoch: req.ProducerEpoch}
	for _, t := range req.Topics {
		asked.Topics = append(asked.Topics, kmsg.AddPartitionsToTxnRequestTransactionTopic(t))
	}
	for _, t := range c.addToOne(ctx, req, asked).Topics {
		topic := kmsg.AddPartitionsToTxnResponseTopic{Topic: t.Topic}
		for _, p := range t.Partitions {
			topic.Partitions = append(topic.Partitions, kmsg.AddPartitionsToTxnResponseTopicPartition(p))
		}
		resp.Topics = append(resp.Topics, topic)
	}
	return resp
}

func (c *Coordinator) addToOne(ctx context.Context, req kmsg.Request, asked kmsg.AddPartitionsToTxnRequestTransaction) kmsg.AddPartitionsToTxnResponseTransaction {
	e := Verification{ID: asked.TransactionalID, ProducerID: asked.ProducerID, ProducerEpoch: asked.ProducerEpoch, VerifyOnly: asked.VerifyOnly}
	for _, t := range asked.Topics {
		for _, index := range t.Partitions {
			e.Partitions = append(e.Partitions, metadata.TopicPartition{Topic: t.Topic, Partition: index})
		}
	}
	codes, answer := c.Verify(ctx, e), kmsg.AddPartitionsToTxnResponseTransaction{TransactionalID: e.ID}
	for _, t := range asked.Topics {
		topic := kmsg.AddPartitionsToTxnResponseTransactionTopic{Topic: t.Topic}
		for _, index := range t.Partitions {
			topic.Partitions = append(topic.Partitions, kmsg.AddPartitionsToTxnResponseTransactionTopicPartition{Partition: index, ErrorCode: wireCode(req, codes[0])})
			codes = codes[1:]
		}
		answer.Topics = append(answer.Topics, topic)
	}
	return answer
}

// Request returns the verification as one node sends it to another. The reply has its partitions in the same order.
func (e Verification) Request() *kmsg.AddPartitionsToTxnRequest {
	asked := kmsg.AddPartitionsToTxnRequestTransaction{TransactionalID: e.ID, ProducerID: e.ProducerID, ProducerEpoch: e.ProducerEpoch, VerifyOnly: e.VerifyOnly}
	asked.Topics = byTopic[kmsg.AddPartitionsToTxnRequestTransactionTopic](e.Partitions)
	return &kmsg.AddPartitionsToTxnRequest{Version: 5, Transactions: []kmsg.AddPartitionsToTxnRequestTransaction{asked}}
}

// Codes returns what Verify did, given the reply to Request.
func (e Verification) Codes(resp *kmsg.AddPartitionsToTxnResponse) (codes []protocol.Error, err error) {
	for _, answer := range resp.Transactions {
		for _, t := range answer.Topics {
			for _, p := range t.Partitions {
				codes = append(codes, protocol.Error(p.ErrorCode))
			}
		}
	}
	err = protocol.ErrorFor(resp.ErrorCode)
	if err == nil && len(codes) != len(e.Partitions) {
		err = protocol.ErrMalformed
	}
	return codes, err
}
