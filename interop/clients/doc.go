// Package clients holds tests that run other Kafka clients, and Kafka's own
// tools, against three nodes of Ottla's broker. It needs cgo, for confluent-kafka-go.
package clients
