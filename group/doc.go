// Package group keeps a process's place in a Kafka consumer group: it joins,
// sends heartbeats, takes part in rebalances and commits offsets. It knows
// nothing of fetching.
//
// Most programs only fill in a [Config] and hand it to the consumer package,
// which drives a [Member] for them. A Member is also useful by itself, to share
// out work that is named by partitions:
//
//	member.Subscribe([]string{"orders"})
//	for err := error(nil); err == nil; {
//		<-member.Changed()
//		err = member.Err()
//		change, _ := member.Take()
//		abandon(change.Lost)
//		finishAndCommit(change.Revoked)
//		member.Release(change.Revoked)
//		start(change.Assigned)
//	}
//
// The caller takes changes when it is ready for them, and says when it is done
// with a partition. Heartbeats never wait for it.
package group
