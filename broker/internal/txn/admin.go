package txn

import (
	"maps"
	"slices"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ottla/ottla/protocol"
)

func describe(req *kmsg.DescribeTransactionsRequest, t *transaction) kmsg.Response {
	if t == nil {
		return refusal(req, protocol.ErrTransactionalIDNotFound)
	}
	return &kmsg.DescribeTransactionsResponse{TransactionStates: []kmsg.DescribeTransactionsResponseTransactionState{{
		TransactionalID: t.id, State: t.phase.String(), TimeoutMillis: t.timeoutMillis, StartTimestamp: t.started,
		ProducerID: t.producer.id, ProducerEpoch: t.producer.epoch,
		Topics: byTopic[kmsg.DescribeTransactionsResponseTransactionStateTopic](t.partitions),
	}}}
}

// listFilter has the filters of ListTransactions as sets. An empty one passes all.
type listFilter struct {
	states    map[string]bool
	producers map[int64]bool
}

func newListFilter(req *kmsg.ListTransactionsRequest) (f *listFilter, unknownStates []string) {
	f = &listFilter{map[string]bool{}, map[int64]bool{}}
	known := kmsg.TransactionStateStrings()
	for _, name := range req.StateFilters {
		if !f.states[name] && !slices.Contains(known, name) {
			unknownStates = append(unknownStates, name)
		}
		f.states[name] = true
	}
	for _, id := range req.ProducerIDFilters {
		f.producers[id] = true
	}
	return f, unknownStates
}

func (m *machine) list(req *kmsg.ListTransactionsRequest, f *listFilter) kmsg.Response {
	resp := req.ResponseKind().(*kmsg.ListTransactionsResponse)
	for _, id := range slices.Sorted(maps.Keys(m.transactions)) {
		switch t := m.transactions[id]; {
		case len(f.states) > 0 && !f.states[t.phase.String()]:
		case len(f.producers) > 0 && !f.producers[t.producer.id]:
		case req.Version >= 1 && req.DurationFilterMillis >= 0 && m.now.UnixMilli()-t.started <= req.DurationFilterMillis:
		default:
			resp.TransactionStates = append(resp.TransactionStates, kmsg.ListTransactionsResponseTransactionState{
				TransactionalID: id, ProducerID: t.producer.id, TransactionState: t.phase.String(),
			})
		}
	}
	return resp
}
