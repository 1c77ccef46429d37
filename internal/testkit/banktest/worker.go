package banktest

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"log/slog"
	"math"
	"math/rand/v2"
	"net"
	"sync/atomic"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ottla/ottla"
	"github.com/ottla/ottla/consumer"
	"github.com/ottla/ottla/producer"
)

// employ keeps one worker running until the shift ends, as a supervisor would.
func (b *bank) employ(shift context.Context, worker int) {
	rng := rand.New(rand.NewPCG(b.Seed, uint64(worker)+1))
	for kills := 0; shift.Err() == nil; {
		f := &fuse{blown: make(chan struct{}), afterSending: rng.IntN(2) == 0}
		f.left.Store(math.MaxInt64)
		if kills < b.WorkerKills {
			f.left.Store(1 + rng.Int64N(14))
		}
		err := b.work(shift, worker, f)
		switch {
		case f.isBlown():
			kills++
			b.kills.Add(1)
		case errors.Is(err, producer.ErrFenced): // a request of its last life has arrived late
		case err != nil && (shift.Err() == nil || b.ctx.Err() == nil && !errors.Is(err, context.Canceled)):
			b.fail(fmt.Errorf("worker %d: %w", worker, err))
		}
	}
}

// work is one life of a worker.
func (b *bank) work(shift context.Context, worker int, f *fuse) error {
	cfg := b.Workers[worker]
	cfg.Dial, cfg.Logger = f.dialer(cfg.Dial), slog.New(slog.DiscardHandler)
	client, err := ottla.New(cfg)
	if err != nil {
		return err
	}
	returned, closed := make(chan struct{}), make(chan struct{})
	defer func() { close(returned); <-closed }()
	go func() {
		defer close(closed)
		select {
		case <-f.blown:
		case <-returned:
		}
		client.Close()
	}()

	p, err := producer.NewTransactional(shift, client, fmt.Sprint(b.Transfers, "-", worker), producer.Config{})
	if err != nil {
		return err
	}
	c, err := consumer.New(client, consumer.Config{Group: b.Transfers, Topics: []string{b.Transfers}, Membership: b.Membership, Concurrency: 1 + worker%2*3})
	if err != nil {
		return err
	}
	return errors.Join(c.RunTransactions(shift, p, b.book), p.Close(b.ctx))
}

func (b *bank) book(ctx context.Context, tx *producer.Tx, m consumer.Message) error {
	b.calls.Add(1)
	var id, from, to, amount int
	if _, err := fmt.Sscan(string(m.Value), &id, &from, &to, &amount); err != nil {
		return err
	}
	entry := func(side string, account, amount int) ottla.Record {
		return ottla.Record{Topic: b.Entries, Key: fmt.Append(nil, account), Value: fmt.Appendf(nil, "%d-%s %d %d", id, side, account, amount)}
	}
	// The debit is stored before the credit is made, so that a kill can come between them.
	if _, err := tx.Send(ctx, entry("debit", from, -amount)); err != nil {
		return err
	}
	return tx.Enqueue(ctx, entry("credit", to, amount), nil)
}

// fuse kills a worker at one of its transactions' requests. From then on the
// cluster hears nothing from it: no abort, and no goodbye to its group.
type fuse struct {
	left         atomic.Int64
	afterSending bool
	blown        chan struct{}
}

func (f *fuse) isBlown() bool { return f.left.Load() <= 0 }

type dialFunc = func(ctx context.Context, network, addr string) (net.Conn, error)

func (f *fuse) dialer(dial dialFunc) dialFunc {
	if dial == nil {
		dial = new(net.Dialer).DialContext
	}
	return func(ctx context.Context, network, addr string) (net.Conn, error) {
		conn, err := dial(ctx, network, addr)
		if err != nil {
			return nil, err
		}
		return &fusedConn{Conn: conn, fuse: f}, nil
	}
}

type fusedConn struct {
	net.Conn
	fuse *fuse
	rest int // of the request that is being written
}

func (c *fusedConn) Write(p []byte) (int, error) {
	f := c.fuse
	if f.isBlown() {
		return 0, net.ErrClosed
	}
	if c.rest == 0 {
		c.rest = 4 + int(binary.BigEndian.Uint32(p))
		if isTransactional(kmsg.Key(binary.BigEndian.Uint16(p[4:]))) && f.left.Add(-1) == 0 {
			defer close(f.blown)
			if !f.afterSending {
				return 0, net.ErrClosed
			}
		}
	}
	c.rest -= len(p)
	return c.Conn.Write(p)
}

func isTransactional(key kmsg.Key) bool {
	return key == kmsg.Produce || key == kmsg.AddPartitionsToTxn || key == kmsg.AddOffsetsToTxn || key == kmsg.TxnOffsetCommit || key == kmsg.EndTxn
}
