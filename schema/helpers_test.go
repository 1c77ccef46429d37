package schema_test

import (
	"encoding/binary"
	"slices"
	"strings"
	"testing"

	"github.com/ottla/ottla"
	"github.com/ottla/ottla/consumer"
	"github.com/ottla/ottla/schema/schematest"
)

func startRegistry(t testing.TB) *schematest.Registry {
	return schematest.Start(t, schematest.Config{InMemory: true})
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func wantError(t *testing.T, err error, parts ...string) {
	t.Helper()
	if err == nil || slices.ContainsFunc(parts, func(part string) bool { return !strings.Contains(err.Error(), part) }) {
		t.Errorf("got the error %.600v, want one with %q", err, parts)
	}
}

var onOrders = ottla.Record{Topic: "orders"}

func message(record ottla.Record) consumer.Message { return consumer.Message{Record: record} }

// framed returns a message whose value is a payload after a schema's id.
func framed(id int, payload string) consumer.Message {
	return message(ottla.Record{Topic: "orders", Value: append(binary.BigEndian.AppendUint32([]byte{0}, uint32(id)), payload...)})
}
