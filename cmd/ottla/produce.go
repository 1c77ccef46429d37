package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"sync"

	"github.com/spf13/cobra"

	"github.com/ottla/ottla"
	"github.com/ottla/ottla/producer"
)

// maxLineSize bounds memory. A topic's own limit, 1 MiB by default, is usually lower.
const maxLineSize = 8 << 20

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
			const roomForFraming = 1 << 10
			p, err := producer.New(client, producer.Config{MaxRecordSize: maxLineSize + roomForFraming})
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
	var outcome deliveries
	// Nothing can interrupt a read of standard input, so it has a goroutine
	// that an interrupt leaves behind.
	inputEnded := make(chan error, 1)
	go func() { inputEnded <- enqueueLines(ctx, p, topic, input, &outcome) }()
	var err error
	select {
	case err = <-inputEnded:
	case <-ctx.Done():
		err = errors.New("interrupted before the end of the input")
	}
	// The producer's delivery timeout bounds the flush, and a second signal cuts it short.
	closeErr := p.Close(context.WithoutCancel(ctx))
	return errors.Join(outcome.err(), err, closeErr)
}

// enqueueLines carries on past a line that fails, as the lines after it may
// already be on their way.
func enqueueLines(ctx context.Context, p *producer.Producer, topic string, input io.Reader, outcome *deliveries) error {
	lines := newLineReader(input, maxLineSize)
	for number := 1; ctx.Err() == nil; number++ {
		line, err := lines.next()
		switch {
		case err == io.EOF:
			return nil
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
}

func (d *deliveries) err() error {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.failed == 0 {
		return nil
	}
	return fmt.Errorf("%d of %d records were not delivered; the first is line %d: %w", d.failed, d.total, d.firstFailedLine, d.firstFailure)
}
