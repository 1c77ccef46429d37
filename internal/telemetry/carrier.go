package telemetry

import (
	"slices"
	"strings"
	"sync"

	"github.com/ottla/ottla/protocol"
)

// maxKeptBytes is the most memory that a carrier takes back to its pool.
const maxKeptBytes = 16 << 10

// Carrier lets a propagator read and write a record's headers.
type Carrier struct {
	Headers []protocol.Header
	values  []byte // The values that the carrier has copied or been given are here.
}

var carriers = sync.Pool{New: func() any { return &Carrier{values: make([]byte, 0, 256)} }}

// CopyHeaders returns a carrier with a copy of headers, which is valid until Release.
func CopyHeaders(headers []protocol.Header) *Carrier {
	c := carriers.Get().(*Carrier)
	c.Headers = slices.Grow(c.Headers[:0], len(headers))[:len(headers)]
	c.values = c.values[:0]
	for i, h := range headers {
		// A string must never change, so a key has memory of its own. It is most often the same as the last record's.
		if c.Headers[i].Key != h.Key {
			c.Headers[i].Key = strings.Clone(h.Key)
		}
		c.Headers[i].Value = nil
		if h.Value != nil {
			c.Headers[i].Value = keep(c, h.Value)
		}
	}
	return c
}

// Release ends the use of a carrier from CopyHeaders.
func (c *Carrier) Release() {
	if cap(c.values) <= maxKeptBytes {
		carriers.Put(c)
	}
}

func keep[T string | []byte](c *Carrier, value T) []byte {
	start := len(c.values)
	c.values = append(c.values, value...)
	return slices.Clip(c.values[start:])
}

// Get returns the last value, as Java's client does.
func (c *Carrier) Get(key string) string {
	for _, h := range slices.Backward(c.Headers) {
		if h.Key == key {
			return string(h.Value)
		}
	}
	return ""
}

// Set replaces the headers that have this key.
func (c *Carrier) Set(key, value string) {
	c.remove(key)
	c.Headers = append(c.Headers, protocol.Header{Key: key, Value: keep(c, value)})
}

// Keys returns the key of each header.
func (c *Carrier) Keys() []string {
	keys := make([]string, len(c.Headers))
	for i, h := range c.Headers {
		keys[i] = h.Key
	}
	return keys
}

func (c *Carrier) remove(key string) {
	c.Headers = slices.DeleteFunc(c.Headers, func(h protocol.Header) bool { return h.Key == key })
}
