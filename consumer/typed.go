package consumer

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"reflect"

	"github.com/ottla/ottla/consumer/internal/handlers"
	"github.com/ottla/ottla/producer"
)

// Decoder makes a value of a message. Its error is a permanent failure of that
// message, unless it is marked Outage, as for a schema registry that is down.
type Decoder[T any] = func(context.Context, Message) (T, error)

// Typed returns a handler that decodes each message before it calls handle.
func Typed[T any](decode Decoder[T], handle func(context.Context, Message, T) error) Handler {
	return func(ctx context.Context, m Message) error {
		value, err := decode(ctx, m)
		if err != nil {
			return decodeError(err)
		}
		return handle(ctx, m, value)
	}
}

// TypedBatch is Typed for RunBatch. The policy applies only to the record that
// will not decode; the others of its batch are handled, each alone.
func TypedBatch[T any](decode Decoder[T], handle func(context.Context, []Message, []T) error) BatchHandler {
	return func(ctx context.Context, messages []Message) error {
		values := make([]T, len(messages))
		for i := range messages {
			var err error
			values[i], err = decode(ctx, messages[i])
			if err != nil {
				return decodeError(err)
			}
		}
		return handle(ctx, messages, values)
	}
}

// TypedTx is Typed for RunTransactions.
func TypedTx[T any](decode Decoder[T], handle func(context.Context, *producer.Tx, Message, T) error) TxHandler {
	return func(ctx context.Context, tx *producer.Tx, m Message) error {
		return Typed(decode, func(ctx context.Context, m Message, value T) error { return handle(ctx, tx, m, value) })(ctx, m)
	}
}

// Decode is Typed for a function that needs only the value.
func Decode[T any](decode func([]byte) (T, error), handle func(context.Context, Message, T) error) Handler {
	return Typed(ofValue(decode), handle)
}

// DecodeBatch is Decode for RunBatch.
func DecodeBatch[T any](decode func([]byte) (T, error), handle func(context.Context, []Message, []T) error) BatchHandler {
	return TypedBatch(ofValue(decode), handle)
}

func ofValue[T any](decode func([]byte) (T, error)) Decoder[T] {
	return func(_ context.Context, m Message) (T, error) { return decode(m.Value) }
}

// JSON is Decode with encoding/json. A tombstone gives nil if T is a pointer,
// map, slice or interface, and otherwise does not decode.
func JSON[T any](handle func(context.Context, Message, T) error) Handler {
	return Decode(decodeJSON[T], handle)
}

// JSONBatch is JSON for RunBatch.
func JSONBatch[T any](handle func(context.Context, []Message, []T) error) BatchHandler {
	return DecodeBatch(decodeJSON[T], handle)
}

// JSONTx is JSON for RunTransactions.
func JSONTx[T any](handle func(context.Context, *producer.Tx, Message, T) error) TxHandler {
	return TypedTx(ofValue(decodeJSON[T]), handle)
}

func decodeJSON[T any](data []byte) (value T, err error) {
	if data != nil {
		err = json.Unmarshal(data, &value)
		return value, err
	}
	switch reflect.TypeFor[T]().Kind() {
	case reflect.Pointer, reflect.Map, reflect.Slice, reflect.Interface:
		return value, nil
	}
	return value, errors.New("it is a tombstone: decode into a pointer to get those as nil")
}

// decodeError leaves alone an error that the codec has marked, as for a schema registry that is down.
func decodeError(err error) error {
	err = fmt.Errorf("decode the value: %w", err)
	// A context that has ended says nothing about the record.
	if IsOutage(err) || errors.Is(err, context.Canceled) || errors.Is(err, context.DeadlineExceeded) {
		return err
	}
	return handlers.Mark(err, handlers.Undecodable)
}
