package clientconfig

import (
	"github.com/ottla/ottla"
	"github.com/ottla/ottla/metadata"
	"github.com/ottla/ottla/producer"
)

func loadPartitioner(l *loader, p *producer.Config) {
	p.Partitioner, _ = choose(l, "partitioner", map[string]producer.Partitioner{
		"murmur2": alwaysHashing{producer.Murmur2()}, "murmur2_random": producer.Murmur2(),
		"consistent": alwaysHashing{producer.CRC32()}, "consistent_random": producer.CRC32(),
		"fnv1a": alwaysHashing{producer.FNV1a()}, "fnv1a_random": producer.FNV1a(), "random": producer.RoundRobin(),
	})
	if ignoreKeys, _ := l.boolean("partitioner.ignore.keys"); ignoreKeys {
		p.Partitioner = ignoringKeys{}
	}
	switch s, _ := l.take("partitioner.class"); className(s.value) {
	case "", "DefaultPartitioner":
	case "RoundRobinPartitioner":
		p.Partitioner = producer.RoundRobin()
	case "UniformStickyPartitioner":
		p.Partitioner = ignoringKeys{}
	default:
		l.refuse(s, "Ottla cannot run a Java class, and keys would go to other partitions: remove it, and set producer.Config.Partitioner")
	}
}

// loadProducerRack returns the client's rack if the producer is to keep to it.
func loadProducerRack(l *loader, clientRack string) string {
	if aware, _ := l.boolean("partitioner.rack.aware"); !aware {
		return ""
	}
	if clientRack == "" {
		l.fail("partitioner.rack.aware", "it needs client.rack")
	}
	return clientRack
}

// alwaysHashing is a partitioner of librdkafka's whose name does not end in _random.
// It hashes a null key as an empty one, so all such records stay in order in one partition.
type alwaysHashing struct{ hash producer.Partitioner }

func (a alwaysHashing) Partition(record ottla.Record, cluster *metadata.Cluster) int32 {
	if record.Key == nil {
		record.Key = []byte{}
	}
	if len(record.Key) == 0 && a.hash == producer.CRC32() {
		return 0 // That is the CRC of no bytes, which producer.CRC32 takes for no key.
	}
	return a.hash.Partition(record, cluster)
}

// ignoringKeys places every record as if it had no key.
type ignoringKeys struct{}

func (ignoringKeys) Partition(ottla.Record, *metadata.Cluster) int32 { return producer.AnyPartition }
