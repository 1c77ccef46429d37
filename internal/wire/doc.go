// Package wire is Kafka's wire format, shared by the SDK and the broker: frames,
// the choice of versions and record batches. The messages themselves are kmsg's.
package wire
