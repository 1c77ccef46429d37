package main

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"strconv"

	"github.com/spf13/cobra"

	"github.com/ottla/ottla/cmd/ottla/internal/format"
	"github.com/ottla/ottla/consumer"
	"github.com/ottla/ottla/schema"
	"github.com/ottla/ottla/schema/transcode"
)

// recordDecoder turns the records that "consume" prints into JSON.
type recordDecoder struct {
	registryFlags
	rawOnError bool

	decoder *transcode.Decoder // It is nil until the first record.
}

func (d *recordDecoder) addTo(cmd *cobra.Command) {
	d.addAsOption(cmd, "print keys and values as JSON, with the schemas of the registry at this `URL`")
	cmd.Flags().BoolVar(&d.rawOnError, "raw-on-error", false, "print a value that cannot be decoded as it is, and go on")
}

// printer returns f's printer, with decoding before it if that was asked for. Settings are loaded by the time of the first record.
func (d *recordDecoder) printer(cmd *cobra.Command, f *outputFormat, settings *clientFlags) (printer, error) {
	wanted, err := d.wanted(cmd, "raw-on-error")
	if err != nil {
		return nil, err
	}
	if wanted && !cmd.Flags().Changed("null") {
		f.null = "null"
	}
	write, err := f.printer(cmd)
	if err != nil || !wanted {
		return write, err
	}
	showsKeys := f.json || f.template != "" || f.separator != ""
	var encoder format.JSONEncoder
	return func(out *bufio.Writer, m *consumer.Message) error {
		if d.decoder == nil {
			client, err := d.client(settings)
			if err != nil {
				return err
			}
			d.decoder = transcode.NewDecoder(client)
		}
		decoded := *m
		schemas, err := d.decode(cmd.Context(), &decoded, showsKeys)
		if err != nil {
			return fmt.Errorf("at offset %d of %s: %w", m.Offset, m.TopicPartition(), err)
		}
		if !f.json {
			return write(out, &decoded)
		}
		_, err = out.Write(append(encoder.AppendDecoded(out.AvailableBuffer(), &decoded.Record, m.Partition, m.Offset, schemas), '\n'))
		return err
	}, nil
}

// decode replaces m's value, and perhaps its key, with JSON. What names no schema stays as it is.
func (d *recordDecoder) decode(ctx context.Context, m *consumer.Message, withKey bool) (schemas format.Schemas, err error) {
	// After an interrupt the records before this one are committed, so it must not be printed raw.
	isOutage := func(err error) bool { return errors.Is(err, schema.ErrUnavailable) || err != nil && ctx.Err() != nil }
	switch value, err := d.decoder.Value(ctx, m.Record); {
	case err == nil:
		m.Value, schemas.Value = value.JSON, idOf(value.Schema)
	case isOutage(err):
		return schemas, err
	case !errors.Is(err, transcode.ErrNotFramed) && !d.rawOnError:
		return schemas, fmt.Errorf("%w; --raw-on-error prints such a value as it is", err)
	}
	if !withKey {
		return schemas, nil
	}
	// A key that is a binary number starts like a schema's id, so one that cannot be decoded is no error.
	switch key, err := d.decoder.Key(ctx, m.Record); {
	case err == nil:
		m.Key, schemas.Key = key.JSON, idOf(key.Schema)
	case isOutage(err):
		return schemas, err
	}
	return schemas, nil
}

// idOf returns the GUID if that is all that the record had.
func idOf(s schema.Registered) string {
	if s.ID == 0 {
		return s.GUID
	}
	return strconv.Itoa(s.ID)
}
