package producer

import (
	"github.com/ottla/ottla/internal/core"
	"github.com/ottla/ottla/protocol"
)

// attempt is how one sending of a batch ended.
type attempt struct {
	offset  int64
	err     error          // It is nil if the batch was stored.
	code    protocol.Error // It is 0 if there was no response.
	notSent bool
}

// isRetriable is the SDK's rule with two exceptions. After any failure of the connection, the
// next one shows whether the cause lasts. And a server error is Kafka's answer to a batch
// that it cannot take for a reason without a code, so retries would only hold up the partition.
func (a attempt) isRetriable() bool {
	return a.code == 0 || a.code != protocol.ErrUnknownServerError && core.Retriable(a.code)
}

// mayHaveStored lists the errors that come before the append, and doubts the rest.
func (a attempt) mayHaveStored() bool {
	switch a.code {
	case 0:
		return !a.notSent
	case protocol.ErrUnknownTopicOrPartition, protocol.ErrUnknownTopicID, protocol.ErrLeaderNotAvailable,
		protocol.ErrNotEnoughReplicas, protocol.ErrCorruptMessage, protocol.ErrInvalidTopic, protocol.ErrInvalidRequiredAcks,
		protocol.ErrTopicAuthorizationFailed, protocol.ErrClusterAuthorizationFailed, protocol.ErrPolicyViolation,
		protocol.ErrUnsupportedCompressionType, protocol.ErrUnsupportedForMessageFormat, protocol.ErrUnsupportedVersion,
		protocol.ErrConcurrentTransactions, protocol.ErrInvalidTxnState, protocol.ErrTransactionAbortable:
		return false
	}
	return !a.refusesNumbers() && !a.blamesRecords()
}

func (a attempt) refusesNumbers() bool {
	switch a.code {
	case protocol.ErrOutOfOrderSequenceNumber, protocol.ErrUnknownProducerID,
		protocol.ErrInvalidProducerEpoch, protocol.ErrInvalidProducerIDMapping, protocol.ErrProducerFenced:
		return true
	}
	return false
}

func (a attempt) tooLarge() bool {
	return a.code == protocol.ErrMessageTooLarge || a.code == protocol.ErrRecordListTooLarge
}

func (a attempt) blamesRecords() bool {
	return a.tooLarge() || a.code == protocol.ErrInvalidRecord || a.code == protocol.ErrInvalidTimestamp
}
