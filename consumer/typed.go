package consumer

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"reflect"

	"github.com/ottla/ottla/consumer/internal/handlers"
)

// Decode returns a handler that decodes each value before it calls handle. A
// value that will not decode is a permanent failure, and follows Config.Failure.
func Decode[T any](decode func([]byte) (T, error), handle func(context.Context, Message, T) error) Handler {
	return func(ctx context.Context, m Message) error {
		value, err := decode(m.Value)
		if err != nil {
			return decodeError(err)
		}
		return handle(ctx, m, value)
	}
}

// DecodeBatch is Decode for RunBatch. The policy applies only to the record that
// will not decode; the others of its batch are handled, each alone.
func DecodeBatch[T any](decode func([]byte) (T, error), handle func(context.Context, []Message, []T) error) BatchHandler {
	return func(ctx context.Context, messages []Message) error {
		values := make([]T, len(messages))
		for i := range messages {
			var err error
			values[i], err = decode(messages[i].Value)
			if err != nil {
				return decodeError(err)
			}
		}
		return handle(ctx, messages, values)
	}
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
	if handlers.KindOf(err) == handlers.Outage {
		return err
	}
	return handlers.Mark(err, handlers.Undecodable)
}
