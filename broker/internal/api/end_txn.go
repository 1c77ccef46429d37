package api

import (
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ottla/ottla/broker/internal/txn"
)

func init() {
	register(func(s *Services) row {
		newest := int16(4) // Clients take a later version for a promise of transaction.version 2.
		if s.Settings.Static.Transactions.Version >= txn.Version2 {
			newest = 5
		}
		return serves(0, newest, guardEndTxn, forAnyClient(s.Coordinators.Transactions.EndTxn))
	})
}

func guardEndTxn(c call, req *kmsg.EndTxnRequest) kmsg.Response {
	return c.serveIf(c.transaction(opWrite, req.TransactionalID), req, &kmsg.EndTxnResponse{ErrorCode: transactionDenied, ProducerID: -1, ProducerEpoch: -1})
}
