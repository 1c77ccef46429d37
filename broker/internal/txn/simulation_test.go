package txn

import (
	"flag"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"
	"pgregory.net/rapid"

	"github.com/ottla/ottla/metadata"
	"github.com/ottla/ottla/protocol"
)

func TestMain(m *testing.M) {
	_, _ = flag.Set("rapid.seed", "1"), flag.Set("rapid.checks", "500") // the command line can still choose others
	m.Run()
}

const simulatedID, simulatedExpiry = "id", time.Minute

// simulation sends one transactional id requests from every producer that it has ever had, in any order.
type simulation struct {
	t       *rapid.T
	machine *machine
	now     time.Time
	stored  *state // the last record, decoded again
	ids     int64

	producers   []producer // that replies have named
	waiting     map[*call]bool
	delivery    *delivery // under way
	undelivered bool      // the last decision lacks markers
}

func (s *simulation) perform(out output) {
	for _, r := range out.records {
		before := s.stored
		if err := decodeBatch(r.batch(0), func(r record) { s.stored = r.state }); err != nil {
			s.t.Fatal(err)
		}
		s.checkChange(before, s.stored)
	}
	for _, d := range out.deliveries {
		if s.delivery != nil || !d.decision.ending() {
			s.t.Fatalf("markers leave for %+v, and under way are %+v", d, s.delivery)
		}
		s.delivery = &d
	}
	for _, r := range out.replies {
		if !s.waiting[r.To] {
			s.t.Fatalf("a %T was answered twice", r.To.Request)
		}
		delete(s.waiting, r.To)
		s.checkReply(r.To, r.Response)
	}
}

func (s *simulation) checkChange(before, after *state) {
	next := map[phase][]phase{
		empty: {empty, ongoing, prepareAbort}, ongoing: {ongoing, prepareCommit, prepareAbort},
		prepareCommit: {completeCommit}, prepareAbort: {completeAbort},
		completeCommit: {empty, ongoing, prepareAbort}, completeAbort: {empty, ongoing, prepareAbort},
	}
	switch {
	case before == nil:
	case s.undelivered, after == nil && before.phase == ongoing:
		s.t.Fatalf("%+v became %+v before its transaction had markers", before, after)
	case after == nil:
	case !slices.Contains(next[before.phase], after.phase),
		after.producer.id == before.producer.id && after.producer.epoch < before.producer.epoch,
		after.producer.id != before.producer.id && (!before.producer.exhausted() || after.producer.id < before.producer.id),
		before.phase == ongoing && slices.ContainsFunc(before.partitions, func(tp metadata.TopicPartition) bool { return !slices.Contains(after.partitions, tp) }):
		s.t.Fatalf("%+v became %+v", before, after)
	}
	s.undelivered = after != nil && after.ending()
}

func (s *simulation) checkReply(c *call, response kmsg.Response) {
	named := noProducer()
	switch resp := response.(type) {
	case *kmsg.InitProducerIDResponse:
		named = producer{resp.ProducerID, resp.ProducerEpoch}
	case *kmsg.EndTxnResponse:
		named = producer{resp.ProducerID, resp.ProducerEpoch}
	}
	if named.epoch == maxEpoch || named.id >= 0 && named.epoch < 0 {
		s.t.Fatalf("a %T was given %v", c.Request, named)
	}
	if named.id >= 0 && !slices.Contains(s.producers, named) {
		s.producers = append(s.producers, named)
	}
}

func (s *simulation) send(t *rapid.T, req kmsg.Request, o args) {
	s.ids++
	o.id, o.spareID = simulatedID, s.ids
	c := &call{Request: req, From: o}
	s.t, s.waiting[c] = t, true
	before := s.stored
	out := s.machine.handle(s.now, c)
	s.perform(out)
	if o.producer.id >= 0 && before != nil && before.phase == ongoing && o.producer != before.producer && len(out.records) > 0 {
		t.Fatalf("%v changed the open transaction of %v", o.producer, before.producer)
	}
	if end, ok := req.(*kmsg.EndTxnRequest); ok && len(out.replies) > 0 && out.replies[0].Response.(*kmsg.EndTxnResponse).ErrorCode == 0 && end.Commit != s.stored.committed() {
		t.Fatalf("EndTxn with commit=%t succeeded, and the state is %+v", end.Commit, s.stored)
	}
}

// sender favours the newest producers.
func (s *simulation) sender(t *rapid.T) producer {
	return s.producers[max(0, len(s.producers)-1-rapid.SampledFrom([]int{0, 0, 0, 1, 2}).Draw(t, "age"))]
}

func (s *simulation) failOver() {
	s.machine, s.delivery, s.waiting = newMachine(simulatedExpiry, s.machine.epoch+1), nil, map[*call]bool{}
	if s.stored != nil {
		s.machine.apply(record{simulatedID, s.stored})
	}
	s.perform(s.machine.resume(s.now))
}

func (s *simulation) deliver() {
	s.delivery, s.undelivered = nil, false
	s.perform(s.machine.delivered(s.now, simulatedID))
}

func (s *simulation) advance(d time.Duration) {
	s.now = s.now.Add(d)
	s.perform(s.machine.tick(s.now))
}

func (s *simulation) check(t *rapid.T) {
	var inMemory *state
	if tx := s.machine.transactions[simulatedID]; tx != nil {
		inMemory = &tx.state
	}
	if !reflect.DeepEqual(inMemory, s.stored) {
		t.Fatalf("the machine has %+v, and the log %+v", inMemory, s.stored)
	}
	if s.undelivered != (s.delivery != nil) || s.undelivered && !reflect.DeepEqual(&s.delivery.decision, s.stored) {
		t.Fatalf("the log has %+v, and under way are the markers of %+v", s.stored, s.delivery)
	}
}

func TestInvariantsHoldUnderAnyOrderOfRequestsAndFailovers(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		first := producer{0, rapid.SampledFrom([]int16{0, maxEpoch - 3, maxEpoch - 1}).Draw(t, "epoch")}
		s := &simulation{t: t, machine: &machine{}, now: time.UnixMilli(1e6), producers: []producer{first}}
		s.stored = &state{producer: first, former: noProducer(), nextID: -1, timeoutMillis: 10_000, updated: 1e6}
		s.failOver()
		add := func(t *rapid.T) {
			tp := metadata.TopicPartition{Topic: fmt.Sprint(rapid.IntRange(0, 1).Draw(t, "topic")), Partition: rapid.Int32Range(0, 1).Draw(t, "partition")}
			s.send(t, &addPartitionsRequest{}, args{producer: s.sender(t), partitions: []metadata.TopicPartition{tp}})
		}
		t.Repeat(map[string]func(*rapid.T){
			"add": add, "add more": add,
			"init": func(t *rapid.T) {
				from := rapid.SampledFrom([]producer{noProducer(), s.sender(t)}).Draw(t, "from")
				s.send(t, &kmsg.InitProducerIDRequest{TransactionTimeoutMillis: 10_000}, args{producer: from})
			},
			"end": func(t *rapid.T) {
				s.send(t, &kmsg.EndTxnRequest{Version: rapid.Int16Range(4, 5).Draw(t, "version"), Commit: rapid.Bool().Draw(t, "commit")}, args{producer: s.sender(t)})
			},
			"deliver": func(t *rapid.T) {
				if s.t = t; s.delivery != nil {
					s.deliver()
				}
			},
			"wait": func(t *rapid.T) {
				s.t = t
				s.advance(time.Duration(rapid.IntRange(0, 30).Draw(t, "seconds")) * time.Second)
			},
			"fail over": func(t *rapid.T) { s.t = t; s.failOver() },
			"":          s.check,
		})
		// Left alone, it answers everyone, ends the transaction and forgets the id.
		for s.t = t; s.stored != nil; s.advance(simulatedExpiry) {
			if _, running := s.machine.timers.Next(); s.delivery != nil {
				s.deliver()
			} else if !running {
				t.Fatalf("nothing will come of %+v", s.stored)
			}
		}
		if len(s.waiting) > 0 {
			t.Fatalf("never answered: %v", slices.Collect(maps.Keys(s.waiting)))
		}
	})
}

func TestAProducerWhoseEpochsRunOutCarriesOnUnderANewID(t *testing.T) {
	now, last, next := time.UnixMilli(1e6), producer{1, maxEpoch - 1}, producer{2, 0}
	m := newMachine(time.Hour, 0)
	m.apply(record{"id", &state{producer: last, former: noProducer(), nextID: -1, phase: ongoing, timeoutMillis: 1000, started: 1e6}})
	m.resume(now)
	commit := func(when string, spareID int64) output {
		out := m.handle(now, &call{Request: &kmsg.EndTxnRequest{Version: 5, Commit: true}, From: args{id: "id", producer: last, spareID: spareID}})
		if resp := out.replies[0].Response.(*kmsg.EndTxnResponse); resp.ErrorCode != 0 || next != (producer{resp.ProducerID, resp.ProducerEpoch}) {
			t.Fatalf("the commit %s is answered with %+v", when, resp)
		}
		return out
	}
	if marked := commit("at first", next.id).deliveries[0].decision.producer; marked != (producer{last.id, maxEpoch}) {
		t.Errorf("the markers are for %v", marked)
	}
	commit("before its markers", 3)
	m.handle(now, &call{Request: &addPartitionsRequest{}, From: args{id: "id", producer: next}})
	if out := m.delivered(now, "id"); protocol.Error(out.replies[0].Response.(*addPartitionsResponse).ErrorCode) != noError {
		t.Errorf("the new id's first request is answered with %+v", out.replies[0].Response)
	}
	commit("after its markers", 4)
}

func FuzzDecodeRecord(f *testing.F) {
	seed := state{producer: producer{1, 2}, former: producer{1, 1}, nextID: -1, phase: prepareCommit, bumped: true, partitions: []metadata.TopicPartition{{Topic: "t"}}}
	f.Add([]byte("\x00\x00\x00\x02id"), seed.encode())
	f.Add([]byte{0, 1}, []byte{0, 0})
	f.Fuzz(func(t *testing.T, key, value []byte) {
		_ = decodeRecord(key, value, func(r record) {
			if err := decodeBatch(r.batch(0), func(again record) {
				if !reflect.DeepEqual(again, r) {
					t.Errorf("%+v is read back as %+v", r.state, again.state)
				}
			}); err != nil {
				t.Error(err)
			}
		})
	})
}
