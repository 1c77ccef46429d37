// Package protocol is Kafka's wire format, shared by the SDK and the broker:
// frames, the choice of versions, error codes and record batches. The messages
// themselves are kmsg's.
//
// Most programs need it only to recognise an error:
//
//	if errors.Is(err, protocol.ErrMessageTooLarge) { … }
package protocol
