// Package config parses and checks the broker's settings, which have Kafka's names.
//
// Each is a row of a [setting.Table]. The rows of the log and of the coordinators
// are in those packages, and [Settings.Table] joins them to the ones here.
package config

import (
	"errors"
	"math"
	"net/netip"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ottla/ottla/broker/internal/config/setting"
	"github.com/ottla/ottla/broker/internal/controller"
	"github.com/ottla/ottla/broker/internal/coordinator"
	"github.com/ottla/ottla/broker/internal/log"
	"github.com/ottla/ottla/broker/internal/quota"
	"github.com/ottla/ottla/broker/internal/replica"
	"github.com/ottla/ottla/broker/internal/store/zookeeper"
	"github.com/ottla/ottla/broker/internal/txn"
	"github.com/ottla/ottla/internal/properties"
)

// Settings are the parsed settings of one node. They are not modified once made.
type Settings struct {
	// Given is the text that they were parsed from.
	Given map[string]string
	// Warnings are for the log, at the start.
	Warnings []string

	Listeners []Listener
	Access    Access

	NodeID    int32
	ClusterID string
	Rack      string
	LogDirs   []string

	Partitions        int32
	ReplicationFactor int16 // Zero leaves it to the size of the cluster.
	AutoCreate        bool
	AllowDelete       bool
	MaxPartitions     int

	RebalanceLeaders   bool
	RebalanceInterval  time.Duration
	ControlledShutdown bool
	ZooKeeper          zookeeper.Config

	MaxRequestBytes        int
	QueuedRequestBytes     int64
	MaxFetchBytes          int
	MaxDescribedPartitions int
	FetchSessionSlots      int
	MaxConnections         int
	MaxPerAddress          int
	AddressLimits          map[netip.Addr]int
	MaxIdle                time.Duration

	BackgroundThreads  int
	FirstTaskDelay     time.Duration
	RetentionInterval  time.Duration
	CheckpointInterval time.Duration
	CleanerEnabled     bool
	CleanerInterval    time.Duration
	CleanerBufferBytes int64
	ProducerExpiry     time.Duration

	MetricSpan    time.Duration
	MetricSamples int
	QuotaWindow   quota.Window

	Log          log.Config // These are the defaults for topics.
	Groups       coordinator.Settings
	Transactions txn.Settings
	Replication  replica.Settings

	network       network
	ignored       []string // These names were given, and have no effect here.
	mayBeLeftover func(name string) bool
}

const maxInt, maxLong = math.MaxInt32, math.MaxInt64

// Table binds every broker setting to its field in s. Once s is made, the table is only for reading.
func (s *Settings) Table() setting.Table {
	own := setting.Table{
		setting.String("cluster.id", "", &s.ClusterID),
		setting.Int("broker.id", "-1", &s.NodeID, -1, maxInt),
		setting.Int("node.id", "", &s.NodeID, -1, maxInt),
		setting.String("broker.rack", "", &s.Rack),
		setting.List("log.dir", "", &s.LogDirs),
		setting.List("log.dirs", "", &s.LogDirs),
		setting.Int("num.partitions", "1", &s.Partitions, 1, controller.MaxNewPartitions),
		setting.Int("default.replication.factor", "", &s.ReplicationFactor, 1, math.MaxInt16),
		setting.Bool("auto.create.topics.enable", "true", &s.AutoCreate),
		setting.Bool("delete.topic.enable", "true", &s.AllowDelete),
		setting.Int("max.partitions", "200000", &s.MaxPartitions, 1, maxInt),
		setting.Bool("auto.leader.rebalance.enable", "true", &s.RebalanceLeaders),
		setting.Scaled("leader.imbalance.check.interval.seconds", "300", &s.RebalanceInterval, 1, maxInt, time.Second),
		setting.Bool("controlled.shutdown.enable", "true", &s.ControlledShutdown),
		setting.Int("socket.request.max.bytes", "104857600", &s.MaxRequestBytes, 1, maxInt),
		setting.Int("queued.max.request.bytes", "536870912", &s.QueuedRequestBytes, -1, maxLong),
		setting.Int("max.incremental.fetch.session.cache.slots", "1000", &s.FetchSessionSlots, 0, 1<<30),
		setting.Int("max.request.partition.size.limit", "2000", &s.MaxDescribedPartitions, 1, maxInt),
		setting.Int("fetch.max.bytes", "57671680", &s.MaxFetchBytes, 1024, 1<<30),
		setting.Int("max.connections", "10000", &s.MaxConnections, 1, maxInt).AsDynamic(),
		setting.Int("max.connections.per.ip", "2147483647", &s.MaxPerAddress, 0, maxInt).AsDynamic(),
		setting.Func("max.connections.per.ip.overrides", "", kmsg.ConfigTypeString, s.parseAddressLimits, nil).AsDynamic(),
		setting.Millis("connections.max.idle.ms", "600000", &s.MaxIdle, -1, maxLong),
		setting.Int("background.threads", "10", &s.BackgroundThreads, 1, maxInt).AsDynamic(),
		setting.Millis("log.initial.task.delay.ms", "30000", &s.FirstTaskDelay, 0, maxLong),
		setting.Millis("log.retention.check.interval.ms", "300000", &s.RetentionInterval, 1, maxLong),
		setting.Millis("log.flush.offset.checkpoint.interval.ms", "60000", &s.CheckpointInterval, 1, maxLong),
		setting.Bool("log.cleaner.enable", "true", &s.CleanerEnabled),
		setting.Millis("log.cleaner.backoff.ms", "15000", &s.CleanerInterval, 0, maxLong).AsDynamic(),
		setting.Int("log.cleaner.dedupe.buffer.size", "134217728", &s.CleanerBufferBytes, 1024, maxLong).AsDynamic(),
		setting.Millis("producer.id.expiration.ms", "86400000", &s.ProducerExpiry, 1, maxLong).AsDynamic(),
		setting.Millis("metrics.sample.window.ms", "30000", &s.MetricSpan, 1, maxLong),
		setting.Int("quota.window.num", "11", &s.QuotaWindow.Samples, 1, 1000),
		setting.Int("quota.window.size.seconds", "1", &s.QuotaWindow.SampleSeconds, 1, 86400),
		setting.Int("metrics.num.samples", "2", &s.MetricSamples, 1, 1000),
	}
	return slices.Concat(own, s.network.table(), s.Access.table(), listenerTable(), zooKeeperTable(&s.ZooKeeper),
		replicationTable(&s.Replication), s.Log.BrokerTable(), s.Groups.Table(), s.Transactions.Table(), unusedTable())
}

func (s *Settings) parseAddressLimits(text string) error {
	s.AddressLimits = map[netip.Addr]int{}
	for _, item := range properties.List(text) {
		colon := max(0, strings.LastIndex(item, ":"))
		address, err := netip.ParseAddr(strings.Trim(item[:colon], "[] "))
		limit, limitErr := strconv.ParseUint(strings.TrimSpace(item[colon+1:]), 10, 31)
		if err != nil || limitErr != nil {
			return errors.New("it must be a list of IP:COUNT, such as 127.0.0.1:200")
		}
		s.AddressLimits[address.Unmap()] = int(limit)
	}
	return nil
}

func zooKeeperTable(s *zookeeper.Config) setting.Table {
	connect := setting.String("zookeeper.connect", "", &s.Connect)
	return setting.Table{
		setting.Func(connect.Name, "", connect.Type, func(text string) error {
			if err := zookeeper.CheckConnect(text); err != nil {
				return err
			}
			return connect.Set(text)
		}, nil),
		setting.Millis("zookeeper.session.timeout.ms", "18000", &s.SessionTimeout, 100, maxLong),
		setting.Millis("zookeeper.connection.timeout.ms", "0", &s.ConnectTimeout, 0, maxLong),
		setting.String("zookeeper.digest.username", "", &s.User),
		setting.Func("zookeeper.digest.password", "", kmsg.ConfigTypePassword, func(text string) error {
			s.Password = text
			s.SetACL = true // The next row can turn it off again.
			return nil
		}, nil),
		setting.Bool("zookeeper.set.acl", "", &s.SetACL),
		setting.Bool("zookeeper.allow.open", "false", &s.AllowOpen),
	}
}

func replicationTable(s *replica.Settings) setting.Table {
	const rackAwareSelector = "org.apache.kafka.common.replica.RackAwareReplicaSelector"
	return setting.Table{
		setting.Millis("replica.lag.time.max.ms", "30000", &s.MaxLag, 1, maxLong),
		// This is ten times Kafka's, for a quieter idle cluster. Nothing waits for a fetch to time out here.
		setting.Millis("replica.fetch.wait.max.ms", "5000", &s.FetchWait, 1, maxLong),
		setting.Millis("replica.fetch.backoff.ms", "1000", &s.FetchBackoff, 1, maxLong),
		setting.Int("replica.fetch.max.bytes", "1048576", &s.FetchBytes, 0, 1<<27),
		setting.Int("replica.fetch.response.max.bytes", "10485760", &s.FetchResponseBytes, 0, 1<<27),
		setting.Millis("replica.socket.timeout.ms", "30000", &s.SocketTimeout, 1, maxLong),
		setting.Millis("replica.high.watermark.checkpoint.interval.ms", "5000", &s.CheckpointInterval, 1, maxLong),
		setting.Func("replica.selector.class", "", kmsg.ConfigTypeString, func(text string) error {
			if text != rackAwareSelector {
				return errors.New("it must be " + rackAwareSelector + ", or empty to read from leaders only")
			}
			s.RackAware = true
			return nil
		}, nil),
	}
}

// StoresSecrets reports whether the cluster store decides who is let in: by users, by ACLs, or by the nodes' keys or certificates.
func (s *Settings) StoresSecrets() bool {
	return s.Access.HasAuthorizer() || slices.ContainsFunc(s.Listeners, func(l Listener) bool { return l.HasSASL() || l.InterBroker && l.HasTLS() })
}

// TopicDefaults returns what applies where a topic has no setting of its own.
func (s *Settings) TopicDefaults(topic *controller.Topic) log.Config {
	defaults := s.Log
	if _, chosen := s.Given["min.insync.replicas"]; !chosen && topic.ReplicationFactor() >= 3 {
		defaults.MinInSyncReplicas = 2
	}
	return defaults
}

// BuiltInTopicDefaults is TopicDefaults for a broker that has been given no settings.
func BuiltInTopicDefaults(topic *controller.Topic) log.Config {
	builtIn := Settings{Log: log.DefaultConfig()}
	return builtIn.TopicDefaults(topic)
}

// Memory divides queued.max.request.bytes between large requests and the decompression of large batches.
// Each has its own part, because a request holds its bytes while it waits to be decompressed.
func (s *Settings) Memory() (requests, decompression int64) {
	if s.QueuedRequestBytes <= 0 {
		return math.MaxInt64, math.MaxInt64
	}
	decompression = max(1, s.QueuedRequestBytes/4)
	return max(1, s.QueuedRequestBytes-decompression), decompression
}
