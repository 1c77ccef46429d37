package broker_test

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ottla/ottla/compress"
	"github.com/ottla/ottla/internal/testkit/acltest"
	"github.com/ottla/ottla/protocol"
)

func TestShareMembersDivideABatchAndFinishItInAnyOrder(t *testing.T) {
	onQueue(t, func(t *testing.T, q queue) {
		q.add(10, 10, 10)
		a, b := q.join("a"), q.join("b")
		values, _ := decode(t, a.gets(4, "0-3#1").Topics[0].Partitions[0].Records)
		equal(t, "the records that came with them", len(values), 10)
		b.gets(8, "4-11#1")
		hasCode(t, "another's record", b.tryAcknowledge(3, 4, accept), protocol.ErrInvalidRecordState)
		b.acknowledge(4, 7, accept, release, reject, release)
		q.hasProgress(0, 28)

		values, _ = decode(t, a.gets(3, "5-5#2 7-7#2 12-12#1").Topics[0].Partitions[0].Records)
		equal(t, "the records, with each batch once", len(values), 20)
		a.acknowledge(0, 3, accept)
		q.hasProgress(5, 24)

		b.wholeBatches = true
		b.gets(1, "13-19#1")
	})
}

func TestAShareFetchWaitsForNewReleasedAndExpiredRecords(t *testing.T) {
	onQueue(t, func(t *testing.T, q queue) {
		a, b := q.join("a"), q.join("b")
		waitsFor := func(w *worker, event func(), want string, within time.Duration) {
			t.Helper()
			req := w.fetchRequest(5, time.Hour)
			w.conn.send(req)
			time.Sleep(time.Second)
			began := time.Now()
			event()
			equal(t, "what was acquired", acquiredIn(receive[*kmsg.ShareFetchResponse](w.conn, req)), want)
			if took := time.Since(began); took > within {
				t.Errorf("the fetch took %v more", took)
			}
		}
		waitsFor(a, func() { q.add(2) }, "0-1#1", 2*moment)
		waitsFor(b, func() { a.acknowledge(0, 0, release) }, "0-0#2", moment)
		b.acknowledge(0, 0, accept)
		waitsFor(b, func() {}, "1-1#2", lockTime-time.Second)
		hasCode(t, "a lock that has expired", a.tryAcknowledge(1, 1, accept), protocol.ErrInvalidRecordState)
		waitsFor(a, func() { b.conn.Close() }, "1-1#3", moment)
	})
}

func TestARenewedLockOutlastsItsDuration(t *testing.T) {
	onQueue(t, func(t *testing.T, q queue) {
		q.add(2)
		a, b := q.join("a"), q.join("b")
		a.gets(2, "0-1#1")
		for range 20 {
			time.Sleep(lockTime / 2)
			a.acknowledge(0, 0, renew)
		}
		b.gets(2, "1-1#2")
		hasCode(t, "forbid renewal", q.configure("share.renew.acknowledge.enable=false"), 0)
		hasCode(t, "renew", a.tryAcknowledge(0, 0, renew), protocol.ErrInvalidRecordState)
		a.acknowledge(0, 0, accept)
	})
}

func TestARecordThatKeepsFailingIsSetApartAndThenDropped(t *testing.T) {
	onQueue(t, func(t *testing.T, q queue) {
		q.add(8)
		a := q.join("a")
		for delivery := 1; delivery <= 3; delivery++ {
			a.gets(100, fmt.Sprint("0-7#", delivery))
			a.acknowledge(0, 7, release)
		}
		a.gets(100, "0-3#4")
		a.acknowledge(0, 3, release)
		a.gets(100, "0-0#5")
		a.acknowledge(0, 0, release)
		a.gets(100, "1-1#5")
		q.hasProgress(1, 7)
		time.Sleep(lockTime)
		q.hasProgress(2, 6)
	})
}

func TestAPartitionRunsAheadOfAnUnfinishedRecordByItsLocksAtMost(t *testing.T) {
	onQueue(t, func(t *testing.T, q queue) {
		q.add(150, 150)
		a, b := q.join("a"), q.join("b")
		a.gets(1, "0-0#1")
		b.gets(500, "1-99#1")
		b.acknowledge(1, 99, accept)
		req := b.fetchRequest(500, time.Minute)
		b.conn.send(req)
		time.Sleep(time.Second)
		a.acknowledge(0, 0, accept)
		equal(t, "what was acquired", acquiredIn(receive[*kmsg.ShareFetchResponse](b.conn, req)), "100-199#1")
	}, "share.partition.max.record.locks=100")
}

func TestWhatAShareGroupAcceptedIsNotDeliveredAgain(t *testing.T) {
	for name, fault := range map[string]func(queue){
		"after a change of leader": func(q queue) { q.MoveLeader("orders", 0) },
		"after the leader's kill":  func(q queue) { q.CrashNode(0) },
		"after a change of coordinator and leader": func(q queue) {
			q.MoveCoordinator(shareGroup)
			q.MoveLeader("orders", 0)
		},
		"after the kill of every node": func(q queue) {
			q.CrashNode(0, 1, 2)
			for node := range int32(3) {
				q.StartNode(node)
			}
		},
	} {
		t.Run(name, func(t *testing.T) {
			onQueue(t, func(t *testing.T, q queue) {
				q.add(10)
				a := q.join("a")
				a.gets(8, "0-7#1")
				a.acknowledge(0, 5, accept, accept, release, reject, accept, release)
				a.acknowledge(7, 7, accept)
				fault(q)
				a.reconnect()
				a.gets(100, "2-2#2 5-5#2 6-6#1 8-9#1")
				q.hasProgress(2, 5)
				hasCode(t, "the member's next heartbeat", q.heartbeat("a", 2).ErrorCode, 0)
			})
		})
	}
}

func TestAnAcknowledgementIsAnsweredOnlyOnceItIsReplicated(t *testing.T) {
	onQueue(t, func(t *testing.T, q queue) {
		q.add(2)
		a := q.join("a")
		coordinator := q.coordinator(0, shareGroup)
		followers := slices.DeleteFunc([]int32{0, 1, 2}, func(node int32) bool { return node == coordinator })
		a.gets(2, "0-1#1")
		resume := q.stall(followers...)
		a.acknowledge(1, 1, renew)
		hasCode(t, "accept", a.tryAcknowledge(0, 0, accept), protocol.ErrCoordinatorNotAvailable)
		hasCode(t, "accept again", a.tryAcknowledge(0, 0, accept), protocol.ErrCoordinatorNotAvailable)
		resume()
		a.acknowledge(0, 0, accept)
		q.hasProgress(1, 1)
	})
}

func TestAnAcknowledgementThatCouldNotBeStoredMayBeRepeatedBesideHeldRecords(t *testing.T) {
	onQueue(t, func(t *testing.T, q queue) {
		q.add(4)
		a := q.join("a")
		coordinator := q.coordinator(0, shareGroup)
		a.gets(4, "0-3#1")
		resume := q.stall(slices.DeleteFunc([]int32{0, 1, 2}, func(node int32) bool { return node == coordinator })...)
		hasCode(t, "accept and release", a.tryAcknowledge(1, 2, accept, release), protocol.ErrCoordinatorNotAvailable)
		resume()
		b := q.join("b")
		b.gets(4, "2-2#2")
		a.acknowledge(1, 3, accept, release, accept)
		hasCode(t, "accept what another holds", a.tryAcknowledge(2, 2, accept), protocol.ErrInvalidRecordState)
		hasCode(t, "renew what is finished", a.tryAcknowledge(1, 1, renew), protocol.ErrInvalidRecordState)
		b.acknowledge(2, 2, accept)
		q.hasProgress(0, 1)
	})
}

func TestAFormerLeaderSendsShareMembersToTheNewOne(t *testing.T) {
	onQueue(t, func(t *testing.T, q queue) {
		q.add(1)
		a := q.join("a")
		a.gets(1, "0-0#1")
		req := a.fetchRequest(1, time.Hour)
		a.conn.send(req)
		to := q.MoveLeader("orders", 0)
		resp := receive[*kmsg.ShareFetchResponse](a.conn, req)
		equal(t, "the answer", acquiredIn(resp), "NOT_LEADER_OR_FOLLOWER")
		equal(t, "the leader", []int32{resp.Topics[0].Partitions[0].CurrentLeader.LeaderID, resp.NodeEndpoints[0].NodeID}, []int32{to, to})
		hasCode(t, "accept", a.tryAcknowledge(0, 0, accept), protocol.ErrNotLeaderOrFollower)
	})
}

func TestWhereAShareGroupStartsIsChosenOnce(t *testing.T) {
	for reset, want := range map[string]string{"latest": "4-4#1", "earliest": "0-4#1", "by_duration:PT30M": "2-4#1", "by_duration:P1DT1S": "0-4#1"} {
		t.Run(reset, func(t *testing.T) {
			onQueue(t, func(t *testing.T, q queue) {
				q.add(2)
				time.Sleep(40 * time.Minute)
				q.add(2)
				a := q.join("a")
				do[*kmsg.ShareFetchResponse](a.conn, a.fetchRequest(1, time.Second))
				q.add(1)
				q.CrashNode(0)
				a.reconnect()
				a.gets(10, want)
			}, "share.auto.offset.reset="+reset)
		})
	}
}

func TestAShareGroupReadsAnAddedPartitionFromItsBeginning(t *testing.T) {
	onQueue(t, func(t *testing.T, q queue) {
		a := q.join("a")
		grow := &kmsg.CreatePartitionsRequest{Version: 3, TimeoutMillis: 1000, Topics: []kmsg.CreatePartitionsRequestTopic{
			{Topic: "orders", Count: 2, Assignment: []kmsg.CreatePartitionsRequestTopicAssignment{{Replicas: []int32{0, 1, 2}}}},
		}}
		hasCode(t, "grow", do[*kmsg.CreatePartitionsResponse](a.conn, grow).Topics[0].ErrorCode, 0)
		hasCode(t, "produce", a.conn.tryProduce(produceRequest("orders", 1, jobs(3))).ErrorCode, 0)
		equal(t, "the assignment", q.heartbeat("a", 2).Assignment.TopicPartitions[0].Partitions, []int32{0, 1})
		req := a.fetchRequest(5, time.Second)
		req.Topics[0].Partitions[0].Partition = 1
		equal(t, "what was acquired", acquiredIn(do[*kmsg.ShareFetchResponse](a.conn, req)), "0-2#1")
	}, "share.auto.offset.reset=latest")
}

func TestAShareGroupReadsATopicThatIsMadeWhileItSubscribesFromItsBeginning(t *testing.T) {
	onQueue(t, func(t *testing.T, q queue) {
		a := q.join("a")
		hasCode(t, "delete", a.conn.delete("orders"), 0)
		a.topic = q.orders().describe("orders").TopicID
		q.add(2)
		q.heartbeat("a", 2)
		a.gets(5, "0-1#1")
	}, "share.auto.offset.reset=latest")
}

func TestTheFirstShareFetchFixesTheStartThoughTheCoordinatorIsSlow(t *testing.T) {
	onQueue(t, func(t *testing.T, q queue) {
		q.add(2)
		a := q.join("a")
		resume := q.stall(1, 2)
		a.gets(5, "")
		q.leader().produceToLeaderOnly("job")
		resume()
		a.gets(5, "2-2#1")
	}, "share.auto.offset.reset=latest")
}

func TestAShareGroupThatReadsCommittedSkipsAbortedAndWaitsForOpenTransactions(t *testing.T) {
	onTrio(t, func(t *testing.T, c trio) {
		p := c.transactor(true)
		q := queue{trio: c, topic: c.leader().describe("orders").TopicID}
		hasCode(t, "the group's settings", q.configure("share.auto.offset.reset=earliest", "share.isolation.level=read_committed", "share.partition.max.record.locks=100"), 0)
		p.write("orders", "kept")
		p.commit()
		for range 150 { // These go further than the locks reach.
			p.write("orders", "aborted")
		}
		p.abort()
		p.write("orders", "open")
		a := q.join("a")
		a.gets(1, "0-0#1")
		a.acknowledge(0, 0, accept)
		a.gets(1, "")
		q.hasProgress(153, 1)
		p.commit()
		values, _ := decode(t, a.gets(5, "153-153#1").Topics[0].Partitions[0].Records)
		equal(t, "the records", values, []string{"open"})
		a.acknowledge(153, 153, accept)
		q.hasProgress(155, 0)
	})
}

func TestAShareGroupFollowsTheStartOfTheLog(t *testing.T) {
	onQueue(t, func(t *testing.T, q queue) {
		q.add(5, 5)
		a := q.join("a")
		a.gets(2, "0-1#1")
		a.acknowledge(1, 1, release)
		trim := &kmsg.DeleteRecordsRequest{Version: 2, TimeoutMillis: 60_000, Topics: []kmsg.DeleteRecordsRequestTopic{
			{Topic: "orders", Partitions: []kmsg.DeleteRecordsRequestTopicPartition{{Offset: 7}}},
		}}
		hasCode(t, "delete records", do[*kmsg.DeleteRecordsResponse](a.conn, trim).Topics[0].Partitions[0].ErrorCode, 0)
		a.gets(10, "7-9#1")
		a.acknowledge(0, 0, accept)
		q.hasProgress(7, 3)
	})
}

func TestTheBrokerSaysWhenTheLogHasDeletedJobs(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r, conn := startRig(t)
		a := &worker{queue: queue{trio: trio{t: t}, topic: conn.create("orders", 1)}, conn: conn, member: "a"}
		do[*kmsg.FindCoordinatorResponse](conn, &kmsg.FindCoordinatorRequest{CoordinatorKey: shareGroup})
		time.Sleep(moment)
		join := &kmsg.ShareGroupHeartbeatRequest{Version: 1, GroupID: shareGroup, MemberID: "a", SubscribedTopicNames: []string{"orders"}}
		hasCode(t, "join", do[*kmsg.ShareGroupHeartbeatResponse](conn, join).ErrorCode, 0)
		a.gets(5, "")
		conn.produce("orders", jobs(5))
		hasCode(t, "delete records", conn.deleteBefore(3).ErrorCode, 0)
		a.gets(5, "3-4#1")
		mentions(t, r.logged, "deleted records that a share group had not finished", "before=3")
	})
}

func TestAResetOfAShareGroupTakesEffectThoughADeadMembersSessionRemains(t *testing.T) {
	onQueue(t, func(t *testing.T, q queue) {
		q.add(5)
		a := q.join("a")
		a.gets(5, "0-4#1")
		a.acknowledge(0, 4, accept)
		hasCode(t, "reset with a member", q.resetTo(2), protocol.ErrNonEmptyGroup)
		hasCode(t, "leave", q.heartbeat("a", -1).ErrorCode, 0)
		hasCode(t, "reset", q.resetTo(2), 0)
		b := q.join("b")
		b.gets(5, "2-4#1")

		hasCode(t, "leave", q.heartbeat("b", -1).ErrorCode, 0)
		hasCode(t, "reset past the end", q.resetTo(50), 0)
		c := q.join("c")
		c.gets(5, "")
		q.add(1)
		c.gets(5, "5-5#1")
	})
}

func TestADeadMembersSessionDoesNotUndoTheResetOfAShareGroupThatWasDeleted(t *testing.T) {
	onQueue(t, func(t *testing.T, q queue) {
		q.add(5)
		a := q.join("a")
		a.gets(5, "0-4#1")
		a.acknowledge(0, 4, accept)
		hasCode(t, "leave", q.heartbeat("a", -1).ErrorCode, 0)
		deletion := &kmsg.DeleteGroupsRequest{Version: 2, Groups: []string{shareGroup}}
		hasCode(t, "delete", ask[*kmsg.DeleteGroupsResponse](q.toCoordinator(), deletion).Groups[0].ErrorCode, 0)
		hasCode(t, "reset", q.resetTo(2), 0)
		q.join("b").gets(5, "2-4#1")
	})
}

func TestAShareGroupIsGivenTheRecordsThatReplaceLostOnes(t *testing.T) {
	onTrio(t, func(t *testing.T, c trio) {
		q := queue{trio: c, topic: c.place("orders", []int32{0}).describe("orders").TopicID}
		a := q.join("a")
		a.gets(5, "")
		q.add(5)
		a.gets(5, "0-4#1")
		a.acknowledge(0, 4, accept, accept, release, accept, accept)
		q.CutPower(0)
		q.StartNode(0)
		q.add(7)
		a.reconnect()
		a.gets(10, "0-6#1")
	})
}

func TestAShareSessionLosesATopicWhenItsPermissionIsDenied(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r, root := startGuarded(t, []string{"alice"})
		q := queue{trio: trio{t: t}, topic: root.create("orders", 1)}
		root.grant(acltest.Grant("alice", "group.read", shareGroup), acltest.Grant("alice", "topic.read", "orders"))
		a := &worker{queue: q, conn: r.as("alice"), member: "a"}
		do[*kmsg.FindCoordinatorResponse](a.conn, &kmsg.FindCoordinatorRequest{CoordinatorKey: shareGroup})
		join := &kmsg.ShareGroupHeartbeatRequest{Version: 1, GroupID: shareGroup, MemberID: "a", SubscribedTopicNames: []string{"orders"}}
		hasCode(t, "join", do[*kmsg.ShareGroupHeartbeatResponse](a.conn, join).ErrorCode, 0)
		a.gets(1, "")
		root.produce("orders", jobs(1))
		a.gets(1, "0-0#1")

		parked := a.fetchRequest(1, time.Minute)
		parked.Topics = nil
		a.conn.send(parked)
		synctest.Wait()
		denial := acltest.Grant("alice", "topic.read", "orders")
		denial.PermissionType = kmsg.ACLPermissionTypeDeny
		root.grant(denial)
		root.produce("orders", jobs(1))
		equal(t, "the parked fetch", acquiredIn(receive[*kmsg.ShareFetchResponse](a.conn, parked)), "TOPIC_AUTHORIZATION_FAILED")
		hasCode(t, "accept", a.tryAcknowledge(0, 0, accept), protocol.ErrTopicAuthorizationFailed)

		load := &kmsg.ReadShareGroupStateRequest{GroupID: shareGroup, Topics: []kmsg.ReadShareGroupStateRequestTopic{
			{TopicID: q.topic, Partitions: []kmsg.ReadShareGroupStateRequestTopicPartition{{}}},
		}}
		hasCode(t, "a node's request", do[*kmsg.ReadShareGroupStateResponse](a.conn, load).Topics[0].Partitions[0].ErrorCode, protocol.ErrClusterAuthorizationFailed)
	})
}

func TestAShareGroupPassesOverWhatCompactionHasRemoved(t *testing.T) {
	onTrio(t, func(t *testing.T, c trio) {
		w := c.orders("cleanup.policy=compact", "segment.ms=1000", "min.cleanable.dirty.ratio=0")
		q := queue{trio: c, topic: w.describe("orders").TopicID}
		hasCode(t, "the group's settings", q.configure("share.auto.offset.reset=earliest", "share.partition.max.record.locks=100"), 0)
		write := func(key string) { w.produce("orders", encode(anonymous(compress.None), record{key: key, value: key})) }
		write("first")
		for range 300 {
			write("often")
		}
		time.Sleep(2 * time.Second)
		write("last")
		time.Sleep(time.Minute)
		a := q.join("a")
		a.gets(10, "0-0#1")
		a.acknowledge(0, 0, accept)
		values, _ := decode(t, a.gets(10, "300-301#1").Topics[0].Partitions[0].Records)
		equal(t, "the records", values, []string{"often", "last"})
		q.hasProgress(300, 2)
	})
}

func TestAShareFetchTakesPartitionsInTurnWithinItsBytes(t *testing.T) {
	onTrio(t, func(t *testing.T, c trio) {
		topic := topicRequest("orders", -1)
		topic.ReplicaAssignment = []kmsg.CreateTopicsRequestTopicReplicaAssignment{{Replicas: []int32{0}}, {Partition: 1, Replicas: []int32{0}}}
		q := queue{trio: c, topic: c.to(0).tryCreate(topic).TopicID}
		a := q.join("a")
		fetch := func(forget ...int32) (partitions []int32) {
			req := a.fetchRequest(100, time.Second)
			req.MaxBytes = 1
			req.Topics[0].Partitions = []kmsg.ShareFetchRequestTopicPartition{{}, {Partition: 1}}
			req.ForgottenTopicsData = []kmsg.ShareFetchRequestForgottenTopicsData{{TopicID: q.topic, Partitions: forget}}
			for _, topic := range do[*kmsg.ShareFetchResponse](a.conn, req).Topics {
				for _, p := range topic.Partitions {
					partitions = append(partitions, slices.Repeat([]int32{p.Partition}, len(p.AcquiredRecords))...)
				}
			}
			return partitions
		}
		fetch()
		for i := range int32(8) {
			hasCode(t, "produce", a.conn.tryProduce(produceRequest("orders", i%2, jobs(2))).ErrorCode, 0)
		}
		equal(t, "the partitions of five fetches", [][]int32{fetch(), fetch(), fetch(), fetch(1), fetch(1)}, [][]int32{{0}, {1}, {0}, {0}, {0}})
	})
}

func TestAMemberKeepsItsLocksWhenItsShareSessionIsReplaced(t *testing.T) {
	onQueue(t, func(t *testing.T, q queue) {
		q.add(1)
		a, b := q.join("a"), q.join("b")
		a.gets(1, "0-0#1")
		first, parked := a.conn, a.fetchRequest(1, time.Hour)
		first.send(parked)
		a.reconnect()
		a.gets(1, "")
		equal(t, "the fetch of the old session", acquiredIn(receive[*kmsg.ShareFetchResponse](first, parked)), "INVALID_SHARE_SESSION_EPOCH")
		first.Close()
		b.gets(1, "")
		a.acknowledge(0, 0, accept)
	})
}

func TestAShareGroupForgetsADeletedTopic(t *testing.T) {
	onQueue(t, func(t *testing.T, q queue) {
		q.add(5)
		a := q.join("a")
		a.gets(5, "0-4#1")
		a.acknowledge(0, 4, accept)
		hasCode(t, "delete", a.conn.delete("orders"), 0)
		a.gets(5, "UNKNOWN_TOPIC_ID")
		q.topic = q.orders().describe("orders").TopicID
		q.add(2)
		q.hasProgress(0, 2)
		q.join("b").gets(5, "0-1#1")
	})
}

func TestShareSessionsAreLimitedAndASilentMemberIsRemoved(t *testing.T) {
	onTrio(t, func(t *testing.T, c trio) {
		q := queue{trio: c, topic: c.orders().describe("orders").TopicID}
		a, b := q.join("a"), q.join("b")
		hasCode(t, "a third member", q.heartbeat("c", 0, "orders").ErrorCode, protocol.ErrGroupMaxSizeReached)
		a.gets(1, "")
		b.gets(1, "SHARE_SESSION_LIMIT_REACHED")
		a.conn.Close()
		b.reconnect()
		b.gets(1, "")
		time.Sleep(45 * time.Second)
		hasCode(t, "a late heartbeat", q.heartbeat("a", 2).ErrorCode, protocol.ErrUnknownMemberID)
	}, "group.share.max.share.sessions=1", "group.share.max.size=2")
}

func TestAShareGroupsSettingsAreChecked(t *testing.T) {
	onQueue(t, func(t *testing.T, q queue) {
		for _, bad := range []string{
			"share.auto.offset.reset=by_duration:PT", "share.auto.offset.reset=by_duration:1h", "share.auto.offset.reset=by_duration:",
			"share.delivery.count.limit=1", "share.partition.max.record.locks=100001", "share.heartbeat.interval.ms=3600000",
		} {
			hasCode(t, bad, q.configure(bad), protocol.ErrInvalidConfig)
		}
		hasCode(t, "good ones", q.configure("share.heartbeat.interval.ms=700", "share.record.lock.duration.ms=2000"), 0)
		equal(t, "the heartbeat interval", q.heartbeat("a", 0, "orders").HeartbeatIntervalMillis, 700)
		equal(t, "the lock's duration", q.join("a").gets(1, "").AcquisitionLockTimeoutMillis, 2000)
	})
}

// Workers fetch and acknowledge at random while leaders and coordinators move. The test knows only what they were told.
func TestEveryJobIsAcceptedOnceAndNeverHeldTwice(t *testing.T) {
	for seed := range uint64(3) {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			onQueue(t, func(t *testing.T, q queue) { workAtRandom(t, q, rand.New(rand.NewPCG(seed, 0))) },
				"share.delivery.count.limit=1000", "share.partition.max.record.locks=100", "share.record.lock.duration.ms=3600000")
		})
	}
}

func workAtRandom(t *testing.T, q queue, random *rand.Rand) {
	const total = 400
	for left := total; left > 0; {
		size := min(left, 1+random.IntN(30))
		q.add(size)
		left -= size
	}
	workers := []*worker{q.join("a"), q.join("b"), q.join("c")}
	workers[0].wholeBatches = true
	var holders [total]*worker
	var accepted [total]bool
	for step := 0; slices.Contains(accepted[:], false); step++ {
		if step > 5000 {
			t.Fatalf("job %d is never accepted", slices.Index(accepted[:], false))
		}
		w := workers[random.IntN(len(workers))]
		switch random.IntN(100) {
		case 0:
			q.MoveCoordinator(shareGroup)
		case 1:
			q.MoveLeader("orders", 0)
			clear(holders[:])
			for _, w := range workers {
				w.reconnect()
			}
		default:
			for _, topic := range do[*kmsg.ShareFetchResponse](w.conn, w.fetchRequest(1+random.Int32N(12), moment)).Topics {
				for _, run := range topic.Partitions[0].AcquiredRecords {
					for offset := run.FirstOffset; offset <= run.LastOffset; offset++ {
						if accepted[offset] || holders[offset] != nil {
							t.Fatalf("job %d was delivered though it is accepted or held", offset)
						}
						holders[offset] = w
					}
				}
			}
			for offset, holder := range holders {
				if holder == w && random.IntN(2) == 0 {
					kind := []int8{accept, accept, release}[random.IntN(3)]
					w.acknowledge(int64(offset), int64(offset), kind)
					holders[offset], accepted[offset] = nil, kind == accept
				}
			}
		}
	}
	q.hasProgress(total, 0)
}
