package consumer_test

// A promise of docs/guarantees.md is written once, as a test of a way to read.
// Whatever the way, the service under test copies its input to a topic of
// results, and the tests judge what a reader of committed records finds there.

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ottla/ottla"
	"github.com/ottla/ottla/consumer"
	"github.com/ottla/ottla/group"
	"github.com/ottla/ottla/internal/testkit/testcluster"
	"github.com/ottla/ottla/metadata"
	"github.com/ottla/ottla/producer"
	"github.com/ottla/ottla/protocol"
)

type readMode string

const (
	withPoll         readMode = "Poll"
	withRun          readMode = "Run"
	withRunBatch     readMode = "RunBatch"
	withTransactions readMode = "RunTransactions"
)

var (
	everyMode    = []readMode{withPoll, withRun, withRunBatch, withTransactions}
	handlerModes = everyMode[1:]
)

// resultLimit is the size of the largest batch that a topic of results takes.
const resultLimit = 300_000

// way is one mode under one group protocol, with topics and a group of its own.
type way struct {
	*rig
	cluster *testcluster.Cluster
	mode    readMode
	in, out string
	// cfg is that of the services which start from now on.
	cfg consumer.Config

	sent    []string // It has the values in the input, each of which is unique.
	results tally
}

// inEachWay runs a test in some modes, under both protocols, on an input of so many partitions.
// The subtests mostly wait, so they all run at once whatever -parallel says.
func inEachWay(t *testing.T, modes []readMode, partitions int, test func(*way)) {
	t.Parallel()
	cluster := testcluster.Start(t)
	var running sync.WaitGroup
	for name, membership := range map[string]group.Protocol{"classic": group.Classic, "kip848": group.Consumer} {
		for _, mode := range modes {
			running.Go(func() {
				t.Run(fmt.Sprint(mode, "-", name), func(t *testing.T) { test(newWay(t, cluster, mode, membership, partitions)) })
			})
		}
	}
	running.Wait()
}

func newWay(t *testing.T, cluster *testcluster.Cluster, mode readMode, membership group.Protocol, partitions int) *way {
	if membership == group.Consumer {
		cluster.Need(t, testcluster.ConsumerProtocol)
	}
	if mode == withTransactions {
		cluster.Need(t, testcluster.TransactionalOffsets)
	}
	w := &way{cluster: cluster, mode: mode, in: cluster.Topic(t, partitions), out: cluster.Topic(t, 1, fmt.Sprint("max.message.bytes=", resultLimit))}
	w.rig = w.connect(t)
	w.cfg = consumer.Config{Group: cluster.Group(t), Topics: []string{w.in}, Membership: group.Config{Protocol: membership}}
	if mode != withPoll {
		w.cfg.Concurrency = 4
		w.cfg.CommitInterval = time.Hour // No periodic commit hides a missing one.
	}
	w.run(w.consumer(consumer.Config{Topics: []string{w.out}}), w.results.handle)
	return w
}

// connect returns a new client, as another process would have.
func (w *way) connect(t *testing.T) *rig {
	cfg := w.cluster.Config()
	cfg.Metadata = metadata.Config{RefreshBackoff: 20 * time.Millisecond}
	r := newRig(t, cfg)
	r.maxWait = 200 * time.Millisecond
	return r
}

// send writes records to a partition of the input, with keys that cycle through some letters, and returns their values.
func (w *way) send(partition, count int, letters string) []string {
	w.Helper()
	first := len(w.sent)
	records := make([]ottla.Record, count)
	for i := range records {
		w.sent = append(w.sent, fmt.Sprintf("%05d", len(w.sent)))
		records[i] = ottla.Record{Key: fmt.Appendf(nil, "%d%c", partition, letters[i%len(letters)]), Value: []byte(w.sent[first+i])}
	}
	w.write(tp(w.in, partition), records...)
	return slices.Clone(w.sent[first:])
}

// service is one running copy of the program under test.
type service struct {
	*consumer.Consumer
	*background
	rig      *rig
	producer *producer.Producer
}

// program is what a service does with its messages. The zero value only copies them.
type program struct {
	id string // It tells the transactional ids of services apart that run at the same time.
	// work comes first. Only RunBatch gives it more than one message.
	work consumer.BatchHandler
	// edit may change a result before it is enqueued.
	edit func(consumer.Message, *ottla.Record)
	// detached enqueues under a context that is not the handler's, and flushes in BeforeCommit.
	detached bool
}

// onEach returns a program whose work is done on one message after another.
func onEach(work consumer.Handler) program {
	return program{work: func(ctx context.Context, messages []consumer.Message) error {
		for _, m := range messages {
			if err := work(ctx, m); err != nil {
				return err
			}
		}
		return nil
	}}
}

type enqueuer interface {
	Enqueue(context.Context, ottla.Record, func(producer.Receipt, error)) error
}

func (w *way) handle(ctx context.Context, p program, to enqueuer, messages ...consumer.Message) error {
	if p.work != nil {
		if err := p.work(ctx, messages); err != nil {
			return err
		}
	}
	if p.detached {
		ctx = w.ctx
	}
	for _, m := range messages {
		result := ottla.Record{Topic: w.out, Key: m.Key, Value: m.Value}
		if p.edit != nil {
			p.edit(m, &result)
		}
		if err := to.Enqueue(ctx, result, nil); err != nil {
			return err
		}
	}
	return nil
}

// launch starts a service in the way's mode.
func (w *way) launch(p program) *service {
	w.Helper()
	s := &service{rig: w.connect(w.T)}
	s.producer = s.rig.producer(producer.Config{})
	cfg := w.cfg
	if p.detached {
		cfg.BeforeCommit = s.producer.Flush
	}
	s.Consumer = s.rig.consumer(cfg)
	one := func(ctx context.Context, m consumer.Message) error { return w.handle(ctx, p, s.producer, m) }
	switch w.mode {
	case withPoll:
		s.background = s.rig.start(func(ctx context.Context) error { return s.pollUntil(ctx, one) })
	case withRun:
		s.background = s.rig.run(s.Consumer, one)
	case withRunBatch:
		s.background = s.rig.start(func(ctx context.Context) error {
			return s.RunBatch(ctx, consumer.BatchLimits{Size: 8, Wait: time.Millisecond}, func(ctx context.Context, messages []consumer.Message) error {
				return w.handle(ctx, p, s.producer, messages...)
			})
		})
	case withTransactions:
		transactional := s.rig.transactional(cfg.Group+p.id, producer.Config{})
		s.background = s.rig.start(func(ctx context.Context) error {
			return s.RunTransactions(ctx, transactional, func(ctx context.Context, tx *producer.Tx, m consumer.Message) error {
				return w.handle(ctx, p, tx, m)
			})
		})
	}
	return s
}

// pollUntil is a careful loop: it commits after the work and its results, hands back
// a message that fails, and finishes the message in hand when it is told to stop.
func (s *service) pollUntil(ctx context.Context, handle consumer.Handler) error {
	for {
		batch, err := s.Poll(ctx)
		if ctx.Err() != nil {
			return nil
		} else if err != nil {
			return err
		}
		var failure error
		for m := range batch.All() {
			if failure = handle(s.rig.ctx, m); failure != nil {
				failure = errors.Join(failure, batch.Unread(m))
			}
			if failure != nil || ctx.Err() != nil {
				break
			}
		}
		if err := s.producer.Flush(s.rig.ctx); err != nil {
			return err
		}
		if err := s.Commit(s.rig.ctx, batch); err != nil && !errors.Is(err, consumer.ErrNotOwned) {
			return err
		}
		if failure != nil {
			return failure
		}
	}
}

// end waits for the service to return, and closes all that it has in the order of the manual.
func (s *service) end() error {
	s.rig.Helper()
	err := s.wait()
	s.rig.must(s.Close(s.rig.ctx))
	_ = s.producer.Close(s.rig.ctx) // It repeats the failures that the consumer has returned.
	s.rig.must(s.rig.client.Close())
	return err
}

// shutDown stops the service cleanly.
func (s *service) shutDown() {
	s.rig.Helper()
	s.cancel()
	s.rig.must(s.end())
}

// until is await for something that a service must stay alive for.
func (s *service) until(what string, done func() bool) {
	s.rig.Helper()
	s.rig.await(what, func() bool {
		select {
		case <-s.done:
			s.rig.Fatalf("the service ended before %s, with: %v", what, s.err)
		default:
		}
		return done()
	})
}

func (s *service) awaitReadyOn(partitions int) {
	s.rig.Helper()
	s.until(fmt.Sprintf("it is ready on %d partitions", partitions), func() bool {
		status := s.Status()
		return status.Ready && len(status.Partitions) == partitions
	})
}

// crash ends a service with no word to the cluster, and spares the test the wait for its session to end.
func (w *way) crash(s *service) {
	w.Helper()
	member := s.Status().Group.MemberID
	w.must(s.rig.client.Close())
	w.expel(member)
}

// expel removes a member from the group, as the end of its session would.
func (w *way) expel(member string) {
	w.Helper()
	coordinator := w.cluster.Coordinator(w.T, w.cfg.Group)
	if w.cfg.Membership.Protocol == group.Consumer {
		leave := kmsg.NewPtrConsumerGroupHeartbeatRequest()
		leave.Group, leave.MemberID, leave.MemberEpoch = w.cfg.Group, member, -1
		w.must(protocol.ErrorFor(coordinator.Do(w.T, leave).(*kmsg.ConsumerGroupHeartbeatResponse).ErrorCode))
		return
	}
	leave := &kmsg.LeaveGroupRequest{Version: 2, Group: w.cfg.Group, MemberID: member}
	w.must(protocol.ErrorFor(coordinator.Do(w.T, leave).(*kmsg.LeaveGroupResponse).ErrorCode))
}

// awaitResults waits until each of some values has a result.
func (w *way) awaitResults(s *service, values []string) {
	w.Helper()
	missing, seen := map[string]bool{}, 0
	for _, value := range values {
		missing[value] = true
	}
	defer func() {
		if len(missing) > 0 {
			w.Logf("%d of %d values have no result", len(missing), len(values))
		}
	}()
	s.until("every value has a result", func() bool {
		if w.results.len() > seen {
			all := w.results.all()
			for _, m := range all[seen:] {
				delete(missing, string(m.Value))
			}
			seen = len(all)
		}
		return len(missing) == 0
	})
}

// allResults returns every result that has been written, once no service is running.
func (w *way) allResults() []consumer.Message {
	w.Helper()
	end, err := w.producer(producer.Config{}).Send(w.ctx, ottla.Record{Topic: w.out})
	w.must(err)
	w.await("the results have been read", func() bool { return slices.Contains(offsetsOf(w.results.all()), end.Offset) })
	return slices.DeleteFunc(w.results.all(), func(m consumer.Message) bool { return m.Value == nil })
}

func valuesOf(messages []consumer.Message) (values []string) {
	for _, m := range messages {
		values = append(values, string(m.Value))
	}
	return values
}

// expectOnce wants exactly one result for each value and no other, in order for each key.
func (w *way) expectOnce(values []string) {
	w.Helper()
	results := w.allResults()
	last := map[string]string{}
	for _, m := range results {
		if before := last[string(m.Key)]; before >= string(m.Value) {
			w.Fatalf("the key %s has the result %s after %s", m.Key, m.Value, before)
		}
		last[string(m.Key)] = string(m.Value)
	}
	w.expectValues(slices.Sorted(slices.Values(valuesOf(results))), values)
}

// expectAtLeastOnce is expectOnce for transactions. In the other modes a result may repeat.
func (w *way) expectAtLeastOnce(values []string) {
	w.Helper()
	if w.mode == withTransactions {
		w.expectOnce(values)
		return
	}
	w.expectValues(slices.Compact(slices.Sorted(slices.Values(valuesOf(w.allResults())))), values)
}

func (w *way) expectValues(got, want []string) {
	w.Helper()
	if !slices.Equal(got, want) {
		w.Fatalf("the %d results are %.300s\nwant these %d: %.300s", len(got), strings.Join(got, " "), len(want), strings.Join(want, " "))
	}
}

// finish has a new service handle what is left of some values.
func (w *way) finish(values []string) {
	w.Helper()
	s := w.launch(program{})
	w.awaitResults(s, values)
	s.shutDown()
}

// expectNotPast wants the commit of the first partition to leave an offset to be read.
func (w *way) expectNotPast(offset int64) {
	w.Helper()
	if got := w.committed(w.cfg.Group, tp(w.in, 0)); got > offset {
		w.Fatalf("%d is committed, and the record at %d is not finished", got, offset)
	}
}

// gate holds up the first handler that comes to an offset.
type gate struct {
	offset          int64
	once            sync.Once
	reached, opened chan struct{}
	open            func()
	ctx             context.Context // It is that of the handler, once the gate is reached.
}

func newGate(offset int64) *gate {
	g := &gate{offset: offset, reached: make(chan struct{}), opened: make(chan struct{})}
	g.open = sync.OnceFunc(func() { close(g.opened) })
	return g
}

// pass fails if the handler's context ends before the gate opens.
func (g *gate) pass(ctx context.Context, m consumer.Message) error {
	first := false
	if m.Offset == g.offset {
		g.once.Do(func() { first = true })
	}
	if !first {
		return nil
	}
	g.ctx = ctx
	close(g.reached)
	select {
	case <-g.opened:
	case <-ctx.Done():
	}
	return ctx.Err()
}

// launchUpTo starts a service, and returns once a handler is held up at an offset.
func (w *way) launchUpTo(offset int64) (*service, *gate) {
	w.Helper()
	g := newGate(offset)
	s := w.launch(onEach(g.pass))
	w.Cleanup(g.open)
	s.until("a handler is at the gate", func() bool {
		select {
		case <-g.reached:
			return true
		default:
			return false
		}
	})
	return s, g
}
