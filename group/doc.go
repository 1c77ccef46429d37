// Package group says how a consumer takes part in a Kafka consumer group.
//
// A [Config] goes in consumer.Config.Membership, and chooses the protocol, the
// assignors, a static identity and the timeouts. Its zero value suits most
// programs. A [Status] comes back in consumer.Status.Group.
//
// To decide for yourself who reads what, implement [Assignor].
package group
