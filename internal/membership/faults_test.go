package membership_test

import (
	"context"
	"errors"
	"fmt"
	"net"
	"reflect"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ottla/ottla"
	"github.com/ottla/ottla/broker/brokertest"
	"github.com/ottla/ottla/group"
	"github.com/ottla/ottla/internal/membership"
	"github.com/ottla/ottla/protocol"
)

const sessionTimeout = 45 * time.Second

func mustBeUndisturbed(t *testing.T, w *worker, before group.Status) {
	t.Helper()
	now, changes := w.Status(), w.history()
	if now.MemberID != before.MemberID || now.Generation != before.Generation || now.State != group.Stable || now.LastErr != nil {
		t.Errorf("%s went from %+v to %+v", w.name, before, now)
	}
	if len(changes.Lost)+len(changes.Revoked) > 0 {
		t.Errorf("%s had to give up partitions: %+v", w.name, changes)
	}
}

func TestJoiningAndLeavingTakeNoTime(t *testing.T) {
	inBubblesForBothProtocols(t, 2, func(t *testing.T, s *stage, cfg group.Config) {
		begin := time.Now()
		member, _ := s.member("a", cfg)
		member.Subscribe([]string{orders})
		var change membership.Change
		for ok := false; !ok; change, ok = member.Take() {
			<-member.Changed()
		}
		first := change.Assigned[0]
		if err := errors.Join(member.CommitTenures(t.Context(), at(1, first), nil, map[partition]uint64{first: change.Tenure}), member.Close(t.Context())); err != nil {
			t.Fatal(err)
		}
		if took := time.Since(begin); took > 0 || len(change.Assigned) != 2 {
			t.Errorf("waited %v for %+v", took, change)
		}
	})
}

func TestAQuietMemberStaysStableAndSendsOnlyHeartbeats(t *testing.T) {
	inBubblesForBothProtocols(t, 2, func(t *testing.T, s *stage, cfg group.Config) {
		a := s.hire("a", cfg, orders)
		s.settle(2, a)
		time.Sleep(20 * time.Second)
		before, requests := a.Status(), s.record("a")
		time.Sleep(time.Minute)
		if got := len(requests()); got > 60 || a.Status() != before {
			t.Errorf("%d requests in a minute, and the status went from %+v to %+v", got, before, a.Status())
		}
	})
}

func TestACooperativeRebalanceTakesOneHeartbeatInterval(t *testing.T) {
	inBubble(t, 6, func(t *testing.T, s *stage) {
		a, b := s.hire("a", group.Config{}, orders), s.hire("b", group.Config{}, orders)
		s.settle(6, a, b)
		time.Sleep(time.Minute)
		begin := time.Now()
		s.settle(6, a, b, s.hire("c", group.Config{}, orders))
		if took := time.Since(begin); took > 1100*time.Millisecond {
			t.Errorf("its two rounds took %v", took)
		}
	})
}

func TestMembersWaitOutASlowOneBeyondTheRequestAndSessionTimeouts(t *testing.T) {
	inBubble(t, 6, func(t *testing.T, s *stage) {
		cfg := group.Config{Assignors: []group.Assignor{group.Range()}}
		slow, a := s.hire("slow", cfg, orders), s.hire("a", cfg, orders)
		s.settle(6, slow, a)
		generation, joins := a.Status().Generation, s.record("a", kmsg.JoinGroup)
		slow.cling()
		b := s.hire("b", cfg, orders)
		time.Sleep(4 * time.Minute)
		if got := a.Status(); got.State != group.Rebalancing || !strings.Contains(fmt.Sprint(got.LastErr), "slow to rejoin") {
			t.Fatalf("while it waits, a is %+v", got)
		}
		slow.letGo()
		s.settle(6, slow, a, b)
		if got := a.Status().Generation; got != generation+1 || !reflect.DeepEqual(joins()[0], joins()[len(joins())-1]) {
			t.Errorf("went from generation %d to %d with the joins %+v, want one round", generation, got, joins())
		}
		if lost := slices.Concat(slow.history().Lost, a.history().Lost); len(lost) > 0 {
			t.Errorf("lost %v", lost)
		}
	})
}

func TestACooperativeMemberKeepsReadingAndCommittingWhileItsJoinIsParked(t *testing.T) {
	inBubble(t, 6, func(t *testing.T, s *stage) {
		slow, a := s.hire("slow", group.Config{}, orders), s.hire("a", group.Config{}, orders)
		s.settle(6, slow, a)
		mend := s.on("slow", swallow, kmsg.JoinGroup)
		b := s.hire("b", group.Config{}, orders)
		time.Sleep(time.Minute)
		begin := time.Now()
		if err := a.Commit(t.Context(), at(1, a.holds()...)); err != nil || time.Since(begin) > 0 || len(a.holds()) != 3 {
			t.Errorf("committing %v took %v and gave %v", a.holds(), time.Since(begin), err)
		}
		mend()
		time.Sleep(time.Minute)
		s.settle(6, slow, a, b)
		if lost := slices.Concat(slow.history().Lost, a.history().Lost); len(lost) > 0 {
			t.Errorf("lost %v", lost)
		}
	})
}

// secondNode makes the one broker answer at another address too, as node 1.
// After move, that is the coordinator, and the function given deals with group
// requests that still arrive at the first address.
type secondNode struct {
	moved atomic.Bool
	used  atomic.Int32
}

// renamed marks a connection by changing the client id "a" in its requests to "A".
type renamed struct{ net.Conn }

func (r renamed) Write(frame []byte) (int, error) {
	const clientIDAt = 14
	frame = slices.Clone(frame)
	frame[clientIDAt] = 'A'
	return r.Conn.Write(frame)
}

func (n *secondNode) add(s *stage, atOldNode func(*brokertest.Call)) {
	const host, port = "second.test", 9092
	dial, first := s.config.Dial, s.cluster.Addrs()[0]
	s.config.Dial = func(ctx context.Context, network, addr string) (net.Conn, error) {
		conn, err := dial(ctx, network, first)
		if err == nil && addr == net.JoinHostPort(host, strconv.Itoa(port)) {
			conn = renamed{conn}
		}
		return conn, err
	}
	groupRequests := []kmsg.Key{kmsg.Heartbeat, kmsg.ConsumerGroupHeartbeat, kmsg.OffsetCommit, kmsg.OffsetFetch}
	s.on("A", func(*brokertest.Call) { n.used.Add(1) }, groupRequests...)
	s.on("a", func(call *brokertest.Call) {
		if n.moved.Load() {
			atOldNode(call)
		}
	}, groupRequests...)
	s.on("a", func(call *brokertest.Call) {
		if n.moved.Load() {
			found := &call.Serve().(*kmsg.FindCoordinatorResponse).Coordinators[0]
			found.NodeID, found.Host, found.Port = 1, host, port
		}
	}, kmsg.FindCoordinator)
}

func TestHeartbeatsAndCommitsFollowTheCoordinator(t *testing.T) {
	for name, atOldNode := range map[string]func(*brokertest.Call){
		"the old one says so":  func(call *brokertest.Call) { call.Fail(protocol.ErrNotCoordinator) },
		"the old one hangs up": func(call *brokertest.Call) { call.Drop() },
		"the old one is mute":  swallow,
	} {
		t.Run(name, func(t *testing.T) {
			inBubblesForBothProtocols(t, 1, func(t *testing.T, s *stage, cfg group.Config) {
				var second secondNode
				second.add(s, atOldNode)
				a := s.hire("a", cfg, orders)
				s.settle(1, a)
				before, tp := a.Status(), a.holds()[0]

				second.moved.Store(true)
				if err := a.Commit(t.Context(), at(5, tp)); err != nil {
					t.Fatal(err)
				}
				time.Sleep(2 * sessionTimeout)
				mustBeUndisturbed(t, a, before)
				mustHaveCommitted(t, a.Member, at(5, tp), tp)
				if second.used.Load() < 10 {
					t.Errorf("the new coordinator got %d requests", second.used.Load())
				}
			})
		})
	}
}

func TestAMemberRidesOutARestartOfTheBroker(t *testing.T) {
	inBubblesForBothProtocols(t, 2, func(t *testing.T, s *stage, cfg group.Config) {
		a := s.hire("a", cfg, orders)
		s.settle(2, a)
		before := a.Status()
		s.cluster.Restart()
		if err := a.Commit(t.Context(), at(5, a.holds()...)); err != nil {
			t.Fatal(err)
		}
		time.Sleep(2 * sessionTimeout)
		mustBeUndisturbed(t, a, before)
	})
}

func TestAMemberThatIsCutOffLosesItsPartitionsBeforeAnotherGetsThem(t *testing.T) {
	inBubblesForBothProtocols(t, 2, func(t *testing.T, s *stage, cfg group.Config) {
		a, b := s.hire("a", cfg, orders), s.hire("b", cfg, orders)
		s.settle(2, a, b)
		mend := s.on("a", swallow)
		time.Sleep(sessionTimeout - 6*time.Second)
		if got := a.Status(); len(a.holds()) != 1 || got.LastErr == nil {
			t.Fatalf("within its session, a holds %v and is %+v", a.holds(), got)
		}
		time.Sleep(6 * time.Second)
		synctest.Wait()
		if len(a.history().Lost) != 1 {
			t.Fatal("a outlived its session")
		}
		mustMention(t, a.history().Cause, `group "billing"`, "session timeout of 45s", "no answer")
		s.settle(2, b)
		mend()
		s.settle(2, a, b)
	})
}

func TestAMemberThatIsCutOffDuringAJoinLosesItsPartitionsInTime(t *testing.T) {
	inBubble(t, 2, func(t *testing.T, s *stage) {
		a := s.hire("a", group.Config{}, orders)
		s.settle(2, a)
		joining := s.once("a", swallow, kmsg.JoinGroup)
		b := s.hire("b", group.Config{}, orders)
		<-joining
		s.on("a", swallow)
		time.Sleep(sessionTimeout)
		synctest.Wait()
		if len(a.history().Lost) != 2 {
			t.Fatal("a outlived its session")
		}
		s.settle(2, b)
	})
}

func TestAMemberThatMissesItsJoinsAnswerLosesItsPartitionsInTime(t *testing.T) {
	inBubble(t, 2, func(t *testing.T, s *stage) {
		a := s.hire("a", group.Config{}, orders)
		s.settle(2, a)
		joining := s.once("a", func(call *brokertest.Call) { call.Serve(); swallow(call) }, kmsg.JoinGroup)
		s.hire("b", group.Config{}, orders)
		<-joining
		s.on("a", swallow, kmsg.JoinGroup)
		time.Sleep(sessionTimeout / 2)
		s.on("a", swallow)
		time.Sleep(sessionTimeout / 2)
		synctest.Wait()
		if len(a.history().Lost) != 2 {
			t.Fatal("a outlived its session")
		}
	})
}

func TestAStaticMemberWhoseJoinGoesUnansweredIsNotItsOwnRival(t *testing.T) {
	inBubblesForBothProtocols(t, 1, func(t *testing.T, s *stage, cfg group.Config) {
		s.once("a", func(call *brokertest.Call) { call.Serve(); call.Drop() }, kmsg.JoinGroup, kmsg.ConsumerGroupHeartbeat)
		s.settle(1, s.hire("a", static(cfg, "a"), orders))
	})
}

func TestAStaticMemberThatStopsBetweenTwoRoundsLeavesNoPartitionUnread(t *testing.T) {
	inBubble(t, 2, func(t *testing.T, s *stage) {
		cfg := static(group.Config{}, "a")
		a := s.hire("a", cfg, orders)
		s.settle(2, a)
		a.cling()
		b := s.hire("b", group.Config{}, orders)
		a.awaitRevoked()
		a.die()
		s.settle(2, s.hire("a", cfg, orders), b)
	})
}

func TestAMemberClosedWhileJoiningLeavesNothingForTheGroupToWaitFor(t *testing.T) {
	inBubblesForBothProtocols(t, 2, func(t *testing.T, s *stage, cfg group.Config) {
		a := s.hire("a", cfg, orders)
		s.settle(2, a)
		joining := s.once("b", func(call *brokertest.Call) { call.Serve(); time.Sleep(time.Second) }, kmsg.JoinGroup, kmsg.ConsumerGroupHeartbeat)
		b := s.hire("b", cfg, orders)
		<-joining
		b.leave()
		begin := time.Now()
		s.settle(2, a, s.hire("c", cfg, orders))
		if took := time.Since(begin); took > sessionTimeout/3 {
			t.Errorf("the next rebalance took %v", took)
		}
	})
}

func TestCloseGivesUpOnAMuteCoordinatorAndEndsCallsUnderWay(t *testing.T) {
	inBubblesForBothProtocols(t, 1, func(t *testing.T, s *stage, cfg group.Config) {
		a := s.hire("a", cfg, orders)
		s.settle(1, a)
		s.on("a", swallow)
		commit := at(1, a.holds()...)
		committed := inBackground(func() error { return a.Commit(t.Context(), commit) })
		synctest.Wait()

		begin := time.Now()
		err := a.Close(t.Context())
		if !errors.Is(err, context.DeadlineExceeded) || time.Since(begin) != 5*time.Second {
			t.Errorf("Close gave %v after %v", err, time.Since(begin))
		}
		mustMention(t, err, "could not leave")
		if err := <-committed; !errors.Is(err, ottla.ErrClosed) {
			t.Errorf("the commit gave %v", err)
		}
	})
}

func TestTheLeaderGetsPastAMemberWithAMalformedSubscription(t *testing.T) {
	inBubble(t, 2, func(t *testing.T, s *stage) {
		a := s.hire("a", group.Config{}, orders)
		s.settle(2, a)
		s.on("b", func(call *brokertest.Call) {
			call.Request.(*kmsg.JoinGroupRequest).Protocols[0].Metadata = []byte{0, 3, 0x7f, 0xff, 0xff, 0xff}
		}, kmsg.JoinGroup)
		b := s.hire("b", group.Config{}, orders)
		s.settle(0, b)
		s.settle(2, a)
		if status := a.Status(); status.Unreadable != 1 {
			t.Errorf("the leader's status is %+v", status)
		}
		b.leave()
		eventually(t, "the leader has no idle member", func() bool { return a.Status().Unreadable == 0 })
	})
}

func TestTheLeaderReadsASubscriptionThatOverstatesItsVersion(t *testing.T) {
	inBubble(t, 2, func(t *testing.T, s *stage) {
		eager := group.Config{Assignors: []group.Assignor{group.Range()}}
		a := s.hire("a", eager, orders)
		s.settle(2, a)
		s.on("b", func(call *brokertest.Call) {
			asKafkaGo := (&kmsg.ConsumerMemberMetadata{Topics: []string{orders}}).AppendTo(nil)
			asKafkaGo[1] = 1
			call.Request.(*kmsg.JoinGroupRequest).Protocols[0].Metadata = asKafkaGo
		}, kmsg.JoinGroup)
		b := s.hire("b", eager, orders)
		s.settle(2, a, b)
		if len(b.holds()) != 1 {
			t.Errorf("the other member holds %v", b.holds())
		}
	})
}

func TestAMemberWorksWithTheOldestRequestVersions(t *testing.T) {
	inBubble(t, 2, func(t *testing.T, s *stage) {
		oldest := map[kmsg.Key]int16{
			kmsg.JoinGroup: 1, kmsg.SyncGroup: 0, kmsg.Heartbeat: 0, kmsg.LeaveGroup: 0,
			kmsg.FindCoordinator: 0, kmsg.OffsetCommit: 2, kmsg.OffsetFetch: 1,
		}
		s.cluster.Intercept(func(call *brokertest.Call) {
			if call.Request.Key() != kmsg.ApiVersions.Int16() {
				return
			}
			response := call.Serve().(*kmsg.ApiVersionsResponse)
			response.ApiKeys = slices.DeleteFunc(slices.Clone(response.ApiKeys), func(api kmsg.ApiVersionsResponseApiKey) bool {
				return api.ApiKey == kmsg.ConsumerGroupHeartbeat.Int16()
			})
			for i, api := range response.ApiKeys {
				if version, limited := oldest[kmsg.Key(api.ApiKey)]; limited {
					response.ApiKeys[i].MaxVersion = version
				}
			}
		})
		a, b := s.hire("a", group.Config{}, orders), s.hire("b", group.Config{}, orders)
		s.settle(2, a, b)
		if err := a.Commit(t.Context(), at(6, a.holds()...)); err != nil {
			t.Fatal(err)
		}
		mustHaveCommitted(t, b.Member, at(6, a.holds()...), a.holds()...)
		a.leave()
		s.settle(2, b)

		mustMention(t, s.hire("c", group.Config{Protocol: group.Consumer}, orders).awaitErr(), "group.Classic")
		mustMention(t, s.hire("d", group.Config{InstanceID: "d"}, orders).awaitErr(), "InstanceID")
	})
}
