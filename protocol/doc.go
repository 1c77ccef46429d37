// Package protocol has the parts of Kafka's protocol that programs meet: its
// error codes and a record's header. Use it to recognise a broker's answer:
//
//	if errors.Is(err, protocol.ErrMessageTooLarge) { … }
package protocol
