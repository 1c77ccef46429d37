package web

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"time"

	"github.com/ottla/ottla"
	"github.com/ottla/ottla/consumer"
	"github.com/ottla/ottla/metadata"
)

// glance is how long the reader waits for records before it looks at positions
// instead: a span may end in a gap, or in transaction markers, which Poll does not return for.
const glance = 20 * time.Millisecond

// reader is the spanReader of one request, on a consumer that it makes when first needed.
type reader struct {
	client *ottla.Client
	topic  string
	// partitionBytes is the size of a fetch, or zero for one that suits a page of records.
	partitionBytes int
	consumer       *consumer.Consumer
}

func (r *reader) close(ctx context.Context) {
	if r.consumer != nil {
		_ = r.consumer.Close(ctx) // It has no group to leave and nothing to commit.
	}
}

func (r *reader) partition(number int32) metadata.TopicPartition {
	return metadata.TopicPartition{Topic: r.topic, Partition: number}
}

// seek can move only the partitions of its first call.
func (r *reader) seek(spans map[int32]span) (err error) {
	starts := map[metadata.TopicPartition]consumer.Position{}
	for number, s := range spans {
		starts[r.partition(number)] = consumer.AtOffset(s.from)
	}
	if r.consumer == nil {
		r.consumer, err = consumer.New(r.client, consumer.Config{
			Standalone: true, Partitions: starts,
			Fetch: consumer.FetchConfig{BufferBytes: 8 << 20, PartitionBytes: cmp.Or(r.partitionBytes, 256<<10), MaxWait: glance},
		})
		return err
	}
	for partition, start := range starts {
		err = errors.Join(err, r.consumer.Seek(partition, start), r.consumer.Resume(partition))
	}
	return err
}

func (r *reader) read(ctx context.Context, spans map[int32]span, visit func(consumer.Message) bool, more func(int) bool) (finished []int32, err error) {
	if err := r.seek(spans); err != nil {
		return nil, err
	}
	pending := maps.Clone(spans)
	finish := func(number int32) {
		delete(pending, number)
		finished = append(finished, number)
		err = errors.Join(err, r.consumer.Pause(r.partition(number)))
	}
	for err == nil && len(pending) > 0 && more(len(finished)) {
		var batch *consumer.Batch
		batch, err = r.poll(ctx)
		if err != nil {
			break
		}
		for m := range batch.All() {
			if s, ok := pending[m.Partition]; ok && m.Offset >= s.from && (m.Offset >= s.to || visit(m) || m.Offset == s.to-1) {
				finish(m.Partition)
			}
		}
		for _, status := range r.consumer.Status().Partitions {
			if s, ok := pending[status.Partition]; ok && status.Position >= s.to {
				finish(status.Partition)
			}
		}
	}
	return finished, err
}

// poll returns no batch and no error if nothing came at a glance.
func (r *reader) poll(ctx context.Context) (*consumer.Batch, error) {
	brief, cancel := context.WithTimeout(ctx, glance)
	defer cancel()
	batch, err := r.consumer.Poll(brief)
	if errors.Is(err, context.DeadlineExceeded) && ctx.Err() == nil {
		return nil, nil
	}
	return batch, err
}
