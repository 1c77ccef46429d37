package records

import (
	"testing"

	"github.com/google/go-cmp/cmp"
	"pgregory.net/rapid"

	"github.com/ottla/ottla/internal/wire"
	"github.com/ottla/ottla/protocol"
)

func agreesWithProtocol(t rapid.TB, data []byte) {
	var want wire.Record
	rest, err := want.Decode(data)
	var l layout
	if ok := l.parse(data, 0) && l.headersFit(data); ok != (err == nil) {
		t.Fatalf("accepted: %t; protocol's error: %v", ok, err)
	} else if !ok {
		return
	}
	headers := make([]protocol.Header, l.headerCount)
	l.readHeaders(data, headers)
	if diff := cmp.Diff(
		[]any{want.TimeDelta, want.OffsetDelta, want.Key, want.Value, want.AppendHeaders([]protocol.Header{}), rest},
		[]any{l.timeDelta, l.offsetDelta, l.key.in(data), l.value.in(data), headers, data[l.end:]},
	); diff != "" {
		t.Fatal(diff)
	}
}

func TestLayoutAgreesWithProtocolOnGoodAndDamagedRecords(t *testing.T) {
	nullable := rapid.OneOf(rapid.Just[[]byte](nil), rapid.SliceOfN(rapid.Byte(), 0, 70))
	header := rapid.Custom(func(t *rapid.T) protocol.Header {
		return protocol.Header{Key: rapid.StringN(0, 3, -1).Draw(t, "key"), Value: nullable.Draw(t, "value")}
	})
	rapid.Check(t, func(t *rapid.T) {
		data := wire.AppendRecord(nil, rapid.Int32().Draw(t, "offset"), rapid.Int64().Draw(t, "time"),
			nullable.Draw(t, "key"), nullable.Draw(t, "value"), rapid.SliceOfN(header, 0, 3).Draw(t, "headers"))
		agreesWithProtocol(t, data)
		damage := rapid.ByteMin(1).Draw(t, "damage")
		for i := range data {
			agreesWithProtocol(t, data[:i])
			data[i] ^= damage
			agreesWithProtocol(t, data)
			data[i] ^= damage
		}
	})
}
