package consumer_test

// The consumer's promises in docs/guarantees.md. behaviour_modes_test.go runs each in every way that it applies to.

import (
	"bytes"
	"context"
	"crypto/rand"
	"errors"
	"maps"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/ottla/ottla"
	"github.com/ottla/ottla/admin"
	"github.com/ottla/ottla/consumer"
	"github.com/ottla/ottla/internal/testkit/testcluster"
	"github.com/ottla/ottla/metadata"
	"github.com/ottla/ottla/protocol"
)

// Half of the records have one slow key, whose queue is longer than a stop may take.
func TestBehaviourARebalanceAndACleanStopRepeatNothing(t *testing.T) {
	inEachWay(t, everyMode, 2, func(w *way) {
		for partition := range 2 {
			w.send(partition, 1200, "hahbhchd")
		}
		var hurry atomic.Bool
		var hot atomic.Int64
		slow := onEach(func(_ context.Context, m consumer.Message) error {
			if m.Key[1] == 'h' && !hurry.Load() {
				hot.Add(1)
				time.Sleep(60 * time.Millisecond)
			}
			return nil
		})
		first := w.launch(slow)
		first.until("it is under way", func() bool { return hot.Load() > 2 })
		slow.id = "-second"
		second := w.launch(slow)
		second.awaitReadyOn(1)
		first.shutDown()
		if hot.Load() > 600 {
			w.Errorf("%d of the hot key's 1200 records were handled, so a handover waited for its queue", hot.Load())
		}
		hurry.Store(true)
		w.awaitResults(second, w.sent)
		second.shutDown()

		w.expectOnce(w.sent)
		w.expectCommitted(w.cfg.Group, tp(w.in, 0), 1200)
		w.expectCommitted(w.cfg.Group, tp(w.in, 1), 1200)
	})
}

func TestBehaviourACrashSkipsNothing(t *testing.T) {
	inEachWay(t, everyMode, 1, func(w *way) {
		w.send(0, 60, "abcde")
		if w.mode == withPoll {
			w.cfg.MaxPollRecords = 10
		} else {
			w.cfg.CommitInterval = 20 * time.Millisecond
		}
		s, _ := w.launchUpTo(20)
		if w.mode == withRun { // The other keys go on, so this commit has ranges.
			s.until("it commits up to the gate", func() bool { return w.results.len() >= 52 && s.Status().Partitions[0].Committed == 20 })
		}
		w.crash(s)
		w.finish(w.sent)
		w.expectAtLeastOnce(w.sent)
		w.expectCommitted(w.cfg.Group, tp(w.in, 0), 60)
	})
}

func TestBehaviourALostSessionEndsTheWorkAndSkipsNothing(t *testing.T) {
	inEachWay(t, everyMode, 1, func(w *way) {
		w.send(0, 30, "abc")
		var lost atomic.Bool
		w.cfg.Hooks.Lost = func(context.Context, []metadata.TopicPartition) error {
			lost.Store(true)
			return nil
		}
		s, gate := w.launchUpTo(10)
		w.expel(s.Status().Group.MemberID)
		if w.mode == withPoll {
			gate.open() // Its commit gives ErrNotOwned, and the loop carries on.
		} else {
			s.until("the handler is cancelled", func() bool { return gate.ctx.Err() != nil })
		}
		s.until("the hook has run", lost.Load)
		w.send(0, 5, "abc")
		w.awaitResults(s, w.sent)
		s.shutDown()
		w.expectAtLeastOnce(w.sent)
	})
}

func TestBehaviourAFailureStopsAtItsRecord(t *testing.T) {
	inEachWay(t, everyMode, 1, func(w *way) {
		w.send(0, 90, "abc")
		stopsAt := func(offset int64, fail func() error) error {
			err := w.launch(onEach(func(_ context.Context, m consumer.Message) error {
				if m.Offset == offset {
					return fail()
				}
				if m.Offset%3 == 0 {
					time.Sleep(time.Millisecond) // This key is far behind when the other fails.
				}
				return nil
			})).end()
			if !errors.Is(err, errBoom) {
				w.Fatalf("it ended with %v", err)
			}
			w.expectNotPast(offset)
			if w.mode != withRunBatch { // There the whole batch has failed.
				w.expectCommitted(w.cfg.Group, tp(w.in, 0), offset)
			}
			at, ok := errors.AsType[*consumer.Error](err)
			if w.mode != withPoll && (!ok || at.TopicPartition != tp(w.in, 0) || at.Offset != w.committed(w.cfg.Group, at.TopicPartition)) {
				w.Errorf("%v does not name the first record that is left", err)
			}
			return err
		}
		_ = stopsAt(32, func() error { return errBoom })
		if w.mode != withPoll {
			err := stopsAt(62, func() error { panic(errBoom) })
			if panicked, ok := errors.AsType[*consumer.PanicError](err); !ok || !bytes.Contains(panicked.Stack, []byte("behaviour_guarantees_test.go")) {
				w.Errorf("%v lacks the stack of the panic", err)
			}
			w.cfg.Concurrency = 1
			_ = stopsAt(80, func() error { return errBoom })
		}
		w.finish(w.sent)
		w.expectAtLeastOnce(w.sent)
	})
}

func TestBehaviourWorkThatOutlastsAStopIsReportedAndComesAgain(t *testing.T) {
	inEachWay(t, handlerModes, 1, func(w *way) {
		w.send(0, 20, "abc")
		patient := w.cfg
		w.cfg.DrainTimeout = 50 * time.Millisecond
		s, _ := w.launchUpTo(5)
		s.cancel()
		err := s.end()
		report, ok := errors.AsType[*consumer.DrainError](err)
		if !ok || !slices.ContainsFunc(report.Repeats, func(r consumer.Repeat) bool { return r.TopicPartition == tp(w.in, 0) && r.From <= 5 && 5 <= r.Through }) {
			w.Errorf("it ended with %v", err)
		}
		w.expectNotPast(5)
		w.cfg = patient
		w.finish(w.sent)
		w.expectAtLeastOnce(w.sent)
	})
}

func TestBehaviourStoppingInOrderFinishesWhatHasStarted(t *testing.T) {
	inEachWay(t, everyMode, 1, func(w *way) {
		w.send(0, 10, "a")
		w.cfg.StuckAfter = 50 * time.Millisecond
		s, gate := w.launchUpTo(9)
		s.until("the status shows the handler", func() bool { return errors.Is(s.Status().Reason, consumer.ErrStuck) })
		s.cancel()
		gate.open()
		w.must(s.wait())
		w.expectCommitted(w.cfg.Group, tp(w.in, 0), 10)
		w.expectOnce(w.sent)

		w.must(errors.Join(s.Close(w.ctx), s.Close(w.ctx)))
		w.must(errors.Join(s.producer.Close(w.ctx), s.producer.Close(w.ctx)))
		w.must(errors.Join(s.rig.client.Close(), s.rig.client.Close()))
		if _, err := s.Poll(w.ctx); !errors.Is(err, ottla.ErrClosed) {
			w.Errorf("Poll after Close: %v", err)
		}
	})
}

func TestBehaviourLatestMissesNothingThatArrivesAfterItWasReady(t *testing.T) {
	inEachWay(t, everyMode, 2, func(w *way) {
		w.cfg.Start = consumer.Latest()
		w.send(0, 3, "a")
		var owed []string
		for _, end := range []func(*service){(*service).shutDown, w.crash} {
			w.cfg.Group = w.cluster.Group(w.T)
			s := w.launch(program{})
			s.awaitReadyOn(2)
			end(s)
			owed = slices.Concat(owed, w.send(0, 2, "a"), w.send(1, 2, "a"))
			s = w.launch(program{})
			s.awaitReadyOn(2)
			if status := s.Status(); status.Lag == 0 && status.Partitions[0].Position < 5 {
				w.Errorf("it is ready with no lag at %v", status.Partitions)
			}
			w.awaitResults(s, owed)
			s.shutDown()
		}
		w.expectOnce(owed)
	})
}

// A handler of the old topic finishes once the new one has passed its offset.
func TestBehaviourARecreatedTopicIsReadFromItsStart(t *testing.T) {
	inEachWay(t, everyMode, 1, func(w *way) {
		w.cluster.Need(w.T, testcluster.TopicIDs)
		operator := admin.New(w.client)
		defer operator.Close()
		recreate := func(count int) []string {
			w.must(operator.DeleteTopics(w.ctx, w.in))
			w.cluster.CreateTopic(w.T, w.in, 1)
			w.rig = w.connect(w.T) // The test's own writes are not what is tested.
			return w.send(0, count, "abc")
		}

		w.send(0, 10, "abc")
		s, gate := w.launchUpTo(9)
		second := recreate(20)
		gate.open()
		w.awaitResults(s, second)
		s.shutDown()
		w.expectCommitted(w.cfg.Group, tp(w.in, 0), 20)

		// This time the commit is that of a stop, and another member comes upon it.
		w.send(0, 5, "abc")
		s, gate = w.launchUpTo(24)
		third := recreate(40)
		s.cancel()
		gate.open()
		w.must(s.end())
		w.finish(third)
		w.expectCommitted(w.cfg.Group, tp(w.in, 0), 40)
	})
}

func TestBehaviourAMessageWhoseResultIsRefusedIsNotCommitted(t *testing.T) {
	inEachWay(t, everyMode, 1, func(w *way) { refuseAResult(w, program{}) })
}

func TestBehaviourBeforeCommitHearsOfARefusalThatAnotherFlushHasTaken(t *testing.T) {
	inEachWay(t, []readMode{withRun, withRunBatch}, 1, func(w *way) { refuseAResult(w, program{detached: true}) })
}

func refuseAResult(w *way, p program) {
	w.send(0, 12, "abc")
	p.edit = func(m consumer.Message, result *ottla.Record) {
		if m.Offset == 5 {
			result.Value = make([]byte, resultLimit)
		}
	}
	s := w.launch(p)
	if p.detached {
		s.until("another caller is told of the failure", func() bool { return s.producer.Flush(w.ctx) != nil })
		s.cancel()
	}
	if err := s.end(); !errors.Is(err, protocol.ErrMessageTooLarge) {
		w.Errorf("it ended with %v", err)
	}
	w.expectNotPast(5)
	w.finish(w.sent)
	w.expectAtLeastOnce(w.sent)
}

func TestBehaviourAPositionThatHasGoneIsReportedOrWithNoResetStopsTheConsumer(t *testing.T) {
	inEachWay(t, everyMode, 1, func(w *way) {
		before := w.send(0, 3, "a")
		w.finish(before)
		left := w.send(0, 7, "a")[4:]
		operator := admin.New(w.client)
		defer operator.Close()
		w.must(operator.DeleteRecords(w.ctx, map[metadata.TopicPartition]int64{tp(w.in, 0): 7}))

		w.cfg.OutOfRange = consumer.NoReset
		err := w.launch(program{}).end()
		if at, ok := errors.AsType[*consumer.Error](err); !ok || at.Offset != 3 || !errors.Is(err, protocol.ErrOffsetOutOfRange) {
			w.Errorf("with NoReset it ended with %v", err)
		}
		w.expectCommitted(w.cfg.Group, tp(w.in, 0), 3)

		var resets []consumer.Reset
		w.cfg.OutOfRange = consumer.ResetToEarliest
		w.cfg.Hooks.Reset = func(_ context.Context, reset consumer.Reset) error {
			resets = append(resets, reset)
			return nil
		}
		s := w.launch(program{})
		w.awaitResults(s, left)
		if status := s.Status(); status.Missed != 4 || status.Partitions[0].Missed != 4 {
			w.Errorf("the status counts %d missed records, and %d in the partition; want 4", status.Missed, status.Partitions[0].Missed)
		}
		s.shutDown()
		if len(resets) != 1 || resets[0].From != 3 || resets[0].To != 7 || !errors.Is(resets[0].Cause, protocol.ErrOffsetOutOfRange) {
			w.Errorf("the hook was told of %v", resets)
		}
		s.rig.expectLogged(w.in, "from=3", "to=7")
		w.expectOnce(slices.Concat(before, left))
	})
}

func TestBehaviourARecordThatKeepsFailingIsDeadLetteredOrSkipped(t *testing.T) {
	const large = 1_048_000 // It fits a default topic, but not with the headers of a dead letter.
	noise := make([]byte, large)
	_, _ = rand.Read(noise)
	written := time.Now().Truncate(time.Second)
	bad := []ottla.Record{
		{Key: []byte("bad"), Value: []byte("small"), Headers: []ottla.Header{{Key: "trace", Value: []byte("1")}}, Time: written},
		{Key: []byte("bad"), Value: bytes.Repeat([]byte("a"), large)},
		{Key: []byte("bad"), Value: noise},
	}
	cause := errors.New(strings.Repeat("boom ", 200))
	picky := onEach(func(_ context.Context, m consumer.Message) error {
		if string(m.Key) == "bad" {
			return cause
		}
		return nil
	})

	inEachWay(t, handlerModes, 1, func(w *way) {
		dead := w.cluster.Topic(w.T, 1)
		w.send(0, 2, "ab")
		w.write(tp(w.in, 0), bad...)
		w.send(0, 2, "ab")
		w.cfg.Failure = consumer.FailurePolicy{Attempts: 2, MinBackoff: time.Millisecond, DeadLetterTopic: dead}
		s := w.launch(picky)
		var received tally
		w.run(w.consumer(consumer.Config{Topics: []string{dead}}), received.handle)
		s.until("the dead letters are written", func() bool { return received.len() >= len(bad) })
		w.awaitResults(s, w.sent)
		s.shutDown()
		w.expectCommitted(w.cfg.Group, tp(w.in, 0), 7)

		letters := received.all()
		want := map[string]string{
			"trace": "1", "dead-letter-topic": w.in, "dead-letter-partition": "0", "dead-letter-offset": "2", "dead-letter-group": w.cfg.Group,
			"dead-letter-attempts": "2", "dead-letter-time": written.UTC().Format(time.RFC3339), "dead-letter-error": cause.Error(),
		}
		got := headersOf(letters[0])
		if w.mode == withRunBatch { // It is also tried alone.
			want["dead-letter-attempts"] = got["dead-letter-attempts"]
		}
		if diff := cmp.Diff(want, got); diff != "" || string(letters[0].Key) != "bad" || string(letters[0].Value) != "small" {
			w.Errorf("the first dead letter is %q = %.20q, and its headers differ by:\n%s", letters[0].Key, letters[0].Value, diff)
		}
		if w.mode != withTransactions && !bytes.Equal(letters[1].Value, bad[1].Value) { // There the producer chooses the codec.
			w.Errorf("the dead letter that fits once it is compressed has %d bytes", len(letters[1].Value))
		}
		got = headersOf(letters[2])
		if letters[2].Value == nil || len(letters[2].Value) > 0 || got["dead-letter-offset"] != "4" || got["dead-letter-omitted"] != "value" {
			w.Errorf("the dead letter that cannot fit has the value %.20q (null: %t) and the headers %.100q", letters[2].Value, letters[2].Value == nil, got)
		}

		w.write(tp(w.in, 0), bad[0])
		w.send(0, 1, "a")
		w.cfg.Failure = consumer.FailurePolicy{Skip: true}
		s = w.launch(picky)
		w.awaitResults(s, w.sent)
		s.shutDown()
		s.rig.expectLogged(w.in, "offset=7", "boom")
		w.expectCommitted(w.cfg.Group, tp(w.in, 0), 9)
		w.expectOnce(w.sent)
		if received.len() != len(bad) {
			w.Errorf("there are %d dead letters, want %d", received.len(), len(bad))
		}
	})
}

func headersOf(m consumer.Message) map[string]string {
	all := map[string]string{}
	for _, h := range m.Headers {
		all[h.Key] = string(h.Value)
	}
	return all
}

// table keeps rows and offsets together, as one SQL transaction would, and takes any row or offset that it is given.
type table struct {
	mu   sync.Mutex
	rows []string
	next map[metadata.TopicPartition]ottla.Offset
}

func (t *table) Load(context.Context, []metadata.TopicPartition) (map[metadata.TopicPartition]ottla.Offset, error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	return maps.Clone(t.next), nil
}

func (t *table) Save(_ context.Context, offsets map[metadata.TopicPartition]ottla.Offset) error {
	t.mu.Lock()
	defer t.mu.Unlock()
	maps.Copy(t.next, offsets)
	return nil
}

func (t *table) insert(messages []consumer.Message) {
	t.mu.Lock()
	defer t.mu.Unlock()
	for _, m := range messages {
		t.rows = append(t.rows, string(m.Value))
		t.next[m.TopicPartition()] = m.Next()
	}
}

func TestBehaviourASinkThatKeepsItsOwnOffsetsGetsEachRowOnce(t *testing.T) {
	inEachWay(t, []readMode{withRun, withRunBatch}, 1, func(w *way) {
		db := &table{next: map[metadata.TopicPartition]ottla.Offset{}}
		w.cfg.Offsets, w.cfg.CommitInterval = db, 10*time.Millisecond
		w.cfg.Failure = consumer.FailurePolicy{Skip: true, MinBackoff: 20 * time.Millisecond}
		var wasDown atomic.Bool
		sink := program{work: func(_ context.Context, messages []consumer.Message) error {
			switch offsets := offsetsOf(messages); {
			case slices.Contains(offsets, 20) && !wasDown.Swap(true):
				return consumer.Outage(errBoom)
			case slices.Contains(offsets, 49):
				return errBoom
			}
			db.insert(messages)
			return nil
		}}
		for _, end := range []int64{50, 100} { // The first life ends on the record that is skipped.
			w.send(0, 50, "abcdefghijklmnopqrstuvwxyz")
			s := w.launch(sink)
			s.until("the database has the position", func() bool {
				next, _ := db.Load(w.ctx, nil)
				return next[tp(w.in, 0)].Offset == end
			})
			s.shutDown()
		}
		w.expectValues(db.rows, slices.Delete(w.sent, 49, 50))
		w.expectCommitted(w.cfg.Group, tp(w.in, 0), -1)
	})
}
