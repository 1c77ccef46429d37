package clientconfig

import (
	"cmp"
	"math"
	"time"

	"github.com/ottla/ottla/compress"
	"github.com/ottla/ottla/producer"
)

// These are the producer's own bounds and defaults. A test holds them to what its constructor takes.
const (
	largestRecord      = 96 << 20
	smallestBuffer     = 4 << 10
	defaultBufferBytes = 32 << 20
	defaultLinger      = 5 * time.Millisecond
)

func loadProducer(l *loader, p *producer.Config) (transactionalID string) {
	mayCreate, set := l.boolean("allow.auto.create.topics")
	p.DisableTopicCreation = set && !mayCreate
	transactionalID = loadGuarantees(l, p)
	loadDeliveryTimes(l, p)
	loadProducerSizes(l, p)
	loadCompression(l, p)
	loadPartitioner(l, p)
	return transactionalID
}

func loadGuarantees(l *loader, p *producer.Config) (transactionalID string) {
	acks := l.nameOf("acks")
	p.Acks, _ = choose(l, "acks", map[string]producer.Acks{
		"all": producer.AcksAll, "-1": producer.AcksAll, "1": producer.AcksLeader, "0": producer.AcksNone,
	})
	idempotent, set := l.boolean("enable.idempotence")
	p.DisableIdempotence = set && !idempotent
	transactionalID = l.shortText("transactional.id", math.MaxInt16)
	p.TransactionTimeout = l.protocolMillis("transaction.timeout.ms")
	if idempotent && p.Acks != producer.AcksAll {
		l.fail("enable.idempotence", "it needs %s=all", acks)
	}
	return transactionalID
}

func loadDeliveryTimes(l *loader, p *producer.Config) {
	linger, timeout := l.nameOf("linger.ms"), l.nameOf("delivery.timeout.ms")
	p.Linger = l.millis("linger.ms", -1)
	p.DeliveryTimeout = l.millis("delivery.timeout.ms", never)
	switch {
	case p.DeliveryTimeout == 0:
	case p.Linger == 0 && p.DeliveryTimeout <= defaultLinger:
		p.Linger = -1 // librdkafka also shortens a linger that nobody has asked for.
	case p.DeliveryTimeout <= p.Linger:
		l.fail(timeout, "it must be longer than %s", linger)
	}
}

func loadProducerSizes(l *loader, p *producer.Config) {
	fromLibrdkafka := l.nameOf("max.request.size") == "message.max.bytes"
	p.BatchBytes = l.size("batch.size", 1, 1, math.MaxInt)
	p.MaxRecordBytes = l.size("max.request.size", 1, 1, largestRecord)
	p.MaxRequestBytes = p.MaxRecordBytes
	p.BufferBytes = cmp.Or(l.size("buffer.memory", 1, smallestBuffer, math.MaxInt), l.size("queue.buffering.max.kbytes", 1<<10, smallestBuffer, math.MaxInt))
	if fromLibrdkafka && p.BufferBytes == 0 && 2*p.MaxRecordBytes > defaultBufferBytes {
		// librdkafka's own buffer of 1 GiB has room for the records that its file allows.
		p.BufferBytes = 2 * p.MaxRecordBytes
	}
}

func loadCompression(l *loader, p *producer.Config) {
	// Java's default level for lz4 selects its fast compressor, and any other the slow one.
	const javaFastLZ4 = 9
	p.Compression, _ = choose(l, "compression.type", map[string]compress.Codec{
		"none": compress.None, "gzip": compress.Gzip, "snappy": compress.Snappy, "lz4": compress.LZ4, "zstd": compress.Zstd,
	})
	anyLevel, _ := l.number("compression.level", -1, 22)
	for codec, best := range map[compress.Codec]int{compress.Gzip: 9, compress.LZ4: 9, compress.Zstd: 22} {
		// Java's lz4 goes up to 17, and its zstd far below 0.
		level, _ := l.number("compression."+codec.String()+".level", -1<<17, 22)
		if codec == compress.LZ4 && level == javaFastLZ4 {
			level = 0
		}
		if codec == p.Compression {
			p.CompressionLevel = min(max(cmp.Or(level, anyLevel), 0), best)
		}
	}
}
