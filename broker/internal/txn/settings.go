package txn

import (
	"cmp"
	"math"
	"strconv"
	"time"

	"github.com/ottla/ottla/broker/internal/config/setting"
)

// Version2 is the transaction.version in which a write adds its partition, and each EndTxn raises the epoch (KIP-890).
const Version2 = 2

// Settings are the broker settings of transactions.
type Settings struct {
	Version           int16
	MaxTimeout        time.Duration
	IDExpiry          time.Duration
	Partitions        int32
	ReplicationFactor int16 // Zero means as many as there are nodes, up to three.
	MinInSync         int16 // Zero leaves it to the default of other topics.
	SegmentBytes      int
}

// Table binds the settings to s.
func (s *Settings) Table() setting.Table {
	return setting.Table{
		setting.Int("transaction.version", "2", &s.Version, 1, Version2),
		setting.Millis("transaction.max.timeout.ms", "900000", &s.MaxTimeout, 1, math.MaxInt64),
		setting.Millis("transactional.id.expiration.ms", "604800000", &s.IDExpiry, 1, math.MaxInt64),
		setting.Int("transaction.state.log.num.partitions", "3", &s.Partitions, 1, 10_000),
		setting.Int("transaction.state.log.replication.factor", "", &s.ReplicationFactor, 1, math.MaxInt16),
		setting.Int("transaction.state.log.min.isr", "", &s.MinInSync, 1, math.MaxInt16),
		setting.Int("transaction.state.log.segment.bytes", "104857600", &s.SegmentBytes, 1<<20, math.MaxInt32),
	}
}

// Topic returns how to create the state topic in a cluster of so many nodes.
func (s *Settings) Topic(nodes int) (partitions int32, replicationFactor int16, configs map[string]string) {
	configs = map[string]string{
		"cleanup.policy": "compact", "compression.type": "uncompressed", "unclean.leader.election.enable": "false",
		"segment.bytes": strconv.Itoa(s.SegmentBytes), "max.message.bytes": strconv.Itoa(64 << 20),
	}
	if s.MinInSync > 0 {
		configs["min.insync.replicas"] = strconv.Itoa(int(s.MinInSync))
	}
	return s.Partitions, cmp.Or(s.ReplicationFactor, int16(min(3, nodes))), configs
}
