package main

import (
	"bufio"
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/spf13/cobra"

	"github.com/ottla/ottla"
	"github.com/ottla/ottla/cmd/ottla/internal/format"
	"github.com/ottla/ottla/cmd/ottla/internal/output"
	"github.com/ottla/ottla/internal/wire"
	"github.com/ottla/ottla/protocol"
)

// maxDumpedBatch is above what a broker takes in one request, and bounds the harm of a garbled length.
const maxDumpedBatch = 256 << 20

// dumper prints segment files a batch at a time.
type dumper struct {
	json, records bool
	out           *bufio.Writer
}

func dumpCommand() *cobra.Command {
	var d dumper
	cmd := &cobra.Command{
		Use: "dump FILE...", Short: "Print and check the batches in segment files", Args: argCount(1, -1),
		Long: `Print the batches in segment (.log) files, Ottla's or Apache Kafka's, and check
their CRCs and records. It needs no broker, and changes nothing.

It exits with status 0 only if every file is whole and sound.`,
		Example: "  ottla dump data/node-0/orders-0/*.log --records",
		RunE: func(cmd *cobra.Command, names []string) (err error) {
			d.out = bufio.NewWriter(cmd.OutOrStdout())
			for _, name := range names {
				if failure := d.dumpFile(cmd.Context(), name); failure != nil {
					err = errors.Join(err, fmt.Errorf("%s: %w", name, failure))
				}
			}
			return errors.Join(err, d.out.Flush())
		},
	}
	cmd.Flags().BoolVar(&d.records, "records", false, "print each batch's records too")
	cmd.Flags().BoolVar(&d.json, "json", false, "print a line of JSON for each batch")
	return cmd
}

type dumpedBatch struct {
	File        string            `json:"file"`
	Position    int64             `json:"position"`
	Size        int               `json:"size"`
	FirstOffset int64             `json:"first_offset"`
	LastOffset  int64             `json:"last_offset"`
	Count       int32             `json:"count"`
	MaxTime     string            `json:"max_time"`
	Codec       string            `json:"codec"`
	LeaderEpoch int32             `json:"leader_epoch"`
	Producer    int64             `json:"producer"`
	Epoch       int16             `json:"producer_epoch"`
	Sequence    int32             `json:"sequence"`
	Kind        string            `json:"kind"`
	Error       string            `json:"error,omitempty"`
	Records     []json.RawMessage `json:"records,omitempty"`
}

const dumpColumns = "%-10v %-8v %-21v %-6v %-24v %-6v %-12v %-10v %-9v %v\n"

func (d *dumper) dumpFile(ctx context.Context, name string) error {
	if slices.Contains([]string{".index", ".timeindex", ".txnindex", ".snapshot"}, filepath.Ext(name)) {
		return errors.New("it is not a segment; name the .log file beside it")
	}
	file, err := os.Open(name)
	if err != nil {
		return errors.Unwrap(err)
	}
	defer file.Close()
	if !d.json {
		fmt.Fprintln(d.out, output.Printable(name))
		fmt.Fprintf(d.out, dumpColumns, "POSITION", "SIZE", "OFFSETS", "COUNT", "MAX-TIME", "CODEC", "LEADER-EPOCH", "PRODUCER", "SEQUENCE", "KIND")
	}
	return d.dump(ctx, name, file)
}

// dump goes on past a damaged batch, but not past a length that it cannot trust.
func (d *dumper) dump(ctx context.Context, name string, segment io.Reader) error {
	in, damaged := bufio.NewReaderSize(segment, 256<<10), 0
	var batch bytes.Buffer
	var firstDamage error
	for position := int64(0); ; position += int64(batch.Len()) {
		err := readBatch(in, &batch)
		if err == nil {
			err = ctx.Err()
		}
		if err == io.EOF {
			return firstDamage
		} else if err != nil {
			return errors.Join(firstDamage, fmt.Errorf("at byte %d: %w", position, err))
		}
		row, damage := d.inspect(batch.Bytes())
		row.File, row.Position = name, position
		if damage != nil {
			row.Error, damaged = damage.Error(), damaged+1
			if damaged == 1 {
				firstDamage = fmt.Errorf("the first damaged batch is at byte %d: %w", position, damage)
			}
		}
		if err := d.print(row); err != nil {
			return err
		}
	}
}

// readBatch grows batch only by the bytes that are there.
func readBatch(in *bufio.Reader, batch *bytes.Buffer) error {
	batch.Reset()
	prefix, err := in.Peek(wire.BatchHeaderSize)
	if len(prefix) == 0 || err != nil && err != io.EOF {
		return err
	}
	size, err := wire.BatchSize(prefix)
	switch {
	case err != nil:
		return fmt.Errorf("no batch starts here: %w", err)
	case size > maxDumpedBatch:
		return fmt.Errorf("no batch starts here: its length would be %d bytes", size)
	}
	_, err = io.CopyN(batch, in, int64(max(size, wire.BatchHeaderSize)))
	if err == io.EOF {
		return fmt.Errorf("the file ends %d bytes into a batch, as it may during a write or after a crash", batch.Len())
	}
	return err
}

func (d *dumper) inspect(batch wire.Batch) (dumpedBatch, error) {
	h := batch.Header()
	row := dumpedBatch{
		Size: len(batch), FirstOffset: h.BaseOffset, LastOffset: h.LastOffset(), Count: h.Count, MaxTime: output.TimeText(timeAt(h.MaxTime)),
		Codec: h.Attributes.Codec().String(), LeaderEpoch: h.LeaderEpoch, Producer: h.ProducerID, Epoch: h.ProducerEpoch, Sequence: h.BaseSequence, Kind: "data",
	}
	if h.Attributes.Has(wire.Control) {
		row.Kind = "control"
	} else if h.Attributes.Has(wire.Transactional) {
		row.Kind = "transactional"
	}
	if err := batch.CheckCRC(); err != nil {
		return row, err
	}
	data, err := batch.Records(nil)
	var count int32
	var encoder format.JSONEncoder
	for ; len(data) > 0 && err == nil; count++ {
		var r wire.Record
		data, err = r.Decode(data)
		if err != nil {
			break
		}
		if marker, err := r.Marker(); row.Kind == "control" && err == nil && marker >= 0 && marker <= wire.CommitMarker {
			row.Kind = [...]string{wire.AbortMarker: "abort", wire.CommitMarker: "commit"}[marker]
		} else if d.records {
			record := ottla.Record{Key: r.Key, Value: r.Value, Headers: r.AppendHeaders(nil), Time: timeAt(h.RecordTime(&r))}
			row.Records = append(row.Records, encoder.Append(nil, &record, -1, h.BaseOffset+int64(r.OffsetDelta)))
		}
	}
	if err == nil && count != h.Count {
		err = fmt.Errorf("it holds %d records and its header says %d: %w", count, h.Count, protocol.ErrInvalidRecord)
	}
	return row, err
}

func timeAt(millis int64) time.Time {
	if millis == -1 {
		return time.Time{}
	}
	return time.UnixMilli(millis)
}

func (d *dumper) print(b dumpedBatch) error {
	if d.json {
		return output.WriteJSON(d.out, b)
	}
	var producer, sequence any = "-", "-"
	if b.Producer >= 0 {
		producer = fmt.Sprintf("%d/%d", b.Producer, b.Epoch)
	}
	if b.Sequence >= 0 {
		sequence = b.Sequence
	}
	if b.Error != "" {
		b.Kind += " DAMAGED: " + b.Error
	}
	offsets := fmt.Sprintf("%d-%d", b.FirstOffset, b.LastOffset)
	_, err := fmt.Fprintf(d.out, dumpColumns, b.Position, b.Size, offsets, b.Count, b.MaxTime, b.Codec, b.LeaderEpoch, producer, sequence, b.Kind)
	for i := 0; i < len(b.Records) && err == nil; i++ {
		_, _ = d.out.WriteString("  ") // The writer keeps its first error.
		err = output.WriteJSON(d.out, b.Records[i])
	}
	return err
}
