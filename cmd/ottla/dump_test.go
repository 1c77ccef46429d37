package main

import (
	"bufio"
	"bytes"
	"errors"
	"io"
	"regexp"
	"testing"

	"github.com/ottla/ottla/cmd/ottla/internal/output"
	"github.com/ottla/ottla/internal/wire"
	"github.com/ottla/ottla/protocol"
)

func sampleBatch(attributes wire.Attributes, key string) []byte {
	batch := wire.AppendRecord(make([]byte, wire.BatchHeaderSize), 0, 0, []byte(key), []byte("value"), nil)
	wire.Batch(batch).Seal(wire.BatchHeader{Attributes: attributes, Count: 1})
	return batch
}

func TestADumpGoesOnPastADamagedBatch(t *testing.T) {
	damaged := sampleBatch(0, "key")
	damaged[len(damaged)-2]++
	var out bytes.Buffer
	d := dumper{records: true, out: bufio.NewWriter(&out)}
	err := d.dump(t.Context(), "", io.MultiReader(bytes.NewReader(damaged), bytes.NewReader(sampleBatch(wire.Control, "\x00\x00\x00\x01"))))
	d.out.Flush()
	if !errors.Is(err, protocol.ErrCorruptMessage) || !regexp.MustCompile(`^0 .* DAMAGED: .*CRC.*\n76 .* commit\n$`).Match(out.Bytes()) {
		t.Errorf("%v, after:\n%s", err, &out)
	}
}

func FuzzDump(f *testing.F) {
	f.Add(sampleBatch(0, "\x1b"), false)
	f.Add(sampleBatch(wire.Control, "\x00\x00\x00\x00"), true)
	f.Fuzz(func(t *testing.T, segment []byte, reseal bool) {
		if segment = bytes.Clone(segment); reseal && len(segment) >= wire.BatchHeaderSize { // or the CRC would stop nearly all
			wire.Batch(segment).Seal(wire.Batch(segment).Header())
		}
		var out bytes.Buffer
		d := dumper{records: true, out: bufio.NewWriter(&out)}
		_ = d.dump(t.Context(), "", bytes.NewReader(segment))
		if d.out.Flush(); !bytes.Equal(output.AppendPrintableLines(nil, out.Bytes()), out.Bytes()) {
			t.Errorf("%q is not safe on a terminal", &out)
		}
	})
}
