package protocol

import (
	"errors"
	"fmt"
)

// ErrMalformed reports bytes that are not a Kafka frame or message.
var ErrMalformed = errors.New("malformed Kafka message")

// Error is one of Kafka's error codes. Use errors.Is to test for one, and
// errors.As to get whichever an error holds.
type Error int16

// ErrorFor returns the Error for a code in a response, or nil for 0.
func ErrorFor(code int16) error {
	if code == 0 {
		return nil
	}
	return Error(code)
}

// Error returns Kafka's name for the code, and advice for those that users meet.
func (e Error) Error() string {
	info, known := errorCodes[e]
	if !known {
		return fmt.Sprintf("unknown Kafka error code %d", int16(e))
	}
	if hint, ok := advice[e]; ok {
		return info.name + " (" + hint + ")"
	}
	return info.name
}

// Name returns Kafka's name for the code, such as "NOT_COORDINATOR", or "" for a code that this package does not know.
func (e Error) Name() string { return errorCodes[e].name }

// Retriable reports whether Kafka marks the error as passing, so that the same
// request may succeed later. A code that this package does not know is not.
func (e Error) Retriable() bool { return errorCodes[e].retriable }

// StaleMetadata reports whether the error suggests that the request went to the
// wrong node, so that metadata should be refreshed before another try.
func (e Error) StaleMetadata() bool {
	switch e {
	case ErrUnknownTopicOrPartition, ErrLeaderNotAvailable, ErrNotLeaderOrFollower, ErrReplicaNotAvailable,
		ErrNetworkException, ErrKafkaStorageError, ErrListenerNotFound, ErrFencedLeaderEpoch,
		ErrUnknownTopicID, ErrInconsistentTopicID:
		return true
	}
	return false
}

var advice = map[Error]string{
	ErrUnknownServerError:           "the broker's log has the cause",
	ErrOffsetOutOfRange:             "the log does not hold that offset",
	ErrUnknownTopicOrPartition:      "check the name and the partition's number; a missing topic must be created",
	ErrLeaderNotAvailable:           "the partition has no leader at present",
	ErrMessageTooLarge:              "send less, or raise the topic's max.message.bytes",
	ErrInvalidTopic:                 "a name is 1 to 249 of a-z, A-Z, 0-9, '.', '_' and '-', and internal topics take no writes",
	ErrRecordListTooLarge:           "the batch is larger than the topic's segment.bytes",
	ErrNotEnoughReplicas:            "fewer replicas are in sync than min.insync.replicas",
	ErrNotEnoughReplicasAfterAppend: "written, but to fewer replicas than min.insync.replicas",
	ErrInconsistentGroupProtocol:    "the group's members have no protocol or assignor in common",
	ErrInvalidSessionTimeout:        "it must lie within the broker's group.min.session.timeout.ms and group.max.session.timeout.ms",
	ErrTopicAuthorizationFailed:     "an ACL must allow this on the topic",
	ErrGroupAuthorizationFailed:     "an ACL must allow this on the group",
	ErrClusterAuthorizationFailed:   "an ACL must allow this on the cluster",
	ErrInvalidTimestamp:             "the record's time is further from the broker's clock than the topic allows",
	ErrKafkaStorageError:            "the broker's disk failed or is full",
	ErrUnsupportedCompressionType:   "the broker or topic does not take this codec",
	ErrGroupMaxSizeReached:          "the group is at the broker's limit of members",
	ErrProducerFenced:               "a newer producer has claimed the transactional id, or a transaction has timed out",
	ErrInvalidTransactionTimeout:    "it must not be above the broker's transaction.max.timeout.ms",
	ErrFencedInstanceID:             "another member has joined with the same instance id",
}
