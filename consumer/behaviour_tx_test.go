package consumer_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"github.com/ottla/ottla"
	"github.com/ottla/ottla/consumer"
	"github.com/ottla/ottla/group"
	"github.com/ottla/ottla/internal/testkit/testcluster"
	"github.com/ottla/ottla/producer"
)

func (r *rig) transactional(id string, cfg producer.Config) *producer.Transactional {
	r.Helper()
	p, err := producer.NewTransactional(r.ctx, r.client, id, cfg)
	r.must(err)
	return p // closing the client stops it
}

func (r *rig) runTransactions(c *consumer.Consumer, p *producer.Transactional, handle consumer.TxHandler) *background {
	return r.start(func(ctx context.Context) error { return c.RunTransactions(ctx, p, handle) })
}

// copyTo returns a handler that notes where each message came from, in a topic of one partition.
func copyTo(topic string) consumer.TxHandler {
	return func(ctx context.Context, tx *producer.Tx, m consumer.Message) error {
		return tx.Enqueue(ctx, ottla.Record{Topic: topic, Value: fmt.Appendf(nil, "%d/%03d", m.Partition, m.Offset)}, nil)
	}
}

// copies returns what copyTo writes for the first records of the first partitions.
func copies(partitions, count int) (values []string) {
	for p := range partitions {
		for offset := range count {
			values = append(values, fmt.Sprintf("%d/%03d", p, offset))
		}
	}
	return values
}

// awaitCopies waits until a topic has so many committed records.
func (r *rig) awaitCopies(topic string, count int) {
	r.Helper()
	c := r.consumer(consumer.Config{Topics: []string{topic}})
	r.read(c, count)
	r.must(c.Close(r.ctx))
}

// expectCopies compares, in any order, all that is committed to a topic of one partition.
func (r *rig) expectCopies(topic string, want []string) {
	r.Helper()
	end, err := r.producer(producer.Config{}).Send(r.ctx, ottla.Record{Topic: topic})
	r.must(err)
	c := r.consumer(consumer.Config{Topics: []string{topic}})
	defer c.Close(r.ctx)
	var got []string
	for last := int64(-1); last < end.Offset; {
		for m := range r.poll(c).All() {
			if last = m.Offset; m.Value != nil {
				got = append(got, string(m.Value))
			}
		}
	}
	if slices.Sort(got); !slices.Equal(got, want) {
		r.Fatalf("%s holds %v, want %v", topic, got, want)
	}
}

func TestBehaviourEachMessageTakesEffectOnceThroughFailuresAndRebalances(t *testing.T) {
	cluster := testcluster.Start(t)
	cluster.Need(t, testcluster.TransactionalOffsets)
	for name, membership := range map[string]group.Protocol{"classic": group.Classic, "kip848": group.Consumer} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			if membership == group.Consumer {
				cluster.Need(t, testcluster.ConsumerProtocol)
			}
			testcluster.OnBothTransactionProtocols(t, func(t *testing.T, p testcluster.TransactionProtocol) {
				r := newRig(t, p.Apply(cluster.Config()))
				in, out := cluster.Topic(t, 2), cluster.Topic(t, 1)
				cfg := consumer.Config{
					Group: in, Topics: []string{in}, Membership: group.Config{Protocol: membership},
					Concurrency: 4, Failure: consumer.FailurePolicy{Attempts: 2, MinBackoff: time.Millisecond},
				}
				var failed atomic.Bool
				handle := func(ctx context.Context, tx *producer.Tx, m consumer.Message) error {
					if err := copyTo(out)(ctx, tx, m); err != nil || m.Offset != 20 || failed.Swap(true) {
						return err
					}
					return errors.New("failed after writing")
				}
				r.fill(in, 2, 50, 7)
				first := r.runTransactions(r.consumer(cfg), r.transactional(in+"-1", producer.Config{}), handle)
				r.awaitCopies(out, 1)
				joiner := r.consumer(cfg)
				second := r.runTransactions(joiner, r.transactional(in+"-2", producer.Config{}), handle)
				count := 50
				for ; len(joiner.Status().Partitions) == 0; count += 5 {
					r.fill(in, 2, 5, 7)
					r.awaitCopies(out, 2*count)
				}
				r.must(first.stop())
				r.fill(in, 2, 5, 7)
				r.awaitCopies(out, 2*(count+5))
				r.must(second.stop())
				r.expectCopies(out, slices.Sorted(slices.Values(copies(2, count+5))))
				r.expectCommitted(in, tp(in, 1), int64(count+5))
			})
		})
	}
}

func TestBehaviourTransactCommitsWhatWasYieldedOrGivesItAgain(t *testing.T) {
	cluster := testcluster.Start(t)
	cluster.Need(t, testcluster.TransactionalOffsets)
	testcluster.OnBothTransactionProtocols(t, func(t *testing.T, protocol testcluster.TransactionProtocol) {
		r := newRig(t, protocol.Apply(cluster.Config()))
		in, out := cluster.Topic(t, 1), cluster.Topic(t, 1)
		r.fill(in, 1, 6, 0)
		c, p := r.consumer(consumer.Config{Group: in, Topics: []string{in}}), r.transactional(in, producer.Config{})
		upTo := func(batch *consumer.Batch, last int64, result error) error {
			return c.Transact(r.ctx, p, batch, func(ctx context.Context, tx *producer.Tx) error {
				for m := range batch.All() {
					if r.must(copyTo(out)(ctx, tx, m)); m.Offset == last {
						break
					}
				}
				return result
			})
		}
		mistake := errors.New("mistake")
		batch := r.poll(c)
		if err := upTo(batch, 4, mistake); !errors.Is(err, producer.ErrAborted) || !errors.Is(err, mistake) {
			t.Fatalf("Transact returned %v", err)
		}
		r.expectMentions(c.Commit(r.ctx, batch), "given to Transact")
		r.expectCommitted(in, tp(in, 0), 0)
		batch = r.poll(c)
		r.must(upTo(batch, 2, nil))
		r.expectCommitted(in, tp(in, 0), 3)
		r.expectMentions(upTo(batch, 2, nil), "call Poll again")
		r.must(upTo(r.poll(c), 5, nil))
		r.expectCommitted(in, tp(in, 0), 6)
		r.expectCopies(out, copies(1, 6))
	})
}

func TestBehaviourFromAnyOffsetOnlyCommittedRecordsBeforeTheFirstOpenTransactionAreRead(t *testing.T) {
	cluster := testcluster.Start(t)
	r := newRig(t, cluster.Config())
	topic := cluster.Topic(t, 1)
	a, b := r.transactional(topic+"-a", producer.Config{}), r.transactional(topic+"-b", producer.Config{})
	var committed []int64
	begin := func(p *producer.Transactional) *producer.Tx {
		tx, err := p.Begin(r.ctx)
		r.must(err)
		return tx
	}
	send := func(tx *producer.Tx, commits bool) int64 {
		at, err := tx.Send(r.ctx, ottla.Record{Topic: topic})
		if r.must(err); commits {
			committed = append(committed, at.Offset)
		}
		return at.Offset
	}
	a1, b1 := begin(a), begin(b)
	send(a1, true)
	send(b1, false)
	send(a1, true)
	r.must(a1.Commit(r.ctx))
	a2 := begin(a)
	send(a2, false)
	send(b1, false)
	r.must(b1.Abort(r.ctx))
	b2 := begin(b)
	send(b2, true)
	r.must(a2.Abort(r.ctx))
	a3 := begin(a)
	send(a3, true)
	send(b2, true)
	r.must(errors.Join(a3.Commit(r.ctx), b2.Commit(r.ctx)))
	open := begin(a)
	stable := send(open, false)
	behind := begin(b)
	last := send(behind, false)
	r.must(behind.Commit(r.ctx))

	var readers []*consumer.Consumer
	for from := range stable + 1 {
		c := r.consumer(consumer.Config{Topics: []string{topic}, Start: consumer.AtOffset(from), Fetch: consumer.FetchConfig{MaxWait: 50 * time.Millisecond}})
		readers = append(readers, c)
		if i, _ := slices.BinarySearch(committed, from); i < len(committed) {
			if batch := r.expect(c, committed[i:]...); slices.Max(offsetsOf(slices.Collect(batch.All()))) > stable {
				t.Fatalf("a reader from %d got past the open transaction", from)
			}
		}
	}
	r.must(open.Abort(r.ctx))
	for _, c := range readers {
		r.expect(c, last)
	}
}

func TestBehaviourMarkersNeverReachTheUserHoweverSmallTheFetch(t *testing.T) {
	cluster := testcluster.Start(t)
	r := newRig(t, cluster.Config())
	topic := cluster.Topic(t, 1)
	p := r.transactional(topic, producer.Config{})
	var all, committed []int64
	for i := range 10 {
		tx, err := p.Begin(r.ctx)
		r.must(err)
		at, err := tx.Send(r.ctx, ottla.Record{Topic: topic})
		r.must(err)
		if all = append(all, at.Offset); i%4 == 2 {
			r.must(tx.Abort(r.ctx))
		} else {
			committed = append(committed, at.Offset)
			r.must(tx.Commit(r.ctx))
		}
	}
	oneBatch := consumer.FetchConfig{PartitionBytes: 1}
	r.expect(r.consumer(consumer.Config{Topics: []string{topic}, Fetch: oneBatch}), committed...)
	r.expect(r.consumer(consumer.Config{Topics: []string{topic}, Fetch: oneBatch, ReadUncommitted: true}), all...)
}
