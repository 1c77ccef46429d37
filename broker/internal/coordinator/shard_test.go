package coordinator_test

import (
	"errors"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ottla/ottla/broker/internal/coordinator"
	"github.com/ottla/ottla/broker/internal/shard"
	"github.com/ottla/ottla/broker/internal/transcript"
	"github.com/ottla/ottla/internal/wire"
	"github.com/ottla/ottla/protocol"
)

// inMemory runs a test in a bubble. expect runs a transcript's command, and wants a text in its answer.
func inMemory(t *testing.T, test func(t *testing.T, s *memoryStage, expect func(command, want string))) {
	synctest.Test(t, func(t *testing.T) {
		s := newMemoryStage(t)
		script := transcript.NewScript(t, s)
		script.Run("topic orders 1")
		test(t, s, func(command, want string) {
			t.Helper()
			if got := script.Run(command); !strings.Contains(got, want) {
				t.Fatalf("%s: got %q, want %q in it", command, got, want)
			}
		})
	})
}

const committed = "{Partition=0}"

func TestANewGroupNeverWaits(t *testing.T) {
	inMemory(t, func(t *testing.T, s *memoryStage, expect func(string, string)) {
		s.Lead(0, 1, &s.log) // the requests race the replay
		start := time.Now()
		expect("a join", "MEMBER_ID_REQUIRED")
		expect("a join", "Generation=1")
		expect("a sync assign=a:all", "MemberAssignment=all")
		expect("a commit", committed)
		if waited := time.Since(start); waited != 0 {
			t.Errorf("it waited %v", waited)
		}
	})
}

func TestNothingIsShownBeforeItIsReplicated(t *testing.T) {
	inMemory(t, func(t *testing.T, s *memoryStage, expect func(string, string)) {
		replicated := make(chan struct{})
		s.log.SetFaults(coordinator.LogFaults{HoldCommit: replicated})
		expect("a commit offset=5", "(parked)")
		expect("b fetch", "(parked)")
		close(replicated)
		expect("a await", committed)
		expect("b await", "Offset=5")
	})
}

func TestAWriteThatIsNotReplicatedInTimeFails(t *testing.T) {
	inMemory(t, func(t *testing.T, s *memoryStage, expect func(string, string)) {
		replicated := make(chan struct{})
		s.log.SetFaults(coordinator.LogFaults{HoldCommit: replicated})
		expect("a commit offset=5", "(parked)")
		time.Sleep(5 * time.Second)
		expect("a await", "COORDINATOR_NOT_AVAILABLE")
		expect("b fetch", "(parked)")
		close(replicated)
		expect("b await", "Offset=5")
	})
}

func TestAFailedAppendLeavesNoTraceInMemory(t *testing.T) {
	inMemory(t, func(t *testing.T, s *memoryStage, expect func(string, string)) {
		expect("a join v=3", "Generation=1")
		expect("a sync", "Protocol=range")
		expect("a commit offset=5", committed)
		expect("b join v=3", "(parked)")

		s.log.SetFaults(coordinator.LogFaults{Append: errors.New("disk full")})
		expect("a commit offset=6", "COORDINATOR_NOT_AVAILABLE")
		expect("b await", "COORDINATOR_NOT_AVAILABLE")
		expect("a fetch", "COORDINATOR_NOT_AVAILABLE")
		expect("a fetch v=1 at=orders:0", "COORDINATOR_NOT_AVAILABLE")
		expect("a list", "COORDINATOR_NOT_AVAILABLE")

		s.log.SetFaults(coordinator.LogFaults{})
		time.Sleep(time.Second)
		expect("a fetch", "Offset=5")
		expect("a heartbeat", "ok")
		expect("a commit offset=6", committed)
	})
}

func TestADeposedLeaderAcknowledgesNothing(t *testing.T) {
	inMemory(t, func(t *testing.T, s *memoryStage, expect func(string, string)) {
		s.log.SetFaults(coordinator.LogFaults{Commit: protocol.ErrNotLeaderOrFollower})
		expect("a commit", "NOT_COORDINATOR")
		expect("a fetch", "NOT_COORDINATOR")
	})
}

func TestGroupsMoveWithLeadership(t *testing.T) {
	inMemory(t, func(t *testing.T, s *memoryStage, expect func(string, string)) {
		expect("a join v=3", "Generation=1")
		expect("a sync", "Protocol=range")
		expect("b join v=3", "(parked)")
		s.Lead(0, 0, &s.log) // the same term again
		expect("b await", "(parked)")

		s.Resign(0)
		expect("b await", "NOT_COORDINATOR")
		for _, request := range []string{"heartbeat", "sync", "leave", "commit", "fetch", "describe", "describe-consumers", "delete", "delete-offsets", "beat"} {
			expect("a "+request, "NOT_COORDINATOR")
		}
		expect("a list", "ok")

		loaded := make(chan struct{})
		s.log.SetFaults(coordinator.LogFaults{HoldReplay: loaded})
		s.Lead(0, 2, &s.log)
		expect("a heartbeat", "(parked)")
		time.Sleep(time.Second)
		expect("a await", "COORDINATOR_LOAD_IN_PROGRESS")
		expect("a heartbeat", "(parked)")
		close(loaded)
		expect("a await", "ok")
	})
}

func TestOffsetsOfATopicRecreatedWhileNobodyLedAreDropped(t *testing.T) {
	inMemory(t, func(t *testing.T, s *memoryStage, expect func(string, string)) {
		expect("a commit offset=5", committed)
		s.Resign(0)
		expect("topic orders 0", "")
		expect("topic orders 1", "")
		s.Lead(0, 1, &s.log)
		expect("a fetch at=orders:0", "Offset=-1")
	})
}

func TestReplaySkipsUnknownRecordsAndStopsAtBrokenOnes(t *testing.T) {
	inMemory(t, func(t *testing.T, s *memoryStage, expect func(string, string)) {
		add := func(key, value string) {
			batch := wire.Batch(wire.AppendRecord(make([]byte, wire.BatchHeaderSize), 0, 0, []byte(key), []byte(value), nil))
			batch.Seal(wire.BatchHeader{Count: 1, ProducerID: -1})
			_, err := s.log.Append(batch)
			must(t, err)
			s.restart()
		}
		expect("a commit offset=5", committed)
		add("\x00\x63from the future", "anything")
		expect("a fetch", "Offset=5")
		// Serving without it could hand out an older offset as if it were the last.
		add("\x00\x01\x00\x01g\x00\x06orders\x00\x00\x00\x00", "\x00\x03cut")
		expect("a fetch", "COORDINATOR_NOT_AVAILABLE")
	})
}

func TestWhatCannotBeStoredIsRefusedAndHarmsNoOtherGroup(t *testing.T) {
	inMemory(t, func(t *testing.T, s *memoryStage, expect func(string, string)) {
		expect("other join v=3 group=other", "Generation=1")
		long := strings.Repeat("x", 1<<15)
		serve := func(req kmsg.Request) kmsg.Response {
			return s.Serve(t.Context(), coordinator.Client{ID: long[1:]}, req)
		}
		join := func(edit func(*kmsg.JoinGroupRequest)) *kmsg.JoinGroupResponse {
			req := &kmsg.JoinGroupRequest{
				Version: 9, Group: "g", SessionTimeoutMillis: 10_000, InstanceID: new("i1"),
				ProtocolType: "consumer", Protocols: []kmsg.JoinGroupRequestProtocol{{Name: "range"}},
			}
			edit(req)
			return serve(req).(*kmsg.JoinGroupResponse)
		}
		check := func(what string, got int16, want protocol.Error) {
			t.Helper()
			if protocol.Error(got) != want {
				t.Errorf("%s: got %v, want %v", what, protocol.ErrorFor(got), want)
			}
		}
		check("a long group id", join(func(r *kmsg.JoinGroupRequest) { r.Group = long }).ErrorCode, protocol.ErrInvalidGroupID)
		check("a long instance id", join(func(r *kmsg.JoinGroupRequest) { r.InstanceID = &long }).ErrorCode, protocol.ErrInvalidRequest)
		check("a long protocol", join(func(r *kmsg.JoinGroupRequest) { r.Protocols[0].Name = long }).ErrorCode, protocol.ErrInvalidRequest)
		check("many protocols", join(func(r *kmsg.JoinGroupRequest) { r.Protocols = make([]kmsg.JoinGroupRequestProtocol, 101) }).ErrorCode,
			protocol.ErrInvalidRequest)

		joined := join(func(r *kmsg.JoinGroupRequest) { r.InstanceID, r.RebalanceTimeoutMillis = new(long[1:]), 10_000 })
		if joined.ErrorCode != 0 || joined.AppendTo(nil) == nil {
			t.Fatalf("the longest legal ids gave error %d, or a reply that cannot be encoded", joined.ErrorCode)
		}
		huge := []kmsg.SyncGroupRequestGroupAssignment{{MemberID: joined.MemberID, MemberAssignment: make([]byte, 9<<20)}}
		synced := serve(&kmsg.SyncGroupRequest{Group: "g", Generation: 1, MemberID: joined.MemberID, GroupAssignment: huge})
		check("a huge assignment", synced.(*kmsg.SyncGroupResponse).ErrorCode, protocol.ErrUnknownServerError)

		commit := &kmsg.OffsetCommitRequest{Version: 9, Group: long[1:], Generation: -1}
		commit.Topics = []kmsg.OffsetCommitRequestTopic{{Topic: "orders", Partitions: make([]kmsg.OffsetCommitRequestTopicPartition, 300)}}
		check("a huge commit", serve(commit).(*kmsg.OffsetCommitResponse).Topics[0].Partitions[0].ErrorCode, protocol.ErrInvalidCommitOffsetSize)

		expect("other heartbeat group=other", "ok")
		if n := len(s.log.Batches()); n != 0 {
			t.Errorf("%d batches were written", n)
		}
	})
}

func TestPartitionForAgreesWithJava(t *testing.T) {
	for group, want := range map[string]int32{"billing": 9, "my-group": 12, "polygenelubricants": 0, "": 0, "😀": 1772899 % 50} {
		if got := shard.PartitionFor(group, 50); got != want {
			t.Errorf("PartitionFor(%q) = %d, want %d", group, got, want)
		}
	}
}
