package broker

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"math"
	"net/netip"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ottla/ottla/broker/internal/controller"
	"github.com/ottla/ottla/broker/internal/coordinator"
	"github.com/ottla/ottla/broker/internal/log"
	"github.com/ottla/ottla/broker/internal/replica"
	"github.com/ottla/ottla/broker/internal/store/zookeeper"
	"github.com/ottla/ottla/broker/internal/txn"
	"github.com/ottla/ottla/internal/properties"
)

// settings are parsed broker settings. They are not modified once made.
type settings struct {
	given map[string]string // the text that they were parsed from
	nodes int               // in this process

	warnings []string // for the log, at the start
	ignored  []string // names of Kafka's that were given

	network   networkSettings
	listeners []listenerSettings
	access    accessSettings

	nodeID    int32
	clusterID string
	rack      string
	logDirs   []string

	partitions        int32
	replicationFactor int16 // 0 leaves it to the size of the cluster
	autoCreate        bool
	allowDelete       bool

	rebalanceLeaders   bool
	rebalanceSeconds   int
	controlledShutdown bool
	zookeeper          zookeeper.Config

	maxRequestBytes    int
	queuedRequestBytes int64
	maxFetchBytes      int
	fetchSessionSlots  int
	maxConnections     int
	maxPerAddress      int
	addressLimits      map[netip.Addr]int
	maxPartitions      int
	maxIdle            time.Duration

	backgroundThreads  int
	firstTaskDelay     time.Duration
	retentionInterval  time.Duration
	checkpointInterval time.Duration
	cleanerEnabled     bool
	cleanerInterval    time.Duration
	cleanerBufferBytes int64
	producerExpiry     time.Duration

	metricSpan    time.Duration
	metricSamples int

	log         log.Config // the defaults for topics
	groups      groupSettings
	replication replica.Settings

	transactions transactionSettings
}

// backgroundThreads is the one setting of this file that can change while the broker runs.
const backgroundThreads = "background.threads"

// setting is one of the settings that neither the log nor the group coordinator owns.
type setting struct {
	name, byDefault string
	parser
}

type parser struct {
	kind  kmsg.ConfigType
	parse func(string) error
}

// table binds each setting to its field in s. Of two rows for one field, the later wins.
func (s *settings) table() []setting {
	return slices.Concat(s.network.table(), s.access.table(), listenerTable(), []setting{
		{"cluster.id", "", text(&s.clusterID)},
		{"broker.id", "-1", integer(&s.nodeID, -1, math.MaxInt32)},
		{"node.id", "", integer(&s.nodeID, -1, math.MaxInt32)},
		{"broker.rack", "", text(&s.rack)},
		{"log.dir", "", list(&s.logDirs)},
		{"log.dirs", "", list(&s.logDirs)},
		{"num.partitions", "1", integer(&s.partitions, 1, controller.MaxNewPartitions)},
		{"default.replication.factor", "", integer(&s.replicationFactor, 1, math.MaxInt16)},
		{"auto.create.topics.enable", "true", boolean(&s.autoCreate)},
		{"delete.topic.enable", "true", boolean(&s.allowDelete)},
		{"auto.leader.rebalance.enable", "true", boolean(&s.rebalanceLeaders)},
		{"leader.imbalance.check.interval.seconds", "300", integer(&s.rebalanceSeconds, 1, math.MaxInt32)},
		{"controlled.shutdown.enable", "true", boolean(&s.controlledShutdown)},
		{"zookeeper.connect", "", zooKeeperAddress(&s.zookeeper.Connect)},
		{"zookeeper.session.timeout.ms", "18000", millis(&s.zookeeper.SessionTimeout, 100)},
		{"zookeeper.connection.timeout.ms", "0", millis(&s.zookeeper.ConnectTimeout, 0)},
		{"socket.request.max.bytes", "104857600", integer(&s.maxRequestBytes, 1, math.MaxInt32)},
		{"queued.max.request.bytes", "536870912", integer(&s.queuedRequestBytes, -1, math.MaxInt64)},
		{"max.incremental.fetch.session.cache.slots", "1000", integer(&s.fetchSessionSlots, 0, 1<<30)},
		{"fetch.max.bytes", "57671680", integer(&s.maxFetchBytes, 1024, 1<<30)},
		{"max.connections", "10000", integer(&s.maxConnections, 1, math.MaxInt32)},
		{"max.connections.per.ip", "2147483647", integer(&s.maxPerAddress, 0, math.MaxInt32)},
		{"max.connections.per.ip.overrides", "", addressLimits(&s.addressLimits)},
		{"max.partitions", "200000", integer(&s.maxPartitions, 1, math.MaxInt32)},
		{"connections.max.idle.ms", "600000", millis(&s.maxIdle, -1)},
		{backgroundThreads, "10", integer(&s.backgroundThreads, 1, math.MaxInt32)},
		{"log.initial.task.delay.ms", "30000", millis(&s.firstTaskDelay, 0)},
		{"log.retention.check.interval.ms", "300000", millis(&s.retentionInterval, 1)},
		{"log.flush.offset.checkpoint.interval.ms", "60000", millis(&s.checkpointInterval, 1)},
		{"log.cleaner.enable", "true", boolean(&s.cleanerEnabled)},
		{"log.cleaner.backoff.ms", "15000", millis(&s.cleanerInterval, 1)},
		{"log.cleaner.dedupe.buffer.size", "134217728", integer(&s.cleanerBufferBytes, 1024, math.MaxInt64)},
		{"producer.id.expiration.ms", "86400000", millis(&s.producerExpiry, 1)},
		{"metrics.sample.window.ms", "30000", millis(&s.metricSpan, 1)},
		{"metrics.num.samples", "2", integer(&s.metricSamples, 1, 1000)},
	}, replicationTable(&s.replication), transactionTable(&s.transactions))
}

func newSettings(config Config) (*settings, error) {
	given := map[string]string{}
	maps.Copy(given, config.Settings)
	if config.Listen != "" {
		if err := moveFirstListener(given, config.Listen); err != nil {
			return nil, err
		}
	}
	s, err := parseSettings(given)
	if err != nil {
		return nil, err
	}
	if nodeID, brokerID := given["node.id"], given["broker.id"]; nodeID != "" && brokerID != "" && nodeID != brokerID {
		return nil, fmt.Errorf("node.id is %q and broker.id is %q: set only one", nodeID, brokerID)
	}
	s.nodes = max(1, config.Nodes)
	return s, s.checkNodes()
}

// checkNodes refuses settings that the nodes of the process cannot share.
func (s *settings) checkNodes() error {
	if s.nodes > 1 && (s.logDirs != nil || s.nodeID != controller.NoNode) {
		return fmt.Errorf("%d nodes cannot share node.id, broker.id or log.dirs: remove the setting, and node N has the id N and the directory node-N", s.nodes)
	}
	return s.checkPorts()
}

// forSlot returns the settings of one node of the process. Nodes take consecutive ports.
func (s *settings) forSlot(slot int, overrides func(slot int) map[string]string) (*settings, error) {
	own := map[string]string{}
	if slot > 0 {
		own["listeners"] = s.network.listen.shifted(slot).String()
		if s.network.advertise != nil {
			own["advertised.listeners"] = s.network.advertise.shifted(slot).String()
		}
	}
	if overrides != nil {
		maps.Copy(own, overrides(slot))
	}
	return s.with(own)
}

// parseSettings reports every bad setting at once. It takes those that it ignores out of given.
func parseSettings(given map[string]string) (*settings, error) {
	s := &settings{given: given, groups: defaultGroupSettings()}
	rows := s.table()
	unparsed := parseRows(rows, given)
	problems := []error{unparsed}
	rest := maps.Clone(given)
	for _, row := range rows {
		delete(rest, row.name)
	}
	for _, name := range slices.Sorted(maps.Keys(rest)) {
		problems = append(problems, s.setOther(name, rest[name]))
	}
	if unparsed == nil {
		problems = append(problems, s.settleListeners())
	}
	for _, name := range s.ignored {
		delete(given, name)
	}
	var err error
	s.log, err = log.DefaultConfig().WithBrokerSettings(given)
	return s, errors.Join(append(problems, err, s.groups.Validate(), s.access.validate())...)
}

func parseRows(rows []setting, given map[string]string) error {
	var problems []error
	for _, row := range rows {
		value, ok := given[row.name]
		if !ok {
			value = row.byDefault
		}
		value = strings.TrimSpace(value)
		if value == "" && row.byDefault == "" {
			continue
		}
		if err := row.parse(value); err != nil && mayHoldSecret(row.name) {
			problems = append(problems, fmt.Errorf("setting %s: %w", row.name, err))
		} else if err != nil {
			problems = append(problems, fmt.Errorf("setting %s is %.200q: %w", row.name, value, err))
		}
	}
	return errors.Join(problems...)
}

// setOther takes a setting that is not in the table.
func (s *settings) setOther(name, value string) error {
	if known, err := s.groups.Set(name, value); known || log.IsBrokerSetting(name) {
		return err
	}
	if user, ok := strings.CutPrefix(name, initialUserPrefix); ok {
		return s.access.addInitialUser(user, strings.TrimSpace(value))
	}
	if strings.HasPrefix(name, listenerPrefix) {
		return s.checkListenerSetting(name)
	}
	return s.unimplemented("", name, s.knownNames())
}

// with returns the settings under some layers of dynamic ones, of which the last wins.
func (s *settings) with(layers ...map[string]string) (*settings, error) {
	given := maps.Clone(s.given)
	for _, layer := range layers {
		maps.Copy(given, layer)
	}
	return parseSettings(given)
}

func isDynamic(name string) bool { return name == backgroundThreads || log.IsBrokerSetting(name) }

func integer[T int | int16 | int32 | int64](field *T, least, most int64) parser {
	kind := kmsg.ConfigTypeInt
	if most > math.MaxInt32 {
		kind = kmsg.ConfigTypeLong
	}
	return parser{kind, func(value string) error {
		n, err := strconv.ParseInt(value, 10, 64)
		if err == nil && least <= n && n <= most {
			*field = T(n)
			return nil
		}
		return fmt.Errorf("it must be a whole number from %d to %d", least, most)
	}}
}

func millis(field *time.Duration, least int64) parser {
	const century = 100 * 365 * 24 * time.Hour // stands in for longer times, which would overflow
	var n int64
	p := integer(&n, least, math.MaxInt64)
	return parser{p.kind, func(value string) error {
		err := p.parse(value)
		*field = time.Duration(min(n, century.Milliseconds())) * time.Millisecond
		return err
	}}
}

func boolean(field *bool) parser {
	return parser{kmsg.ConfigTypeBoolean, func(value string) error {
		*field = strings.EqualFold(value, "true")
		if !*field && !strings.EqualFold(value, "false") {
			return errors.New("it must be true or false")
		}
		return nil
	}}
}

func text(field *string) parser {
	return parser{kmsg.ConfigTypeString, func(value string) error {
		*field = value
		if len(value) > math.MaxInt16 {
			return fmt.Errorf("it must be at most %d bytes", math.MaxInt16)
		}
		return nil
	}}
}

func list(field *[]string) parser {
	return parser{kmsg.ConfigTypeList, func(value string) error {
		*field = splitList(value)
		return nil
	}}
}

func splitList(value string) []string { return properties.List(value) }

// oneOf does not mind the case of letters.
func oneOf(field *string, choices ...string) parser {
	return parser{kmsg.ConfigTypeString, func(value string) error {
		at := slices.IndexFunc(choices, func(choice string) bool { return strings.EqualFold(choice, value) })
		if at < 0 {
			return errors.New("it must be " + strings.Join(choices, " or "))
		}
		*field = choices[at]
		return nil
	}}
}

// topicDefaults returns what applies where a topic has no setting of its own.
func (s *settings) topicDefaults(topic *controller.Topic) log.Config {
	defaults := s.log
	if _, chosen := s.given[minInSync]; !chosen && topic.ReplicationFactor() >= 3 {
		defaults.MinInSyncReplicas = 2
	}
	return defaults
}

const rackAwareSelector = "org.apache.kafka.common.replica.RackAwareReplicaSelector"

func replicationTable(s *replica.Settings) []setting {
	return []setting{
		{"replica.lag.time.max.ms", "30000", millis(&s.MaxLag, 1)},
		// Ten times Kafka's, for a quieter idle cluster. Nothing waits for a fetch to time out here.
		{"replica.fetch.wait.max.ms", "5000", millis(&s.FetchWait, 1)},
		{"replica.fetch.backoff.ms", "1000", millis(&s.FetchBackoff, 1)},
		{"replica.fetch.max.bytes", "1048576", integer(&s.FetchBytes, 0, 1<<27)},
		{"replica.fetch.response.max.bytes", "10485760", integer(&s.FetchResponseBytes, 0, 1<<27)},
		{"replica.socket.timeout.ms", "30000", millis(&s.SocketTimeout, 1)},
		{"replica.high.watermark.checkpoint.interval.ms", "5000", millis(&s.CheckpointInterval, 1)},
		{"replica.selector.class", "", parser{kmsg.ConfigTypeString, func(value string) error {
			s.RackAware = value == rackAwareSelector
			if !s.RackAware {
				return errors.New("it must be " + rackAwareSelector + ", or empty to read from leaders only")
			}
			return nil
		}}},
	}
}

type transactionSettings = txn.Settings

func transactionTable(s *transactionSettings) []setting {
	return []setting{
		{"transaction.version", "2", integer(&s.Version, 1, bumpingTransactions)},
		{"transaction.max.timeout.ms", "900000", millis(&s.MaxTimeout, 1)},
		{"transactional.id.expiration.ms", "604800000", millis(&s.IDExpiry, 1)},
		{"transaction.state.log.num.partitions", "3", integer(&s.Partitions, 1, 10_000)},
		{"transaction.state.log.replication.factor", "", integer(&s.ReplicationFactor, 1, math.MaxInt16)},
		{"transaction.state.log.min.isr", "", integer(&s.MinInSync, 1, math.MaxInt16)},
		{"transaction.state.log.segment.bytes", "104857600", integer(&s.SegmentBytes, 1<<20, math.MaxInt32)},
	}
}

type groupSettings = coordinator.Settings

func defaultGroupSettings() groupSettings { return coordinator.DefaultSettings() }

func addressLimits(field *map[netip.Addr]int) parser {
	return parser{kmsg.ConfigTypeString, func(value string) error {
		*field = map[netip.Addr]int{}
		for _, item := range splitList(value) {
			colon := max(0, strings.LastIndex(item, ":"))
			address, err := netip.ParseAddr(strings.Trim(item[:colon], "[] "))
			limit, limitErr := strconv.ParseUint(strings.TrimSpace(item[colon+1:]), 10, 31)
			if err != nil || limitErr != nil {
				return errors.New("it must be a list of IP:COUNT, such as 127.0.0.1:200")
			}
			(*field)[address.Unmap()] = int(limit)
		}
		return nil
	}}
}

func zooKeeperAddress(field *string) parser {
	p := text(field)
	return parser{p.kind, func(value string) error { return cmp.Or(p.parse(value), zookeeper.CheckConnect(value)) }}
}
