package membership_test

import (
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ottla/ottla/broker/brokertest"
	"github.com/ottla/ottla/group"
)

// These tests are the ways in which a coordinator gives away the partitions of a
// member that heard from it less than a session timeout ago.

const rebalanceTimeout = 5 * time.Minute

// outOfStep puts the next event between two heartbeats, so that no member
// learns of an eviction in the instant in which it happens.
func outOfStep() { time.Sleep(10*time.Second + 321*time.Millisecond) }

func mustHaveLetGoBy(t *testing.T, when time.Time, w *worker) {
	t.Helper()
	time.Sleep(time.Until(when))
	synctest.Wait()
	if held := w.holds(); len(held) > 0 && len(w.history().Lost) == 0 { // after a loss it may be back already
		t.Errorf("%s still holds %v, which the group is free to give away", w.name, held)
	}
}

func TestAMemberWhoseJoinOrSyncAloneGoesAstrayLetsGoBeforeItIsEvicted(t *testing.T) {
	for _, key := range []kmsg.Key{kmsg.JoinGroup, kmsg.SyncGroup} {
		for name, cfg := range map[string]group.Config{"dynamic": {}, "static": {InstanceID: "a"}} {
			t.Run(key.Name()+"/"+name, func(t *testing.T) {
				inBubble(t, 2, func(t *testing.T, s *stage) {
					a := s.hire("a", cfg, orders)
					s.settle(2, a)
					outOfStep()
					mend := s.on("a", swallow, key)
					eviction := time.Now().Add(rebalanceTimeout)
					b := s.hire("b", group.Config{}, orders)
					mustHaveLetGoBy(t, eviction, a)
					if lost := a.history().Lost; len(lost) > 0 {
						t.Errorf("a had no chance to commit %v", lost)
					}
					mend()
					s.settle(2, a, b)
				})
			})
		}
	}
}

func TestAMemberThatWaitsOutAStuckOneLosesNothing(t *testing.T) {
	inBubble(t, 2, func(t *testing.T, s *stage) {
		a, stuck := s.hire("a", group.Config{}, orders), s.hire("stuck", group.Config{}, orders)
		s.settle(2, a, stuck)
		id := a.Status().MemberID
		s.on("stuck", swallow, kmsg.JoinGroup)
		b := s.hire("b", group.Config{}, orders)
		time.Sleep(rebalanceTimeout - 2*time.Second)
		stuck.die()
		s.settle(2, a, b)
		if lost := a.history().Lost; len(lost) > 0 || a.Status().MemberID != id {
			t.Errorf("a lost %v and is %+v", lost, a.Status())
		}
	})
}

func TestTheTimeToReleaseRunsFromTheStartOfAnEagerRebalance(t *testing.T) {
	inBubble(t, 2, func(t *testing.T, s *stage) {
		cfg := group.Config{Assignors: []group.Assignor{group.Range()}}
		a := s.hire("a", cfg, orders)
		s.settle(2, a)
		a.cling()
		outOfStep()
		eviction := time.Now().Add(rebalanceTimeout)
		s.hire("b", cfg, orders)
		mustHaveLetGoBy(t, eviction, a)
	})
}

func TestTheTimeToReleaseRunsFromARevocationWhoseAnswerWentAstray(t *testing.T) {
	inBubble(t, 2, func(t *testing.T, s *stage) {
		cfg := group.Config{Protocol: group.Consumer}
		a := s.hire("a", cfg, orders)
		s.settle(2, a)
		a.cling()
		outOfStep()
		revoking := s.once("a", func(call *brokertest.Call) { call.Serve(); swallow(call) }, kmsg.ConsumerGroupHeartbeat)
		s.hire("b", cfg, orders)
		<-revoking
		mustHaveLetGoBy(t, time.Now().Add(rebalanceTimeout), a)
	})
}

func TestALateAnswerDoesNotExtendTheSession(t *testing.T) {
	for _, key := range []kmsg.Key{kmsg.JoinGroup, kmsg.SyncGroup} {
		t.Run(key.Name(), func(t *testing.T) {
			inBubble(t, 2, func(t *testing.T, s *stage) {
				a := s.hire("a", group.Config{}, orders)
				s.settle(2, a)
				a.cling()
				answered := s.once("a", func(call *brokertest.Call) {
					call.Serve()
					s.on("a", swallow)
					time.Sleep(10 * time.Second)
				}, key)
				s.hire("b", group.Config{}, orders)
				<-answered
				mustHaveLetGoBy(t, time.Now().Add(sessionTimeout), a)
			})
		})
	}
}

func TestATopicTakenUpAgainIsNotReadOnTheStrengthOfAnOldAssignment(t *testing.T) {
	inBubble(t, 2, func(t *testing.T, s *stage) {
		cfg := group.Config{Protocol: group.Consumer}
		a, b := s.hire("a", cfg, orders), s.hire("b", cfg, orders)
		s.settle(2, a, b)
		a.stop()
		// The coordinator hears that a has let go of the topic, and a hears no more.
		var mute atomic.Bool
		s.on("a", func(call *brokertest.Call) {
			if mute.Load() {
				swallow(call)
			} else if owned := call.Request.(*kmsg.ConsumerGroupHeartbeatRequest).Topics; owned != nil && len(owned) == 0 {
				call.Serve()
				mute.Store(true)
				a.Subscribe([]string{orders})
				call.Drop()
			}
		}, kmsg.ConsumerGroupHeartbeat)
		a.Subscribe([]string{"other"})
		change, _ := a.Take()
		a.Release(change.Revoked)
		s.settle(2, b)
		if change, _ := a.Take(); len(change.Assigned) > 0 {
			t.Errorf("a was given %v, and b holds %v", change.Assigned, b.holds())
		}
	})
}
