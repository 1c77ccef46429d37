package main

import (
	"context"
	"crypto/tls"
	"encoding/binary"
	"fmt"
	"math/rand/v2"
	"net"
	"time"

	"github.com/ottla/ottla"
	"github.com/ottla/ottla/compress"
)

// Every client gets acks=all, idempotence if it has it, and these.
const (
	costPartitions = 6
	costKeySize    = 16
	costValueSize  = 100
	costLinger     = 5 * time.Millisecond
	costBatchSize  = 256 << 10

	keyCount   = 1 << 16 // enough to reach each of 5,000 partitions
	valueCount = 1 << 10 // more than a batch holds, so that no codec finds whole values again
)

// workload is one stream of records, and the place it goes to or comes from.
type workload struct {
	addrs        []string
	tls          *tls.Config // nil for plain TCP
	caFile       string      // the same trust, for librdkafka
	topic, group string
	partitions   int
	count        int
	codec        compress.Codec
	headers      []ottla.Header
	keys         []byte
	values       [][]byte // a power of two of them

	dial      func(ctx context.Context, network, addr string) (net.Conn, error) // It is nil for plain TCP.
	telemetry *providers                                                        // It is nil for none.
	defaults  bool                                                              // This leaves franz-go its default settings, in place of its cheapest.
}

func newWorkload(addrs []string, count int) workload {
	w := workload{addrs: addrs, partitions: costPartitions, count: count, values: [][]byte{letters(costValueSize)}}
	for i := range keyCount {
		w.keys = fmt.Appendf(w.keys, "customer%0*d", costKeySize-len("customer"), i)
	}
	return w
}

func (w *workload) key(i int) []byte {
	start := i % keyCount * costKeySize
	return w.keys[start : start+costKeySize]
}

func (w *workload) value(i int) []byte { return w.values[i&(len(w.values)-1)] }

func letters(size int) []byte {
	value := make([]byte, size)
	for i := range value {
		value[i] = byte('a' + i%26)
	}
	return value
}

// jsonOrders returns documents of 1 KiB that lz4 shrinks to about a third.
func jsonOrders() [][]byte {
	const size = 1 << 10
	random := rand.New(rand.NewPCG(1, 2))
	words := []string{"walnut", "desk", "lamp", "brass", "linen", "chair", "oak", "shelf", "small", "large", "green", "white"}
	word := func() string { return words[random.IntN(len(words))] }
	values := make([][]byte, valueCount)
	for i := range values {
		doc := fmt.Appendf(nil, `{"order":"%016x","customer":%d,"placed":"2026-03-%02dT%02d:%02d:%02dZ","currency":"EUR","items":[`,
			random.Uint64(), random.IntN(1e6), 1+random.IntN(28), random.IntN(24), random.IntN(60), random.IntN(60))
		for len(doc) < size-130 {
			doc = fmt.Appendf(doc, `{"sku":"SKU-%06d","name":"%s %s","quantity":%d,"price":%d.%02d,"gift":%t},`,
				random.IntN(1e6), word(), word(), 1+random.IntN(5), random.IntN(300), random.IntN(100), random.IntN(9) == 0)
		}
		doc = append(doc[:len(doc)-1], `],"note":"`...)
		for len(doc) < size {
			doc = append(append(doc, word()...), ' ')
		}
		values[i] = append(doc[:size-2], `"}`...)
	}
	return values
}

func sampleHeaders() []ottla.Header {
	return []ottla.Header{
		{Key: "content-type", Value: []byte("application/json")},
		{Key: "request-id", Value: []byte("0123456789abcdef")},
	}
}

// tally sums what a consumer saw, cheaply enough not to be what is measured.
type tally struct {
	records int
	sum     uint64
	// countOnly says that sum was not kept, as handlers ran at once.
	countOnly bool
	// arrived, if not nil, gets the time of each record.
	arrived chan<- time.Time
}

func (t *tally) add(key, value []byte, headers int) {
	t.records++
	t.sum += binary.BigEndian.Uint64(key[costKeySize-8:]) + uint64(len(value)) + uint64(value[10]) + uint64(headers)
	if t.arrived != nil {
		t.announce()
	}
}

func (t *tally) announce() { t.arrived <- time.Now() }

// check fails unless the tally is that of all the workload's records, each once.
func (w *workload) check(seen tally) error {
	var want tally
	headers := len(w.headers)
	if w.telemetry != nil {
		headers++ // Each record has a traceparent.
	}
	for i := range w.count {
		want.add(w.key(i), w.value(i), headers)
	}
	if seen.records != want.records || !seen.countOnly && seen.sum != want.sum {
		return fmt.Errorf("saw %d records with the checksum %d, want %d with %d", seen.records, seen.sum, want.records, want.sum)
	}
	return nil
}
