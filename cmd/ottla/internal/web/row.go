package web

import (
	"bytes"
	"cmp"
	"strconv"

	"github.com/ottla/ottla/schema"
)

// row is a record as the page gets it. It shares no memory with the message.
type row struct {
	Partition   int32       `json:"partition"`
	Offset      int64       `json:"offset"`
	Time        int64       `json:"time"`
	Key         *excerpt    `json:"key"`
	Value       *excerpt    `json:"value"`
	Headers     []rowHeader `json:"headers"`
	HeaderCount int         `json:"headerCount"`
}

type rowHeader struct {
	Key   *excerpt `json:"key"`
	Value *excerpt `json:"value"`
}

// excerpt is the start of some bytes. Kafka's null has none.
type excerpt struct {
	Data []byte `json:"data"`
	Size int    `json:"size"`
	// Bytes that name a schema are either decoded, or have the reason why not.
	Decoded   *decodedExcerpt `json:"decoded,omitempty"`
	Undecoded string          `json:"undecoded,omitempty"`
}

type decodedExcerpt struct {
	JSON   *excerpt      `json:"json"`
	Format schema.Format `json:"format"`
	Name   string        `json:"name"`
	// ID is the schema's number, or its GUID if the record names it by that.
	ID     string   `json:"id"`
	Schema *excerpt `json:"schema"`
}

// rowLimits say how much of a record goes to the browser.
type rowLimits struct{ key, value, headers, header, schema int }

func previewLimits() rowLimits { return rowLimits{key: 128, value: 384} }

func detailLimits() rowLimits {
	return rowLimits{key: 64 << 10, value: 1 << 20, headers: 200, header: 4 << 10, schema: 256 << 10}
}

func newRow(m *decodedMessage, limits rowLimits) row {
	r := row{
		Partition: m.Partition, Offset: m.Offset, Time: unknown, Headers: []rowHeader{}, HeaderCount: len(m.Headers),
		Key: m.key.cut(m.Key, limits.key, limits.schema), Value: m.value.cut(m.Value, limits.value, limits.schema),
	}
	if !m.Time.IsZero() {
		r.Time = m.Time.UnixMilli()
	}
	for _, h := range m.Headers[:min(len(m.Headers), limits.headers)] {
		r.Headers = append(r.Headers, rowHeader{Key: cut([]byte(h.Key), limits.header), Value: cut(h.Value, limits.header)})
	}
	return r
}

// cut returns an excerpt of the data from which d was made.
func (d *decoding) cut(data []byte, limit, schemaLimit int) *excerpt {
	e := cut(data, limit)
	switch {
	case e == nil || d == nil:
	case d.err != nil:
		e.Undecoded = d.err.Error()
	default:
		text := d.Schema.Text
		e.Decoded = &decodedExcerpt{
			JSON: cut(d.JSON, limit), Format: cmp.Or(d.Schema.Format, schema.Avro), Name: d.Name, ID: d.Schema.GUID,
			Schema: &excerpt{Data: []byte(text[:min(len(text), schemaLimit)]), Size: len(text)},
		}
		if d.Schema.ID != 0 {
			e.Decoded.ID = strconv.Itoa(d.Schema.ID)
		}
	}
	return e
}

func cut(data []byte, limit int) *excerpt {
	if data == nil {
		return nil
	}
	return &excerpt{Data: bytes.Clone(data[:min(len(data), limit)]), Size: len(data)}
}
