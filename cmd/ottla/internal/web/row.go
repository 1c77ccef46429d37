package web

import (
	"bytes"

	"github.com/ottla/ottla/consumer"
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
}

// rowLimits say how much of a record goes to the browser.
type rowLimits struct{ key, value, headers, header int }

func previewLimits() rowLimits { return rowLimits{key: 128, value: 384} }

func detailLimits() rowLimits {
	return rowLimits{key: 64 << 10, value: 1 << 20, headers: 200, header: 4 << 10}
}

func newRow(m consumer.Message, limits rowLimits) row {
	r := row{
		Partition: m.Partition, Offset: m.Offset, Time: unknown, Headers: []rowHeader{}, HeaderCount: len(m.Headers),
		Key: cut(m.Key, limits.key), Value: cut(m.Value, limits.value),
	}
	if !m.Time.IsZero() {
		r.Time = m.Time.UnixMilli()
	}
	for _, h := range m.Headers[:min(len(m.Headers), limits.headers)] {
		r.Headers = append(r.Headers, rowHeader{Key: cut([]byte(h.Key), limits.header), Value: cut(h.Value, limits.header)})
	}
	return r
}

func cut(data []byte, limit int) *excerpt {
	if data == nil {
		return nil
	}
	return &excerpt{Data: bytes.Clone(data[:min(len(data), limit)]), Size: len(data)}
}
