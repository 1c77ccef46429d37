package consumer

import (
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/ottla/ottla"
)

// maxErrorHeader keeps a long error, such as a panic's stack, from making the record too large.
const maxErrorHeader = 2 << 10

// deadLetterFor keeps the message's key, value and headers. It is dated now, so that
// the dead-letter topic's retention does not remove an old record at once.
func (c *Config) deadLetterFor(m *Message, attempts int, cause error) ottla.Record {
	text := cause.Error()
	if len(text) > maxErrorHeader {
		text = strings.ToValidUTF8(text[:maxErrorHeader], "")
	}
	header := func(name, value string) ottla.Header {
		return ottla.Header{Key: "dead-letter-" + name, Value: []byte(value)}
	}
	return ottla.Record{
		Topic: c.Failure.DeadLetterTopic,
		Key:   m.Key,
		Value: m.Value,
		Headers: append(slices.Clip(m.Headers),
			header("topic", m.Topic),
			header("partition", strconv.Itoa(int(m.Partition))),
			header("offset", strconv.FormatInt(m.Offset, 10)),
			header("time", m.Time.UTC().Format(time.RFC3339Nano)),
			header("group", c.Group),
			header("attempts", strconv.Itoa(attempts)),
			header("error", text),
		),
	}
}
