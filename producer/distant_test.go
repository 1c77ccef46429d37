package producer_test

import (
	"context"
	"fmt"
	"slices"
	"strconv"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/ottla/ottla"
	"github.com/ottla/ottla/admin"
	"github.com/ottla/ottla/broker/brokertest"
	"github.com/ottla/ottla/internal/testkit/distant"
	"github.com/ottla/ottla/internal/testkit/standin"
	"github.com/ottla/ottla/producer"
)

const roundTrip = 20 * time.Millisecond

// farAway puts the brokers a round trip away.
func farAway(cfg ottla.Config) ottla.Config { return delayed(cfg, roundTrip) }

func delayed(cfg ottla.Config, by time.Duration) ottla.Config {
	cfg.Dial = distant.Dial(cfg.Dial, by)
	return cfg
}

// atDistance is inBubble with one node that is a round trip away.
func atDistance(t *testing.T, partitions int, cfg producer.Config, test func(*testing.T, *rig)) {
	synctest.Test(t, func(t *testing.T) {
		cluster := standin.Start(t, 1, map[string]int{"t": partitions})
		test(t, &rig{cluster, newProducer(t, connect(t, farAway(cluster.Config())), cfg), t, connect(t, cluster.Config())})
	})
}

// flood writes numbered records of 10 KB to each partition in turn. It returns the time taken, and the size of the largest batch.
func (r *rig) flood(records, partitions int) (took time.Duration, largest int) {
	var mu sync.Mutex
	defer r.onProduce(func(_ int, call *brokertest.Call) {
		mu.Lock()
		defer mu.Unlock()
		for _, batch := range batchesOf(call) {
			largest = max(largest, len(batch))
		}
	})()
	start, value := time.Now(), slices.Repeat([]byte{' '}, 10_000)
	for n := range records {
		copy(value, strconv.Itoa(n))
		must(r.t, r.EnqueueTo(r.t.Context(), int32(n%partitions), ottla.Record{Topic: "t", Value: value}, nil))
	}
	must(r.t, r.Flush(r.t.Context()))
	synctest.Wait() // With AcksNone the broker may still be reading.
	mu.Lock()
	defer mu.Unlock()
	return time.Since(start), largest
}

func TestBatchesGrowWhereFiveInFlightHoldAPartitionBack(t *testing.T) {
	const records = 5000
	atDistance(t, 1, producer.Config{}, func(t *testing.T, r *rig) {
		r.warm(0)
		took, largest := r.flood(records, 1)
		if ungrown := records * 10_000 / (5 * 256 << 10) * roundTrip; took > ungrown/2 || largest > 1_000_000 {
			t.Errorf("it took %v with batches of up to %d bytes, and would take %v with those of 256 KiB", took, largest, ungrown)
		}
		r.wantLog(0, append([]int{0}, upTo(records)...))
	})
}

func TestBatchesToANearbyBrokerDoNotGrow(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		cluster := standin.Start(t, 1, map[string]int{"t": 1})
		near := connect(t, delayed(cluster.Config(), time.Millisecond))
		r := &rig{cluster, newProducer(t, near, producer.Config{}), t, connect(t, cluster.Config())}
		r.warm(0)
		if _, largest := r.flood(2000, 1); largest > 256<<10 {
			t.Errorf("a batch had %d bytes", largest)
		}
	})
}

func TestBatchesKeepTheirSize(t *testing.T) {
	for name, c := range map[string]struct {
		cfg              producer.Config
		partitions, most int
	}{
		"when it is set":         {producer.Config{BatchBytes: 256 << 10}, 1, 256 << 10},
		"without an answer":      {producer.Config{Acks: producer.AcksNone}, 1, 256 << 10},
		"within MaxRequestBytes": {producer.Config{MaxRequestBytes: 400_000}, 1, 400_000},
		"within MaxRecordBytes":  {producer.Config{MaxRecordBytes: 400_000}, 1, 400_000},
		"on many partitions":     {producer.Config{}, 24, 256 << 10},
	} {
		t.Run(name, func(t *testing.T) {
			atDistance(t, c.partitions, c.cfg, func(t *testing.T, r *rig) {
				if _, largest := r.flood(800, c.partitions); largest > c.most {
					t.Errorf("a batch had %d bytes, want at most %d", largest, c.most)
				}
			})
		})
	}
}

func TestBehaviourGrownBatchesArriveInOrderWhateverATopicTakes(t *testing.T) {
	const records = 800
	for _, limit := range []int{1<<20 + 12, 300_000} {
		for _, inTransaction := range []bool{false, true} {
			t.Run(fmt.Sprint(limit, inTransaction), func(t *testing.T) {
				f := setUp(t, producer.Config{}, 1, fmt.Sprint("max.message.bytes=", limit))
				client := connect(t, farAway(f.cluster.Config()))
				enqueueAll := func(ctx context.Context, enqueue func(context.Context, ottla.Record, func(producer.Receipt, error)) error) (err error) {
					for n := 0; n < records && err == nil; n++ {
						err = enqueue(ctx, f.padded(n, 10_000), nil)
					}
					return err
				}
				if inTransaction {
					p, err := producer.NewTransactional(t.Context(), client, f.topic, producer.Config{})
					must(t, err)
					must(t, p.Transact(t.Context(), func(ctx context.Context, tx *producer.Tx) error { return enqueueAll(ctx, tx.Enqueue) }))
				} else {
					p := newProducer(t, client, producer.Config{})
					must(t, enqueueAll(t.Context(), p.Enqueue))
					must(t, p.Flush(t.Context()))
					if losses := p.Status().SuspectedLosses; losses > 0 {
						t.Errorf("%d losses are suspected", losses)
					}
				}
				log := readLog(t, f.client, f.topic, 0)
				log = slices.DeleteFunc(log, func(r logged) bool { return string(r.Key) != "k" }) // A marker is no record.
				if got := numbersIn(log); !slices.Equal(got, upTo(records)) {
					t.Errorf("the log holds %v", got)
				}
			})
		}
	}
}

func TestGrownBatchesThatATopicRefusesArriveInOrder(t *testing.T) {
	const records = 800
	atDistance(t, 1, producer.Config{}, func(t *testing.T, r *rig) {
		limit := admin.ConfigChange{Scope: admin.TopicScope("t"), Set: map[string]string{"max.message.bytes": "300000"}}
		must(t, admin.New(r.client).AlterConfigs(t.Context(), limit))
		if _, largest := r.flood(records, 1); largest <= 300_000 {
			t.Errorf("the largest batch had %d bytes, so none was refused", largest)
		}
		r.wantLog(0, upTo(records))
	})
}

func TestSendsThatWaitForRoomTakeTurns(t *testing.T) {
	const crowd, each = 100, 3
	atDistance(t, 1, producer.Config{BufferBytes: 64 << 10}, func(t *testing.T, r *rig) {
		r.warm(0)
		var senders sync.WaitGroup
		for n := range crowd {
			senders.Go(func() {
				value := slices.Repeat([]byte{' '}, 10_000)
				copy(value, strconv.Itoa(n))
				for range each {
					if _, err := r.Send(t.Context(), ottla.Record{Topic: "t", Value: value}); err != nil {
						t.Error(err)
					}
				}
			})
			synctest.Wait()
		}
		senders.Wait()
		// Nobody sends a second record before everybody has sent a first.
		got := numbersIn(readLog(t, r.client, "t", 0))[1:]
		if len(got) != crowd*each || !slices.Equal(got[:crowd], upTo(crowd)) {
			t.Errorf("the log holds %v", got)
		}
	})
}
