package web

import (
	"context"
	"errors"
	"fmt"

	"github.com/ottla/ottla"
	"github.com/ottla/ottla/consumer"
	"github.com/ottla/ottla/schema"
	"github.com/ottla/ottla/schema/transcode"
)

// maxUnknownSchemas bounds what one request asks the registry in vain, since any binary data may begin like a schema's id.
const maxUnknownSchemas = 100

// decodedMessage is a message with what its schemas make of its key and its value.
type decodedMessage struct {
	consumer.Message
	key, value *decoding
}

// decoding is nil for a key or a value that names no schema.
type decoding struct {
	transcode.Decoded
	err error
}

func (d *decoding) json() []byte {
	if d == nil {
		return nil
	}
	return d.JSON
}

// decoder decodes the records of one request. The zero value decodes nothing.
type decoder struct {
	keys, values partDecoder
}

// partDecoder decodes keys, or values, until it has a reason to give up.
type partDecoder struct {
	name    string
	read    func(context.Context, ottla.Record) (transcode.Decoded, error)
	unknown map[string]bool // It has the errors for ids that the registry lacks.
	gaveUp  error
}

func (v *userClient) newDecoder() decoder {
	if v.schemas == nil {
		return decoder{}
	}
	return decoder{
		keys:   partDecoder{name: "keys", read: v.transcoder.Key, unknown: map[string]bool{}},
		values: partDecoder{name: "values", read: v.transcoder.Value, unknown: map[string]bool{}},
	}
}

// decode fills in the message's key and value.
func (d *decoder) decode(ctx context.Context, m *decodedMessage) {
	if d.values.read != nil {
		m.key = d.keys.decode(ctx, m.Record)
		m.value = d.values.decode(ctx, m.Record)
	}
}

// warning says why some records were left as bytes, or is "".
func (d *decoder) warning() string {
	for _, part := range []*partDecoder{&d.values, &d.keys} {
		if part.gaveUp != nil {
			return fmt.Sprintf("Some %s are shown and searched only as bytes: %v.", part.name, part.gaveUp)
		}
	}
	return ""
}

func (d *partDecoder) decode(ctx context.Context, record ottla.Record) *decoding {
	if d.gaveUp != nil {
		return nil
	}
	decoded, err := d.read(ctx, record)
	switch {
	case err == nil:
		return &decoding{Decoded: decoded}
	case errors.Is(err, transcode.ErrNotFramed):
		return nil
	case errors.Is(err, schema.ErrUnavailable):
		err = explainedByRegistry(err)
		d.gaveUp = err
	case errors.Is(err, schema.ErrNotFound):
		d.unknown[err.Error()] = true
		if len(d.unknown) >= maxUnknownSchemas {
			d.gaveUp = fmt.Errorf("%d of them begin like the ids of schemas that the registry lacks", maxUnknownSchemas)
		}
		err = errors.New("it begins like the id of a schema that the registry lacks")
	}
	return &decoding{err: err}
}
