package clientconfig

import (
	"cmp"
	"regexp"
	"strconv"
	"strings"
	"time"

	"github.com/ottla/ottla/compress"
	"github.com/ottla/ottla/consumer"
	"github.com/ottla/ottla/group"
	"github.com/ottla/ottla/internal/properties"
	"github.com/ottla/ottla/producer"
)

func (l *loader) loadClient() {
	c := &l.Client
	for _, addr := range properties.List(l.text("bootstrap.servers")) {
		if !strings.ContainsAny(addr, ": ") {
			addr += ":9092" // as librdkafka has it
		}
		c.Brokers = append(c.Brokers, addr)
	}
	c.ClientID = l.text("client.id")
	c.RequestTimeout = l.millis("request.timeout.ms", time.Millisecond)
	// Java's time starts at the first and grows to the second.
	c.ConnectTimeout = max(l.millis("socket.connection.setup.timeout.ms", 0), l.millis("socket.connection.setup.timeout.max.ms", 0))
	c.Metadata.Expiry = l.millis("metadata.max.age.ms", time.Millisecond)
	c.Metadata.RefreshBackoff = l.millis("retry.backoff.ms", time.Millisecond)
}

func (l *loader) loadProducer() {
	p := &l.Producer
	p.Acks, _ = choose(l, "acks", map[string]producer.Acks{
		"all": producer.AcksAll, "-1": producer.AcksAll, "1": producer.AcksLeader, "0": producer.AcksNone,
	})
	switch idempotent, set := l.boolean("enable.idempotence"); {
	case set && idempotent && p.Acks != producer.AcksAll:
		l.fail("enable.idempotence", "it needs acks=all")
	case set && !idempotent:
		p.DisableIdempotence = true
	}
	mayCreate, set := l.boolean("allow.auto.create.topics")
	p.DisableTopicCreation = set && !mayCreate
	l.TransactionalID = l.text("transactional.id")
	p.TransactionTimeout = l.millis("transaction.timeout.ms", time.Millisecond)
	p.Linger = l.millis("linger.ms", -1)
	p.DeliveryTimeout = l.millis("delivery.timeout.ms", never)
	p.BatchBytes = l.size("batch.size", 1)
	p.MaxRecordBytes = l.size("max.request.size", 1)
	p.MaxRequestBytes = p.MaxRecordBytes
	p.BufferBytes = cmp.Or(l.size("buffer.memory", 1), l.size("queue.buffering.max.kbytes", 1<<10))
	l.loadCompression()
	l.loadPartitioner()
}

func (l *loader) loadCompression() {
	p := &l.Producer
	p.Compression, _ = choose(l, "compression.type", map[string]compress.Codec{
		"none": compress.None, "gzip": compress.Gzip, "snappy": compress.Snappy, "lz4": compress.LZ4, "zstd": compress.Zstd,
	})
	anyLevel, _ := l.number("compression.level", -1, 22)
	for codec, best := range map[compress.Codec]int{compress.Gzip: 9, compress.LZ4: 9, compress.Zstd: 22} {
		// Java's lz4 goes up to 17, and its zstd far below 0.
		level, _ := l.number("compression."+codec.String()+".level", -1<<17, 22)
		if codec == p.Compression {
			p.CompressionLevel = min(max(cmp.Or(level, anyLevel), 0), best)
		}
	}
}

func (l *loader) loadPartitioner() {
	l.Producer.Partitioner, _ = choose(l, "partitioner", map[string]producer.Partitioner{
		"murmur2": producer.Murmur2(), "murmur2_random": producer.Murmur2(),
		"consistent": producer.CRC32(), "consistent_random": producer.CRC32(),
		"fnv1a": producer.FNV1a(), "fnv1a_random": producer.FNV1a(), "random": producer.RoundRobin(),
	})
	switch s, _ := l.take("partitioner.class"); className(s.value) {
	case "", "DefaultPartitioner":
	case "RoundRobinPartitioner":
		l.Producer.Partitioner = producer.RoundRobin()
	default:
		l.refuse(s, "Ottla cannot run a Java class, and keys would go to other partitions: remove it, and set producer.Config.Partitioner")
	}
}

func (l *loader) loadConsumer() {
	c := &l.Consumer
	c.Group = l.text("group.id")
	c.Rack = l.text("client.rack")
	c.ReadUncommitted, _ = choose(l, "isolation.level", map[string]bool{"read_committed": false, "read_uncommitted": true})
	c.CommitInterval = l.millis("auto.commit.interval.ms", time.Millisecond)
	if _, set := l.boolean("enable.auto.commit"); set {
		l.warn("enable.auto.commit", "ignored: Run commits what has been handled, and with Poll only Commit does")
	}
	c.Fetch = consumer.FetchConfig{
		MinBytes: l.size("fetch.min.bytes", 1), MaxWait: l.millis("fetch.max.wait.ms", time.Millisecond),
		PartitionBytes: l.size("max.partition.fetch.bytes", 1), BufferBytes: l.size("queued.max.messages.kbytes", 1<<10),
	}
	l.loadOffsetReset()
	l.loadMembership()
}

var isoDuration = regexp.MustCompile(`^by_duration:p(?:(\d{1,4})d)?(?:t(?:(\d{1,5})h)?(?:(\d{1,7})m)?(?:(\d{1,9})s)?)?$`)

func (l *loader) loadOffsetReset() {
	c := &l.Consumer
	s, _ := l.take("auto.offset.reset")
	switch policy := strings.ToLower(s.value); policy {
	case "", "earliest", "smallest", "beginning":
	case "latest", "largest", "end":
		c.Start, c.OutOfRange = consumer.Latest(), consumer.ResetToLatest
	case "none", "error":
		c.OutOfRange = consumer.NoReset
		l.warn(s.name, "a position that the log has lost is an error, but a partition with no committed offset starts at its beginning")
	default:
		parts := isoDuration.FindStringSubmatch(policy)
		if parts == nil || strings.Join(parts[1:], "") == "" {
			l.refuse(s, "use earliest, latest, none, or a time such as by_duration:P1DT12H")
			return
		}
		start := time.Now()
		for i, unit := range []time.Duration{24 * time.Hour, time.Hour, time.Minute, time.Second} {
			n, _ := strconv.Atoi(parts[i+1]) // digits, or empty
			start = start.Add(-time.Duration(n) * unit)
		}
		c.Start = consumer.AtTime(start)
	}
}

func (l *loader) loadMembership() {
	m := &l.Consumer.Membership
	m.Protocol, _ = choose(l, "group.protocol", map[string]group.Protocol{"classic": group.Classic, "consumer": group.Consumer})
	m.InstanceID = l.text("group.instance.id")
	m.ServerAssignor = l.text("group.remote.assignor")
	m.SessionTimeout = l.millis("session.timeout.ms", time.Millisecond)
	m.HeartbeatInterval = l.millis("heartbeat.interval.ms", time.Millisecond)
	m.RebalanceTimeout = min(l.millis("max.poll.interval.ms", time.Millisecond), (1<<31-1)*time.Millisecond)
	s, _ := l.take("partition.assignment.strategy")
	for _, class := range properties.List(s.value) {
		switch strings.TrimSuffix(strings.ToLower(className(class)), "assignor") {
		case "range":
			m.Assignors = append(m.Assignors, group.Range())
		case "roundrobin":
			m.Assignors = append(m.Assignors, group.RoundRobin())
		case "sticky":
			m.Assignors = append(m.Assignors, group.Sticky())
		case "cooperativesticky", "cooperative-sticky":
			m.Assignors = append(m.Assignors, group.CooperativeSticky())
		default:
			l.refuse(s, "Ottla has range, roundrobin, sticky and cooperative-sticky; for another, set Membership.Assignors in code")
		}
	}
}
