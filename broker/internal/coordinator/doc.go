// Package coordinator runs consumer groups, classic and KIP-848, and keeps their committed offsets
// in the topic __consumer_offsets, in Kafka's record formats. It also runs share groups: see share.go.
//
// It has three layers:
//
//   - A machine holds the groups of one partition of that topic. It has no I/O, clock or goroutine:
//     a request, the time or a change of topics goes in, and records and replies come out.
//     What differs between the types of group is behind the interface membership.
//   - A shard, from the package of that name, drives one machine. It replays the partition, appends each step's records, and releases
//     the replies once everything appended so far is below the high watermark.
//   - The [Coordinator] keeps a shard for each partition that the node leads, and routes requests.
//
// Invariants, which the simulation test checks after every step:
//
//   - What is stored changes only in machine.apply, for live traffic and for recovery alike.
//   - The stored state depends only on the last record of each key, so compaction cannot change it.
//   - Every request is answered once.
//   - In a KIP-848 group no partition has two owners.
//
// A machine applies its records before they are appended. If an append fails, the shard throws the
// machine away and replays the log, so no client ever sees state that the log lacks.
package coordinator
