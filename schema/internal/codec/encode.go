package codec

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"reflect"
	"slices"

	"github.com/ottla/ottla"
	"github.com/ottla/ottla/consumer"
	"github.com/ottla/ottla/producer"
	"github.com/ottla/ottla/schema"
	"github.com/ottla/ottla/schema/internal/cache"
	"github.com/ottla/ottla/schema/internal/frame"
)

// maxVersionsTried limits the search for a version that fits.
const maxVersionsTried = 100

// writerKey has no topic where the subject does not depend on it.
type writerKey struct{ topic, recordName string }

type framedWriter[T any] struct {
	Writer[T]
	registered schema.Registered
	// The framing is in one of these two, and the other is nil.
	prefix, header []byte
}

// Encode implements schema.Codec.
func (c *Codec[T]) Encode(ctx context.Context, record ottla.Record, value T) (ottla.Record, error) {
	s := c.pool.Get().(*scratch[T])
	defer c.release(s)
	s.value = value
	if err := c.encode(ctx, &record, s); err != nil {
		return ottla.Record{}, err
	}
	data := c.part.Of(&record)
	*data = bytes.Clone(*data)
	return record, nil
}

// Send implements schema.Codec.
func (c *Codec[T]) Send(ctx context.Context, sender schema.Sender, record ottla.Record, value T) (producer.Receipt, error) {
	s := c.pool.Get().(*scratch[T])
	defer c.release(s)
	s.value = value
	if err := c.encode(ctx, &record, s); err != nil {
		return producer.Receipt{}, fmt.Errorf("%w: %w", producer.ErrNotWritten, err)
	}
	return sender.Send(ctx, record)
}

// encode leaves the record pointing into the scratch buffer.
func (c *Codec[T]) encode(ctx context.Context, record *ottla.Record, s *scratch[T]) error {
	if c.isNil(&s.value) {
		*c.part.Of(record) = nil
		c.part.SetHeader(record, nil)
		return nil
	}
	key := writerKey{recordName: c.format.RecordName(&s.value)}
	if c.config.Subject == "" && c.config.Naming != schema.RecordName {
		if record.Topic == "" {
			return errors.New("schema: the record has no topic, after which its subject is named")
		}
		key.topic = record.Topic
	}
	w, ok := c.writers.Get(key)
	if !ok {
		var err error
		w, err = c.loadWriter(ctx, key, &s.value)
		if err != nil {
			return markOutage(err)
		}
	}
	data, err := w.Append(append(s.buffer[:0], w.prefix...), &s.value)
	if err != nil {
		return consumer.Permanent(Misfit(w.registered, err))
	}
	s.buffer = data
	*c.part.Of(record) = data
	c.part.SetHeader(record, bytes.Clone(w.header))
	return nil
}

// Misfit is the error for a value that a schema refuses.
func Misfit(s schema.Registered, err error) error {
	return fmt.Errorf("the value does not fit schema %d (version %d of %q): %w", s.ID, s.Version, s.Subject, err)
}

// isNil leaves out nil maps and slices: they are empty values, and a tombstone deletes data.
func (c *Codec[T]) isNil(value *T) bool {
	if c.kind != reflect.Pointer && c.kind != reflect.Interface {
		return false
	}
	v := reflect.ValueOf(any(*value))
	return !v.IsValid() || v.Kind() == reflect.Pointer && v.IsNil()
}

func (c *Codec[T]) subject(key writerKey) (string, error) {
	switch {
	case c.config.Naming == schema.TopicName:
		return cmp.Or(c.config.Subject, key.topic+"-"+c.part.String()), nil
	case key.recordName == "":
		return "", errors.New("schema: this Naming needs a Schema with a name, or in JSON Schema a title; or else set Subject")
	case c.config.Naming == schema.RecordName:
		return key.recordName, nil
	}
	return key.topic + "-" + key.recordName, nil
}

func (c *Codec[T]) loadWriter(ctx context.Context, key writerKey, value *T) (*framedWriter[T], error) {
	return c.writers.Load(ctx, key, func() (item cache.Item[*framedWriter[T]], err error) {
		subject, err := c.subject(key)
		if err != nil {
			return item, err
		}
		item, err = c.chooseWriter(ctx, subject, value)
		if errors.Is(err, schema.ErrNotFound) && !c.config.Register {
			err = fmt.Errorf("%w; register the schema first, as with `ottla schemas register`, or set CodecConfig.Register", err)
		}
		return item, err
	})
}

func (c *Codec[T]) chooseWriter(ctx context.Context, subject string, value *T) (item cache.Item[*framedWriter[T]], err error) {
	own, err := c.format.Own(ctx, value)
	if err != nil {
		return item, err
	}
	if own.Text == "" {
		return c.newestThatFits(ctx, subject, value)
	}
	find := c.client.LookUp
	if c.config.Register {
		find = c.client.Register
	}
	registered, err := find(ctx, subject, own)
	if err != nil {
		return item, err
	}
	return c.newWriter(ctx, registered, value)
}

// newestThatFits lets a program start after its subject has moved on. If no version fits, it says why the newest does not.
func (c *Codec[T]) newestThatFits(ctx context.Context, subject string, value *T) (item cache.Item[*framedWriter[T]], err error) {
	versions, err := c.client.Versions(ctx, subject)
	if err != nil {
		return item, err
	}
	var newest error
	for _, version := range slices.Backward(versions[max(0, len(versions)-maxVersionsTried):]) {
		registered, err := c.client.Version(ctx, subject, version)
		if err == nil {
			item, err = c.newWriter(ctx, registered, value)
		}
		// To pass over a version that asks for encryption would send its fields in the clear.
		if err == nil || IsTemporary(err) || errors.Is(err, ErrEncrypted) {
			return item, err
		}
		newest = cmp.Or(newest, err)
	}
	return item, fmt.Errorf("schema: no version of %q fits %T (%w): %w", subject, *value, schema.ErrNotFound, cmp.Or(newest, errors.New("it has none")))
}

func (c *Codec[T]) newWriter(ctx context.Context, registered schema.Registered, value *T) (item cache.Item[*framedWriter[T]], err error) {
	w := &framedWriter[T]{registered: schema.Registered{Subject: registered.Subject, Version: registered.Version, ID: registered.ID}}
	src, err := c.resolve(ctx, registered)
	if err == nil {
		w.Writer, err = c.format.NewWriter(ctx, src, value)
	}
	switch {
	case err == nil && c.config.IDInHeader:
		w.header, err = frame.AppendGUID(nil, registered.GUID)
		w.header = append(w.header, w.Indexes...)
	case err == nil:
		w.prefix = append(frame.AppendID(nil, registered.ID), w.Indexes...)
	}
	if err != nil {
		return item, fmt.Errorf("write in schema %d (version %d of %q): %w", registered.ID, registered.Version, registered.Subject, err)
	}
	return cache.Item[*framedWriter[T]]{Value: w, Size: src.Size()}, nil
}
