package api

import "github.com/twmb/franz-go/pkg/kmsg"

func init() {
	register(func(s *Services) row {
		return serves(0, 0, guardDescribeTransactions, forAnyClient(s.Coordinators.Transactions.DescribeTransactions))
	})
}

func guardDescribeTransactions(c call, req *kmsg.DescribeTransactionsRequest) kmsg.Response {
	allowed, rest := splitRefused(req.TransactionalIDs, func(id string) int16 { return unless(c.transaction(opDescribe, id), transactionDenied) })
	own := *req
	own.TransactionalIDs = allowed
	return amend(c, &own, func(resp *kmsg.DescribeTransactionsResponse) {
		for i, state := range resp.TransactionStates {
			resp.TransactionStates[i].Topics = keep(state.Topics, func(t *kmsg.DescribeTransactionsResponseTransactionStateTopic) bool {
				return c.quietly().topic(opDescribe, t.Topic)
			})
		}
		for _, r := range rest {
			resp.TransactionStates = append(resp.TransactionStates, kmsg.DescribeTransactionsResponseTransactionState{TransactionalID: r.item, ErrorCode: r.code})
		}
	})
}
