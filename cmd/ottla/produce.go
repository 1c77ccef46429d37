package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"sync"
	"time"

	"github.com/spf13/cobra"

	"github.com/ottla/ottla"
	"github.com/ottla/ottla/producer"
	"github.com/ottla/ottla/protocol"
)

const (
	// maxLineSize bounds memory. A topic's own limit, 1 MiB by default, is usually lower.
	maxLineSize    = 8 << 20
	roomForFraming = 1 << 10

	// deliveryTimeout outlasts a change of leader, but not a person's patience.
	deliveryTimeout = 30 * time.Second
	// interruptGrace is how long queued lines still have after an interrupt.
	interruptGrace = 5 * time.Second
)

var (
	errInterrupted = errors.New("interrupted before the end of the input")
	errGaveUp      = errors.New("any further input was not read")
)

func produceCommand() *cobra.Command {
	var f clientFlags
	cmd := &cobra.Command{
		Use:   "produce TOPIC",
		Short: "Send each line of standard input as a record",
		Long: `Send each line of standard input as a record without a key.

It exits with status 0 only if the cluster acknowledged every line.`,
		Example: "  ottla produce orders < orders.jsonl",
		Args:    oneTopic,
		RunE: func(cmd *cobra.Command, args []string) error {
			client, err := f.connect(cmd)
			if err != nil {
				return err
			}
			defer client.Close()
			p, err := producer.New(client, producer.Config{MaxRecordSize: maxLineSize + roomForFraming, DeliveryTimeout: deliveryTimeout})
			if err != nil {
				return err
			}
			return produce(cmd.Context(), p, args[0], cmd.InOrStdin())
		},
	}
	f.addTo(cmd)
	return cmd
}

func produce(ctx context.Context, p *producer.Producer, topic string, input io.Reader) error {
	reading, stopReading := context.WithCancelCause(context.WithoutCancel(ctx))
	defer stopReading(nil)
	flushing, stopFlushing := context.WithCancel(context.WithoutCancel(ctx))
	defer stopFlushing()
	defer context.AfterFunc(ctx, func() {
		stopReading(errInterrupted)
		time.AfterFunc(interruptGrace, stopFlushing)
	})()

	outcome := deliveries{giveUp: func() { stopReading(errGaveUp) }}
	// Nothing can interrupt a read of standard input, so it has a goroutine
	// that may be left behind. It ends reading with io.EOF when all is well.
	go func() { stopReading(enqueueLines(reading, p, topic, input, &outcome)) }()
	<-reading.Done()
	closeErr := p.Close(flushing)

	readErr := context.Cause(reading)
	if readErr == io.EOF {
		readErr = nil
	}
	return errors.Join(outcome.err(), readErr, closeErr)
}

// enqueueLines returns why it stopped.
func enqueueLines(ctx context.Context, p *producer.Producer, topic string, input io.Reader, outcome *deliveries) error {
	lines := newLineReader(input, maxLineSize)
	for number := 1; ctx.Err() == nil; number++ {
		line, err := lines.next()
		switch {
		case err == io.EOF:
			return err
		case err == nil:
			done := func(_ producer.Receipt, err error) { outcome.record(number, err) }
			err = p.Enqueue(ctx, ottla.Record{Topic: topic, Value: line}, done)
		case !errors.As(err, new(lineTooLongError)):
			return fmt.Errorf("reading line %d: %w", number, err)
		}
		if err != nil {
			outcome.record(number, err)
		}
	}
	return context.Cause(ctx)
}

// deliveries counts what became of the lines.
type deliveries struct {
	// giveUp is called for a failure that later lines would share, so that an
	// endless input does not vanish in silence.
	giveUp func()

	mu              sync.Mutex
	total, failed   int
	firstFailedLine int
	firstFailure    error
}

func (d *deliveries) record(line int, err error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.total++
	if err == nil {
		return
	}
	if d.failed++; d.failed == 1 || line < d.firstFailedLine {
		d.firstFailedLine, d.firstFailure = line, err
	}
	if !errors.Is(err, protocol.ErrMessageTooLarge) && !errors.As(err, new(lineTooLongError)) {
		d.giveUp()
	}
}

func (d *deliveries) err() error {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.failed == 0 {
		return nil
	}
	return fmt.Errorf("%d of %d records were not delivered; the first is line %d: %w", d.failed, d.total, d.firstFailedLine, d.firstFailure)
}
