package broker_test

import (
	"fmt"
	"math"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ottla/ottla/internal/testkit/acltest"
	"github.com/ottla/ottla/protocol"
)

// inSession is a client's side of a fetch session on one topic.
type inSession struct {
	*rawClient
	topic     string
	id, epoch int32
	maxBytes  int32
}

// openSession asks for a topic's partitions from offset 0, and returns what the reply tells.
func openSession(w *rawClient, topic string, partitions int) (*inSession, string) {
	w.t.Helper()
	req := fetchRequest(topic, make([]int64, partitions)...)
	req.SessionEpoch = 0
	resp := do[*kmsg.FetchResponse](w, req)
	return &inSession{rawClient: w, topic: topic, id: resp.SessionID, maxBytes: math.MaxInt32}, told(w.t, resp)
}

// request takes the new offsets of some partitions.
func (s *inSession) request(moved map[int32]int64) *kmsg.FetchRequest {
	s.epoch++
	req := fetchRequest(s.topic)
	req.SessionID, req.SessionEpoch, req.MaxBytes = s.id, s.epoch, s.maxBytes
	for index, offset := range moved {
		want := fetchRequest("", offset).Topics[0].Partitions[0]
		want.Partition = index
		req.Topics[0].Partitions = append(req.Topics[0].Partitions, want)
	}
	return req
}

func (s *inSession) next(moved map[int32]int64) string {
	s.t.Helper()
	return told(s.t, do[*kmsg.FetchResponse](s.rawClient, s.request(moved)))
}

// told gives each partition of a reply as INDEX:START-END[VALUES], or INDEX:ERROR.
func told(t testing.TB, resp *kmsg.FetchResponse) string {
	t.Helper()
	hasCode(t, "fetch", resp.ErrorCode, 0)
	var entries []string
	for _, topic := range resp.Topics {
		for _, p := range topic.Partitions {
			if values, _ := decode(t, p.RecordBatches); p.ErrorCode == 0 {
				entries = append(entries, fmt.Sprintf("%d:%d-%d%v", p.Partition, p.LogStartOffset, p.HighWatermark, values))
			} else {
				entries = append(entries, fmt.Sprintf("%d:%d", p.Partition, p.ErrorCode))
			}
		}
	}
	return strings.Join(entries, " ")
}

func TestASessionTellsOnlyWhatHasChanged(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r, w := startRig(t)
		w.create("t", 3)
		s, first := openSession(r.connect(), "t", 3)
		equal(t, "the full reply", first, "0:0-0[] 1:0-0[] 2:0-0[]")
		equal(t, "with no change", s.next(nil), "")

		w.tryProduce(produceRequest("t", 1, batchOf("a")))
		equal(t, "after a write between fetches", s.next(nil), "1:0-1[a]")
		equal(t, "if the client has not moved on", s.next(nil), "1:0-1[a]")
		equal(t, "once it has", s.next(map[int32]int64{1: 1}), "")

		parked, began := s.request(nil), time.Now()
		parked.MaxWaitMillis = 10_000
		s.send(parked)
		time.Sleep(time.Second)
		w.tryProduce(produceRequest("t", 2, batchOf("b")))
		equal(t, "a parked fetch", told(t, receive[*kmsg.FetchResponse](s.rawClient, parked)), "2:0-1[b]")
		equal(t, "its wait", time.Since(began), time.Second)

		forget := s.request(nil)
		forget.ForgottenTopics = []kmsg.FetchRequestForgottenTopic{{Topic: "t", Partitions: []int32{2, 7}}}
		w.tryProduce(produceRequest("t", 2, batchOf("c")))
		equal(t, "a forgotten partition", told(t, do[*kmsg.FetchResponse](s.rawClient, forget)), "")
		equal(t, "added again at its end", s.next(map[int32]int64{2: 2}), "2:0-2[]")

		equal(t, "an error", s.next(map[int32]int64{0: 9}), "0:1")
		equal(t, "while it lasts", s.next(nil), "0:1")
		equal(t, "its end", s.next(map[int32]int64{0: 0}), "0:0-0[]")

		w.delete("t")
		equal(t, "a deleted topic", s.next(nil), "0:3 1:3 2:3")
		w.create("t", 3)
		equal(t, "its successor", s.next(map[int32]int64{1: 0, 2: 0}), "0:0-0[] 1:0-0[] 2:0-0[]")
		w.produce("t", batchOf("d"))
		equal(t, "a write to it", s.next(nil), "0:0-1[d]")
	})
}

func TestASessionsPartitionsTakeTurnsInASmallReply(t *testing.T) {
	_, w := startRig(t)
	w.create("t", 3)
	s, _ := openSession(w, "t", 3)
	for _, partition := range []int32{2, 1, 0, 0} {
		w.tryProduce(produceRequest("t", partition, batchOf("a")))
	}
	s.maxBytes = 1
	equal(t, "first", s.next(nil), "0:0-2[a] 1:0-1[] 2:0-1[]")
	equal(t, "second", s.next(map[int32]int64{0: 1}), "1:0-1[a]")
	equal(t, "third", s.next(map[int32]int64{1: 1}), "2:0-1[a]")
	equal(t, "fourth", s.next(map[int32]int64{2: 1}), "0:0-2[a]")
}

func TestASessionHearsOfRetention(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r, w := startRig(t, "log.retention.check.interval.ms=1000")
		w.create("t", 1, "retention.ms=60000")
		w.produce("t", batchOf("a"))
		s, _ := openSession(r.connect(), "t", 1)
		equal(t, "at the end", s.next(map[int32]int64{0: 1}), "")
		time.Sleep(2 * time.Minute)
		equal(t, "after retention", s.next(nil), "0:1-1[]")
	})
}

func TestARequestThatDoesNotContinueItsSessionIsRefused(t *testing.T) {
	r, w := startRig(t)
	w.create("t", 1)
	s, _ := openSession(w, "t", 1)
	req := s.request(nil)
	refused := func(what string, w *rawClient, req kmsg.FetchRequest, edit func(*kmsg.FetchRequest), want protocol.Error) {
		edit(&req)
		hasCode(t, what, do[*kmsg.FetchResponse](w, &req).ErrorCode, want)
	}
	refused("another id", w, *req, func(r *kmsg.FetchRequest) { r.SessionID ^= 1 }, protocol.ErrFetchSessionIDNotFound)
	refused("another epoch", w, *req, func(r *kmsg.FetchRequest) { r.SessionEpoch++ }, protocol.ErrInvalidFetchSessionEpoch)
	refused("ids for names", w, *req, func(r *kmsg.FetchRequest) { r.Version = 13 }, protocol.ErrFetchSessionTopicIDError)
	refused("another connection", r.connect(), *req, func(*kmsg.FetchRequest) {}, protocol.ErrFetchSessionIDNotFound)
	equal(t, "the session after them", do[*kmsg.FetchResponse](w, req).SessionID, s.id)

	closing := fetchRequest("t", 0)
	closing.SessionID = s.id
	equal(t, "the id in a last reply", do[*kmsg.FetchResponse](w, closing).SessionID, 0)
	hasCode(t, "a closed session", do[*kmsg.FetchResponse](w, s.request(nil)).ErrorCode, protocol.ErrFetchSessionIDNotFound)
}

func TestSessionsAreBoundedAndEndWithTheirConnections(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r, w := startRig(t, "max.incremental.fetch.session.cache.slots=1")
		w.create("t", 1)
		granted := func(w *rawClient, topic string) bool {
			s, _ := openSession(w, topic, 1)
			return s.id != 0
		}
		first := r.connect()
		equal(t, "for a name that no topic can have", granted(first, strings.Repeat("x", 250)), false)
		equal(t, "the first", granted(first, "t"), true)
		equal(t, "in place of its own", granted(first, "t"), true)
		equal(t, "beyond the slots", granted(w, "t"), false)
		first.Close()
		synctest.Wait()
		equal(t, "after a hang-up", granted(w, "t"), true)
	})
}

func TestASessionStopsReadingWhenTheRightIsTakenAway(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r, root := startGuarded(t, []string{"ann"})
		root.create("t", 1)
		right := acltest.Grant("ann", "topic.read", "t")
		root.grant(right)
		s, first := openSession(r.as("ann"), "t", 1)
		equal(t, "with the right", first, "0:0-0[]")
		right.PermissionType = kmsg.ACLPermissionTypeDeny
		root.grant(right)
		root.produce("t", batchOf("secret"))
		equal(t, "without it", s.next(nil), fmt.Sprint("0:", int16(protocol.ErrTopicAuthorizationFailed)))
	})
}
