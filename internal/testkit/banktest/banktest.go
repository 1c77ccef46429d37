// Package banktest holds exactly-once to account. Workers turn each transfer
// into a debit and a credit while they, and the brokers, are killed at seeded
// moments. The same test runs on Ottla's broker and on Apache Kafka.
package banktest

import (
	"context"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/ottla/ottla"
	"github.com/ottla/ottla/consumer"
	"github.com/ottla/ottla/group"
	"github.com/ottla/ottla/internal/membership"
	"github.com/ottla/ottla/metadata"
	"github.com/ottla/ottla/producer"
)

const (
	accounts = 20
	burst    = 12
	// patience only matters when something is broken.
	patience = 4 * time.Minute
)

// Config describes one run.
type Config struct {
	Seed uint64
	// Client is for the bank's customers and its auditor. Workers has each worker's.
	Client  ottla.Config
	Workers []ottla.Config
	// Transfers and Entries are empty topics. The first also names the group.
	Transfers, Entries string
	Membership         group.Config
	// WorkerKills is how often each worker is killed.
	WorkerKills int
	// Victims are killed in turn, and each is started again before the next.
	Victims     []int
	Kill, Start func(node int)
}

type bank struct {
	Config
	t      *testing.T
	ctx    context.Context
	fail   context.CancelCauseFunc
	client *ottla.Client
	rng    *rand.Rand

	customers *producer.Producer
	auditor   *consumer.Consumer
	owed      map[string]int // the entries not yet seen, with their amounts
	balances  [accounts]int  // what the transfers add up to, less the entries seen
	transfers int
	ends      map[metadata.TopicPartition]int64 // of the transfers

	kills, calls atomic.Int64
}

// Run fails the test unless a reader of committed records gets each transfer's two entries exactly once.
func Run(t *testing.T, cfg Config) {
	b := &bank{Config: cfg, t: t, rng: rand.New(rand.NewPCG(cfg.Seed, 0)), owed: map[string]int{}, ends: map[metadata.TopicPartition]int64{}}
	ctx, cancel := context.WithTimeout(t.Context(), patience)
	defer cancel()
	b.ctx, b.fail = context.WithCancelCause(ctx)
	b.open()
	defer b.client.Close()

	shift, endShift := context.WithCancel(b.ctx)
	var workers sync.WaitGroup
	defer workers.Wait()
	defer endShift()
	for i := range cfg.Workers {
		workers.Go(func() { b.employ(shift, i) })
	}
	b.trade(func() {})
	for _, node := range cfg.Victims {
		b.trade(func() {
			time.Sleep(time.Duration(b.rng.IntN(20_000)) * time.Microsecond)
			cfg.Kill(node)
		})
		b.trade(func() {})
		b.trade(func() { cfg.Start(node) })
	}
	for b.kills.Load() < int64(len(cfg.Workers)*cfg.WorkerKills) {
		b.trade(func() {})
		time.Sleep(10 * time.Millisecond) // a worker may be waiting to join
	}
	b.trade(func() {})
	endShift()
	workers.Wait()
	b.audit()
	t.Logf("seed %d: %d transfers took %d handler calls, through %d kills of workers and %d of nodes",
		cfg.Seed, b.transfers, b.calls.Load(), b.kills.Load(), len(cfg.Victims))
}

func (b *bank) must(err error) {
	b.t.Helper()
	if err != nil {
		b.t.Fatalf("seed %d: %v (the run: %v; %d entries are missing)", b.Seed, err, context.Cause(b.ctx), len(b.owed))
	}
}

func (b *bank) open() {
	var err error
	b.Client.Logger = slog.New(slog.DiscardHandler)
	b.client, err = ottla.Connect(b.ctx, b.Client)
	b.must(err)
	b.t.Cleanup(func() { b.client.Close() })
	b.customers, err = producer.New(b.client, producer.Config{DeliveryTimeout: patience})
	b.must(err)
	b.auditor, err = consumer.New(b.client, consumer.Config{Standalone: true, Topics: []string{b.Entries}})
	b.must(err)
}

// trade orders some transfers, calls meanwhile, and waits for their entries.
func (b *bank) trade(meanwhile func()) {
	for range burst {
		id := b.transfers
		from := b.rng.IntN(accounts)
		to := b.rng.IntN(accounts)
		amount := 1 + b.rng.IntN(1000)
		b.transfers++
		b.balances[from] -= amount
		b.balances[to] += amount
		b.owed[fmt.Sprint(id, "-debit")], b.owed[fmt.Sprint(id, "-credit")] = -amount, amount
		order := ottla.Record{Topic: b.Transfers, Key: fmt.Append(nil, id), Value: fmt.Append(nil, id, from, to, amount)}
		b.must(b.customers.Enqueue(b.ctx, order, func(at producer.Receipt, err error) {
			if err != nil {
				b.fail(err)
			}
			b.ends[metadata.TopicPartition{Topic: at.Topic, Partition: at.Partition}]++
		}))
	}
	b.must(b.customers.Flush(b.ctx))
	meanwhile()
	for len(b.owed) > 0 {
		b.read()
	}
}

// read checks a batch of entries, and returns how many records in it close the books.
func (b *bank) read() (closings int) {
	batch, err := b.auditor.Poll(b.ctx)
	b.must(err)
	for m := range batch.All() {
		if m.Value == nil {
			closings++
			continue
		}
		var name string
		var account, amount int
		_, err := fmt.Sscan(string(m.Value), &name, &account, &amount)
		b.must(err)
		if b.owed[name] != amount {
			b.t.Fatalf("seed %d: partition %d offset %d holds %q, which is repeated or wrong", b.Seed, m.Partition, m.Offset, m.Value)
		}
		delete(b.owed, name)
		b.balances[account] -= amount
	}
	return closings
}

// audit reads the entries to their end, and makes sure that no later worker would repeat any.
func (b *bank) audit() {
	b.must(context.Cause(b.ctx))
	partitions := b.client.Cluster().PartitionCount(b.Entries)
	for partition := range partitions {
		_, err := b.customers.SendTo(b.ctx, partition, ottla.Record{Topic: b.Entries})
		b.must(err)
	}
	for open := int(partitions); open > 0; {
		open -= b.read()
	}
	if b.balances != [accounts]int{} {
		b.t.Errorf("seed %d: the accounts are out by %v", b.Seed, b.balances)
	}
	member, err := membership.NewMember(b.client, b.Transfers, group.Config{})
	b.must(err)
	for tp, end := range b.ends {
		committed, err := member.Committed(b.ctx, []metadata.TopicPartition{tp})
		b.must(err)
		if committed[tp].Offset != end {
			b.t.Errorf("seed %d: %v is committed at %d, and ends at %d", b.Seed, tp, committed[tp].Offset, end)
		}
	}
}
