package interop_test

import (
	"context"
	"encoding/binary"
	"log/slog"
	"math/rand/v2"
	"net"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/ottla/ottla"
	"github.com/ottla/ottla/internal/testkit/testcluster"
	"github.com/ottla/ottla/interop/child"
	"github.com/ottla/ottla/interop/ottlaproc"
	"github.com/ottla/ottla/metadata"
	"github.com/ottla/ottla/producer"
)

// killable is an `ottla broker` process on one data directory. Each life has a
// free port of its own, and dial leads to the present one.
type killable struct {
	binary, data string
	process      atomic.Pointer[ottlaproc.Broker]
}

func (k *killable) start(t *testing.T) {
	t.Helper()
	process, err := ottlaproc.Start(testContext(t), k.binary, "--data", k.data, "--set", "log.segment.bytes=200000",
		"--set", "log.initial.task.delay.ms=0", "--set", "log.flush.offset.checkpoint.interval.ms=20")
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { process.Close() })
	k.process.Store(process)
}

func (k *killable) dial(ctx context.Context, network, _ string) (net.Conn, error) {
	process := k.process.Load()
	select {
	case <-process.Done():
		return nil, &net.OpError{Op: "dial", Net: network, Err: syscall.ECONNREFUSED} // its port may be someone else's by now
	default:
		return new(net.Dialer).DialContext(ctx, network, process.Addrs()[0])
	}
}

// numberedStream writes 0, 1, 2 and so on to a topic of one partition, so each number belongs at its own offset.
type numberedStream struct {
	topic    string
	send     func(value []byte, done func(offset int64, err error))
	window   chan struct{} // a token for each record without an answer
	progress chan struct{}
	sent     int64
}

func (s *numberedStream) run(ctx context.Context, t *testing.T) {
	for ; ; s.sent++ {
		select {
		case s.window <- struct{}{}:
		case <-ctx.Done():
			for range cap(s.window) {
				s.window <- struct{}{}
			}
			return
		}
		number := s.sent
		s.send(binary.BigEndian.AppendUint64(make([]byte, 92), uint64(number)), func(offset int64, err error) {
			if (err != nil || offset != number) && !t.Failed() {
				t.Errorf("%s: record %d was answered with offset %d and error %v", s.topic, number, offset, err)
			}
			select {
			case s.progress <- struct{}{}:
			default:
			}
			<-s.window
		})
	}
}

func (s *numberedStream) awaitProgress(ctx context.Context, t *testing.T) {
	for range 2 { // the first may be from before
		select {
		case <-s.progress:
		case <-ctx.Done():
			t.Errorf("%s: nothing is acknowledged", s.topic)
		}
	}
}

func (s *numberedStream) verify(t *testing.T, cluster *testcluster.Cluster) {
	client, ctx := connectFranz(t, cluster, kgo.ConsumeTopics(s.topic)), testContext(t)
	ends, err := kadm.NewClient(client).ListEndOffsets(ctx, s.topic)
	if end := ends[s.topic][0].Offset; err != nil || end != s.sent {
		t.Fatalf("%s: %d records were acknowledged and the log has %d: %v", s.topic, s.sent, end, err)
	}
	for next := int64(0); next < s.sent; {
		for _, r := range pollFranzFor(ctx, t, client, 1) {
			if number := int64(binary.BigEndian.Uint64(r.Value[92:])); number != next || r.Offset != next {
				t.Fatalf("%s: record %d is at offset %d, where %d belongs", s.topic, number, r.Offset, next)
			}
			next++
		}
	}
	t.Logf("%s: %d records", s.topic, s.sent)
}

func franzStream(t *testing.T, k *killable, cluster *testcluster.Cluster) *numberedStream {
	s, ctx := &numberedStream{topic: cluster.Topic(t, 1)}, testContext(t)
	client := connectFranz(t, cluster, kgo.Dialer(k.dial), kgo.ProducerLinger(0), kgo.ProducerBatchMaxBytes(4096),
		kgo.MetadataMinAge(10*time.Millisecond), kgo.RetryBackoffFn(func(int) time.Duration { return 5 * time.Millisecond }))
	s.send = func(value []byte, done func(int64, error)) {
		client.Produce(ctx, &kgo.Record{Topic: s.topic, Value: value}, func(r *kgo.Record, err error) { done(r.Offset, err) })
	}
	return s
}

func ottlaStream(t *testing.T, k *killable, cluster *testcluster.Cluster) *numberedStream {
	s, ctx := &numberedStream{topic: cluster.Topic(t, 1)}, testContext(t)
	client, err := ottla.Connect(ctx, ottla.Config{
		Brokers: cluster.Addrs(), Dial: k.dial, Logger: slog.New(slog.DiscardHandler),
		Metadata: metadata.Config{RefreshBackoff: 5 * time.Millisecond},
	})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { client.Close() })
	p, err := producer.New(client, producer.Config{Linger: -1, BatchBytes: 4096})
	if err != nil {
		t.Fatal(err)
	}
	s.send = func(value []byte, done func(int64, error)) {
		err := p.Enqueue(ctx, ottla.Record{Topic: s.topic, Value: value}, func(r producer.Receipt, err error) { done(r.Offset, err) })
		if err != nil {
			done(-1, err)
		}
	}
	return s
}

func TestFiftyKillsUnderIdempotentProducersLoseAndRepeatNothing(t *testing.T) {
	ctx := testContext(t)
	binary := ottlaCommand.path(t)
	k := &killable{binary: binary, data: t.TempDir()}
	k.start(t)
	cluster := testcluster.At(k.process.Load().Addrs())
	streams := []*numberedStream{franzStream(t, k, cluster), ottlaStream(t, k, cluster)}

	producing, stop := context.WithCancel(ctx)
	var producers sync.WaitGroup
	defer producers.Wait()
	defer stop()
	for _, s := range streams {
		s.window, s.progress = make(chan struct{}, 200), make(chan struct{}, 1)
		producers.Go(func() { s.run(producing, t) })
	}
	random := rand.New(rand.NewPCG(1, 2))
	for life := range 50 {
		for _, s := range streams {
			s.awaitProgress(ctx, t)
		}
		time.Sleep(time.Duration(random.IntN(20_000)) * time.Microsecond) // only varies where the kill lands
		process := k.process.Load()
		process.Kill()
		if t.Failed() {
			t.Fatalf("in life %d the broker logged:\n%s", life, child.Tail(process.Output()))
		}
		k.start(t)
	}
	stop()
	producers.Wait()
	for _, s := range streams {
		s.verify(t, testcluster.At(k.process.Load().Addrs()))
	}
}
