package main

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"runtime"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/ottla/ottla"
	"github.com/ottla/ottla/producer"
)

const defaultBufferSize = 32 << 20

func init() {
	register("stalled", "a producer's live heap when the broker stops answering, with default settings", stalledProducers)
}

// stalledClient produces until a record has waited a while for room, and returns with all of them still buffered.
type stalledClient func(ctx context.Context, c *cluster, w *plug, topic string, value []byte) (taken int, stop func(), err error)

func stalledProducers(ctx context.Context, e *env) error {
	c, err := e.startCluster(ctx)
	if err != nil {
		return err
	}
	rows := []string{"partitions\tvalue\tOttla: records\tlive heap\tof its buffer\tfranz-go: records\tlive heap"}
	for _, partitions := range []int{6, e.size(5000, 50)} {
		topic, err := c.topic(ctx, partitions)
		if err != nil {
			return err
		}
		for _, size := range []int{100, 900 << 10} {
			taken, heap, err := stalledHeap(ctx, c, topic, size, stallOttla)
			peerTaken, peerHeap, peerErr := stalledHeap(ctx, c, topic, size, stallFranz(e.size(2<<30, 64<<20)))
			if err := errors.Join(err, peerErr); err != nil {
				return err
			}
			rows = append(rows, fmt.Sprintf("%d\t%d B\t%d\t%.1f MiB\t%.2fx\t%d\t%.1f MiB",
				partitions, size, taken, heap/(1<<20), heap/defaultBufferSize, peerTaken, peerHeap/(1<<20)))
		}
	}
	e.table(rows...)
	e.printf("\nThe heap includes the client and its metadata. franz-go is stopped if it reaches %d MiB.\n", e.size(2048, 64))
	return nil
}

func stalledHeap(ctx context.Context, c *cluster, topic string, size int, client stalledClient) (taken int, heap float64, err error) {
	var before, after runtime.MemStats
	value := make([]byte, size)
	runtime.GC()
	runtime.GC() // the second empties the pools
	runtime.ReadMemStats(&before)
	taken, stop, err := client(ctx, c, new(plug), topic, value)
	if err != nil {
		return 0, 0, err
	}
	defer stop()
	runtime.GC()
	runtime.ReadMemStats(&after)
	return taken, float64(after.HeapAlloc) - float64(before.HeapAlloc), nil
}

const stallPatience = 200 * time.Millisecond

func stallKey(n int) []byte { return binary.BigEndian.AppendUint64(make([]byte, 8, 16), uint64(n)) }

func stallOttla(ctx context.Context, c *cluster, w *plug, topic string, value []byte) (int, func(), error) {
	client, err := ottla.Connect(ctx, ottla.Config{Brokers: c.addrs, Dial: w.dial, Logger: slog.New(slog.DiscardHandler)})
	if err != nil {
		return 0, nil, err
	}
	p, err := producer.New(client, producer.Config{})
	if err == nil {
		_, err = p.Send(ctx, ottla.Record{Topic: topic})
	}
	w.stalled.Store(true)
	for taken := 0; err == nil; taken++ {
		limited, cancel := context.WithTimeout(ctx, stallPatience)
		err = p.Enqueue(limited, ottla.Record{Topic: topic, Key: stallKey(taken), Value: value}, func(producer.Receipt, error) {})
		cancel()
		if errors.Is(err, producer.ErrBufferFull) {
			return taken, func() { client.Close() }, nil
		}
	}
	client.Close()
	return 0, nil, err
}

func stallFranz(most int) stalledClient {
	return func(ctx context.Context, c *cluster, w *plug, topic string, value []byte) (int, func(), error) {
		client, err := kgo.NewClient(kgo.SeedBrokers(c.addrs...), kgo.Dialer(w.dial))
		if err != nil {
			return 0, nil, err
		}
		if err := client.ProduceSync(ctx, &kgo.Record{Topic: topic}).FirstErr(); err != nil {
			client.Close()
			return 0, nil, err
		}
		w.stalled.Store(true)
		var full atomic.Bool
		for taken := 0; !full.Load() && taken*len(value) < most; taken++ {
			// It keeps the caller's slices, so each record needs its own.
			record := &kgo.Record{Topic: topic, Key: stallKey(taken), Value: make([]byte, len(value))}
			client.TryProduce(ctx, record, func(*kgo.Record, error) { full.Store(true) })
		}
		return int(client.BufferedProduceRecords()), client.Close, nil
	}
}

// plug stalls the broker by swallowing what a client writes.
type plug struct{ stalled atomic.Bool }

type stallingConn struct {
	net.Conn
	plug *plug
}

func (w *plug) dial(ctx context.Context, network, addr string) (net.Conn, error) {
	socket, err := new(net.Dialer).DialContext(ctx, network, addr)
	if err != nil {
		return nil, err
	}
	return stallingConn{socket, w}, nil
}

func (s stallingConn) Write(p []byte) (int, error) {
	if s.plug.stalled.Load() {
		return len(p), nil
	}
	return s.Conn.Write(p)
}
