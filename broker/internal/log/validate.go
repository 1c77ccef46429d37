package log

import (
	"encoding/binary"
	"errors"
	"fmt"

	"github.com/ottla/ottla/compress"
	"github.com/ottla/ottla/internal/wire"
	"github.com/ottla/ottla/protocol"
)

// admit checks a producer's batch as Kafka does, and returns it as it is to be
// stored, but for its offset and epoch. That is data itself unless the topic
// demands another codec.
func (e *Env) admit(data []byte, config *Config, now int64) (wire.Batch, wire.BatchHeader, error) {
	batch, h, err := checkBatch(data, config)
	if err != nil {
		return nil, h, err
	}
	body, err := e.decompress(batch, h.Attributes.Codec())
	if err != nil {
		return nil, h, refusalOf(err)
	}
	defer body.release()
	records := body.records
	received := h
	h.Attributes &^= wire.LogAppendTime // The topic decides that.
	h.MaxTime, err = checkRecords(records, &h, config, now)
	if err != nil {
		return nil, h, err
	}
	if config.LogAppendTime {
		h.Attributes, h.MaxTime = h.Attributes|wire.LogAppendTime, now
	}
	if config.Recompress && config.Codec != h.Attributes.Codec() {
		h.Attributes = withCodec(h.Attributes, config.Codec)
		batch, err = e.encodeBatch(nil, &h, records, config.level(config.Codec))
		if err == nil {
			err = checkSize(batch, config)
		}
		return batch, h, err
	}
	if h != received {
		batch.Seal(h)
	}
	return batch, h, nil
}

// checkBatch checks all that can be checked without looking at the records.
func checkBatch(data []byte, config *Config) (batch wire.Batch, h wire.BatchHeader, err error) {
	batch, rest, err := wire.NextBatch(data)
	switch {
	case errors.Is(err, protocol.ErrUnsupportedForMessageFormat):
		return nil, h, refuse(protocol.ErrInvalidRecord, "the batch has a message format from before Kafka 0.11, and only v2 is supported")
	case err != nil:
		return nil, h, refusalOf(err)
	case len(data) == 0:
		return nil, h, refuse(protocol.ErrInvalidRecord, "the request has no record batch for the partition")
	case batch == nil:
		return nil, h, refuse(protocol.ErrInvalidRecord, "the record batch ends after %d bytes, before its length says it does", len(data))
	case len(rest) > 0:
		return nil, h, refuse(protocol.ErrInvalidRecord, "%d bytes follow the record batch: send exactly one batch for a partition", len(rest))
	}
	if err := checkSize(batch, config); err != nil {
		return nil, h, err
	}
	if err := batch.CheckCRC(); err != nil {
		return nil, h, refusalOf(err)
	}
	h = batch.Header()
	return batch, h, checkHeader(&h)
}

func checkSize(batch wire.Batch, config *Config) error {
	if len(batch) > config.MaxMessageBytes {
		return refuse(protocol.ErrMessageTooLarge, "the record batch has %d bytes and the topic's max.message.bytes is %d", len(batch), config.MaxMessageBytes)
	}
	return nil
}

func checkHeader(h *wire.BatchHeader) error {
	switch {
	case h.Count <= 0 || h.LastOffsetDelta != h.Count-1:
		return refuse(protocol.ErrInvalidRecord, "the batch counts %d records but its last offset delta is %d", h.Count, h.LastOffsetDelta)
	case h.Attributes.Has(wire.Control):
		return refuse(protocol.ErrInvalidRecord, "clients may not write control batches")
	case h.Attributes.Has(wire.DeleteHorizon):
		return refuse(protocol.ErrInvalidRecord, "clients may not set a batch's delete horizon")
	case h.Attributes.Has(wire.Transactional) && h.ProducerID < 0:
		return refuse(protocol.ErrInvalidRecord, "the batch is transactional, but has no producer id")
	case h.ProducerID >= 0 && (h.BaseSequence < 0 || h.ProducerEpoch < 0):
		return refuse(protocol.ErrInvalidRecord, "the batch has a producer id, but sequence %d and epoch %d", h.BaseSequence, h.ProducerEpoch)
	}
	return nil
}

// checkRecords walks every record, as one that is broken would stall every
// consumer. It returns their largest time.
func checkRecords(records []byte, h *wire.BatchHeader, config *Config, now int64) (maxTime int64, err error) {
	maxTime = noTime
	var record wire.Record
	var bad badRecords
	compressed := h.Attributes.Codec() != compress.None
	for i := range h.Count {
		if compressed && len(records) > config.MaxRecordBytes {
			if size, _ := binary.Varint(records); size > int64(config.MaxRecordBytes) {
				return 0, refuse(protocol.ErrInvalidRecord, "record %d of the batch has %d bytes, and the topic's max.decompressed.message.bytes is %d", i, size, config.MaxRecordBytes)
			}
		}
		records, err = record.Decode(records)
		if err != nil {
			return 0, refuse(protocol.ErrInvalidRecord, "record %d of the batch has lengths that do not fit its bytes", i)
		}
		time := h.BaseTime + record.TimeDelta
		switch {
		case record.OffsetDelta != i:
			bad.add(protocol.ErrInvalidRecord, i, "has the offset delta %d", record.OffsetDelta)
		case record.Key == nil && config.Compact:
			bad.add(protocol.ErrInvalidRecord, i, "has no key, which a compacted topic needs")
		case config.LogAppendTime || time == noTime:
		case time > now && time-now > config.TimeAfterMaxMillis:
			bad.add(protocol.ErrInvalidTimestamp, i, "has a time %d ms ahead of the broker's, and message.timestamp.after.max.ms is %d", time-now, config.TimeAfterMaxMillis)
		case time < now-config.TimeBeforeMaxMillis:
			bad.add(protocol.ErrInvalidTimestamp, i, "has a time %d ms behind the broker's, and message.timestamp.before.max.ms is %d", now-time, config.TimeBeforeMaxMillis)
		}
		maxTime = max(maxTime, time)
	}
	if bad.err != nil {
		return 0, bad.err
	}
	if len(records) > 0 {
		return 0, refuse(protocol.ErrInvalidRecord, "%d bytes follow the %d records that the batch counts", len(records), h.Count)
	}
	return maxTime, nil
}

const (
	// MaxRecordErrors bounds how many records a refusal names, as a small batch can hold millions.
	MaxRecordErrors = 100_000
	// maxRecordMessages bounds how many of those it explains.
	maxRecordMessages = 100
)

// badRecords collects the records of a batch that are at fault. Clients tell
// the senders of the others that theirs failed only because of these.
type badRecords struct{ err *Error }

func (b *badRecords) add(code protocol.Error, index int32, format string, args ...any) {
	bad := RecordError{Index: index}
	if b.err == nil || len(b.err.Records) < maxRecordMessages {
		bad.Message = fmt.Sprintf("record %d of the batch %s", index, fmt.Sprintf(format, args...))
	}
	if b.err == nil {
		b.err = &Error{Code: code, Message: bad.Message}
	}
	if code == protocol.ErrInvalidTimestamp {
		b.err.Code = code // Kafka gives this code if any record has it.
	}
	if len(b.err.Records) < MaxRecordErrors {
		b.err.Records = append(b.err.Records, bad)
	}
}

// refusalOf turns an error of the protocol package into an *Error with the same code.
func refusalOf(err error) error {
	code, ok := errors.AsType[protocol.Error](err)
	if !ok {
		code = protocol.ErrUnknownServerError
	}
	return refuse(code, "%v", err)
}

func withCodec(attributes wire.Attributes, codec compress.Codec) wire.Attributes {
	return attributes&^wire.Attributes(attributes.Codec()) | wire.Attributes(codec)
}

// encodeBatch builds a batch over buffer from a header and encoded records. The level is that of package compress.
func (e *Env) encodeBatch(buffer []byte, h *wire.BatchHeader, records []byte, level int) (batch wire.Batch, err error) {
	batch = append(buffer[:0], make([]byte, wire.BatchHeaderSize)...)
	if codec := h.Attributes.Codec(); codec == compress.None {
		batch = append(batch, records...)
	} else {
		batch, err = e.compress(compressorKey{codec, level}, batch, records)
		if err != nil {
			return nil, refusalOf(err)
		}
	}
	batch.Seal(*h)
	return batch, nil
}

type compressorKey struct {
	codec compress.Codec
	level int
}

func (e *Env) compress(key compressorKey, dst, src []byte) ([]byte, error) {
	compressor, ok := e.compressors.Load(key)
	if !ok {
		made, err := compress.NewCompressor(key.codec, key.level)
		if err != nil {
			return nil, err
		}
		compressor, _ = e.compressors.LoadOrStore(key, made)
	}
	return compressor.(*compress.Compressor).Compress(dst, src)
}
