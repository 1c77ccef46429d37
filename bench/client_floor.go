package main

import (
	"bufio"
	"context"
	"crypto/tls"
	"net"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ottla/ottla/compress"
	"github.com/ottla/ottla/internal/wire"
	"github.com/ottla/ottla/protocol"
)

const floorName = "bare loop"

// The floor is no client: one goroutine and one buffer, with no clock,
// partitioner, group, retry or bound. It shows what the bytes alone cost.
func floorContender() contender {
	return contender{name: floorName, narrow: true, produce: produceBare, consume: consumeBare}
}

// bareConn is a connection to a cluster's only broker.
type bareConn struct {
	net.Conn
	in    *bufio.Reader
	frame []byte
}

func dialBare(ctx context.Context, w *workload) (*bareConn, error) {
	c, err := new(net.Dialer).DialContext(ctx, "tcp", w.addrs[0])
	if err != nil {
		return nil, err
	}
	if w.tls != nil {
		cfg := w.tls.Clone()
		cfg.ServerName, _, _ = net.SplitHostPort(w.addrs[0]) // it has just been dialled
		c = tls.Client(c, cfg)
	}
	deadline, _ := ctx.Deadline()
	return &bareConn{Conn: c, in: bufio.NewReader(c)}, c.SetDeadline(deadline)
}

// call returns a response that is valid until the next.
func (c *bareConn) call(req kmsg.Request) (resp kmsg.Response, err error) {
	c.frame, err = wire.AppendRequest(c.frame[:0], req, 0, "floor")
	if err != nil {
		return nil, err
	}
	_, err = c.Write(c.frame)
	if err != nil {
		return nil, err
	}
	c.frame, err = wire.ReadFrame(c.in, c.frame, 1<<30)
	if err != nil {
		return nil, err
	}
	resp = req.ResponseKind()
	return resp, wire.ParseResponse(c.frame, resp, 0)
}

func produceBare(ctx context.Context, w *workload) error {
	c, err := dialBare(ctx, w)
	if err != nil {
		return err
	}
	defer c.Close()
	compressor, err := compress.NewCompressor(w.codec, 0)
	if err != nil {
		return err
	}
	req := &kmsg.ProduceRequest{Version: 9, Acks: -1, TimeoutMillis: 30_000}
	req.Topics = []kmsg.ProduceRequestTopic{{Topic: w.topic, Partitions: make([]kmsg.ProduceRequestTopicPartition, 1)}}
	to, now := &req.Topics[0].Partitions[0], time.Now().UnixMilli()
	plain, packed := make([]byte, wire.BatchHeaderSize), make([]byte, wire.BatchHeaderSize)
	for i := 0; i < w.count; to.Partition = (to.Partition + 1) % int32(w.partitions) {
		count := int32(0)
		for plain = plain[:wire.BatchHeaderSize]; i < w.count && len(plain) < costBatchSize; i, count = i+1, count+1 {
			plain = wire.AppendRecord(plain, count, 0, w.key(i), w.value(i), w.headers)
		}
		to.Records = plain
		if w.codec != compress.None {
			packed, err = compressor.Compress(packed[:wire.BatchHeaderSize], plain[wire.BatchHeaderSize:])
			if err != nil {
				return err
			}
			to.Records = packed
		}
		wire.Batch(to.Records).Seal(wire.BatchHeader{
			Attributes: wire.Attributes(w.codec), LastOffsetDelta: count - 1, Count: count, BaseTime: now, MaxTime: now,
			ProducerID: -1, ProducerEpoch: -1, BaseSequence: -1,
		})
		if _, err := c.call(req); err != nil { // a refusal shows in the count afterwards
			return err
		}
	}
	return nil
}

func consumeBare(ctx context.Context, w *workload, seen *tally) error {
	c, err := dialBare(ctx, w)
	if err != nil {
		return err
	}
	defer c.Close()
	req := kmsg.NewPtrFetchRequest()
	req.Version = 12
	req.MaxBytes = 1 << 20
	req.SessionEpoch = -1
	req.Topics = []kmsg.FetchRequestTopic{{Topic: w.topic, Partitions: []kmsg.FetchRequestTopicPartition{kmsg.NewFetchRequestTopicPartition()}}}
	from := &req.Topics[0].Partitions[0]
	from.PartitionMaxBytes = req.MaxBytes
	for scratch := []byte(nil); int(from.Partition) < w.partitions; {
		resp, err := c.call(req)
		if err != nil {
			return err
		}
		reply := resp.(*kmsg.FetchResponse).Topics[0].Partitions[0]
		switch err := protocol.ErrorFor(reply.ErrorCode); {
		case err != nil:
			return err
		case from.FetchOffset >= reply.HighWatermark:
			from.Partition, from.FetchOffset = from.Partition+1, 0
		default:
			from.FetchOffset, err = decodeBare(reply.RecordBatches, &scratch, seen)
			if err != nil {
				return err
			}
		}
	}
	return nil
}

// decodeBare tallies the whole batches in data, and returns the offset after them.
func decodeBare(data []byte, scratch *[]byte, seen *tally) (next int64, err error) {
	for {
		var batch wire.Batch
		batch, data, err = wire.NextBatch(data)
		if batch == nil {
			return next, err
		}
		if err := batch.CheckCRC(); err != nil {
			return 0, err
		}
		header := batch.Header()
		records, err := batch.Records(*scratch)
		if header.Attributes.Codec() != compress.None {
			*scratch = records
		}
		for r := (wire.Record{}); err == nil && len(records) > 0; {
			records, err = r.Decode(records)
			if err == nil {
				seen.add(r.Key, r.Value, r.HeaderCount)
			}
		}
		next = header.LastOffset() + 1
		if err != nil {
			return 0, err
		}
	}
}
