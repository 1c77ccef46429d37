// Package membership keeps a consumer's place in its group: it joins, sends
// heartbeats, takes part in rebalances and commits offsets. It knows nothing of
// fetching. Its settings, assignors and status are those of package group.
//
// The consumer drives a [Member] like this:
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
package membership
