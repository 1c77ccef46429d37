package api

import "github.com/twmb/franz-go/pkg/kmsg"

func init() {
	register(func(s *Services) row {
		return serves(0, 2, guardListTransactions, forAnyClient(s.Coordinators.Transactions.ListTransactions))
	})
}

func guardListTransactions(c call, req *kmsg.ListTransactionsRequest) kmsg.Response {
	return amend(c, req, func(resp *kmsg.ListTransactionsResponse) {
		resp.TransactionStates = keep(resp.TransactionStates, func(t *kmsg.ListTransactionsResponseTransactionState) bool {
			return c.quietly().transaction(opDescribe, t.TransactionalID)
		})
	})
}
