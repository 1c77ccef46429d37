package txn

import (
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ottla/ottla/protocol"
)

const noError protocol.Error = 0

// refusal returns the reply that gives one code to a request.
func refusal(request kmsg.Request, err protocol.Error) kmsg.Response {
	response, code := request.ResponseKind(), wireCode(request, err)
	switch resp := response.(type) {
	case *kmsg.InitProducerIDResponse:
		resp.ErrorCode = code
		resp.ProducerID = -1
		resp.ProducerEpoch = -1
	case *kmsg.EndTxnResponse:
		resp.ErrorCode = code
		resp.ProducerID = -1
		resp.ProducerEpoch = -1
	case *addPartitionsResponse:
		resp.ErrorCode = int16(err)
	case *kmsg.AddOffsetsToTxnResponse:
		resp.ErrorCode = code
	case *kmsg.ListTransactionsResponse:
		resp.ErrorCode = code
	case *kmsg.DescribeTransactionsResponse:
		for _, id := range request.(*kmsg.DescribeTransactionsRequest).TransactionalIDs {
			resp.TransactionStates = append(resp.TransactionStates, kmsg.DescribeTransactionsResponseTransactionState{TransactionalID: id, ErrorCode: code})
		}
	}
	return response
}

// wireCode gives a client from before PRODUCER_FENCED the code that it knows.
func wireCode(request kmsg.Request, code protocol.Error) int16 {
	first := int16(2)
	if kmsg.Key(request.Key()) == kmsg.InitProducerID {
		first = 4
	}
	if code == protocol.ErrProducerFenced && request.GetVersion() < first {
		code = protocol.ErrInvalidProducerEpoch
	}
	return int16(code)
}
