package checker

import (
	"hash/fnv"
	"math/rand/v2"
	"slices"
	"strconv"
	"time"

	"github.com/ottla/ottla/broker/brokertest"
	"github.com/ottla/ottla/compress"
	"github.com/ottla/ottla/group"
)

const (
	internalPartitions = 2

	faultsPerSchedule    = 16
	workloadsPerSchedule = 3
	// patience is how long after the last fault each step of the recovery may take.
	patience = 3 * time.Minute

	// Timeouts are short, so that a fault of a few seconds outlasts them.
	sessionTimeout     = 6 * time.Second
	requestTimeout     = 4 * time.Second
	transactionTimeout = 8 * time.Second

	// lull is how long nothing is written in a schedule whose offsets expire after a minute.
	lull = 75 * time.Second
)

// dice is a source of chance for one goroutine.
type dice struct{ *rand.Rand }

func newDice(seed, stream uint64) dice { return dice{rand.New(rand.NewPCG(seed, stream))} }

// diceFor returns dice that fall the same way for whoever handles a value.
func diceFor(seed uint64, value string) dice {
	hash := fnv.New64a()
	_, _ = hash.Write([]byte(value))
	return newDice(seed, hash.Sum64())
}

func (d dice) oneIn(n int) bool { return d.IntN(n) == 0 }

// upTo returns whole milliseconds, so that things often happen at the same moment and race.
func (d dice) upTo(limit time.Duration) time.Duration {
	return time.Duration(d.Int64N(limit.Milliseconds()+1)) * time.Millisecond
}

func pick[T any](d dice, choices ...T) T { return choices[d.IntN(len(choices))] }

// plan is what a seed decides about the cluster and its clients.
type plan struct {
	Nodes              int
	Latency            time.Duration // the most of any node's replies; without it no fault would find work under way
	SyncEveryWrite     bool          // so that power may be cut everywhere
	ReadFromRacks      bool
	Protocol           group.Protocol
	Eager              bool
	Concurrency        int
	Compression        compress.Codec
	DeliveryTimeout    time.Duration
	TransactionVersion int
	HotKey             bool // Most records have one key, which is also slow to handle.
	ShortRetention     bool // Offsets expire after a minute, and a lull follows the faults.
	Workloads          []workload
}

// newPlan includes the workload with the name wanted, if there is one.
func newPlan(d dice, wanted string) plan {
	p := plan{
		Nodes: pick(d, 3, 3, 3, 4), Latency: time.Duration(pick(d, 0, 5, 20, 20, 40, 40)) * time.Millisecond,
		SyncEveryWrite: d.oneIn(4), ReadFromRacks: d.oneIn(3),
		Protocol: pick(d, group.Classic, group.Consumer), Eager: d.oneIn(3), Concurrency: pick(d, 1, 4),
		Compression: pick(d, compress.None, compress.None, compress.Snappy), DeliveryTimeout: pick(d, 6*time.Second, time.Minute),
		TransactionVersion: pick(d, 1, 2), HotKey: d.oneIn(3), ShortRetention: d.oneIn(4),
	}
	// A classic group's offsets last from when its last member left, so a lull shows nothing.
	p.ShortRetention = p.ShortRetention && p.Protocol == group.Consumer

	all := workloads()
	d.Shuffle(len(all), func(i, j int) { all[i], all[j] = all[j], all[i] })
	if i := slices.IndexFunc(all, func(w workload) bool { return w.name == wanted }); i >= 0 {
		all[0], all[i] = all[i], all[0]
	}
	p.Workloads = all[:workloadsPerSchedule]
	return p
}

// topics returns those of the schedule, the events first.
func (p plan) topics() []topic {
	all := []topic{events, copies}
	for _, w := range p.Workloads {
		all = append(all, w.topics...)
	}
	return all
}

func (p plan) duties() (all []duty) {
	for _, w := range p.Workloads {
		all = append(all, w.duties...)
	}
	return all
}

func millis(d time.Duration) string { return strconv.FormatInt(d.Milliseconds(), 10) }

func rack(node int32) string { return "rack" + strconv.Itoa(int(node)) }

func (p plan) cluster() brokertest.Config {
	config := brokertest.Config{
		Nodes: p.Nodes, InMemory: true, Patience: patience,
		Topics: map[string]int{}, // The run creates its own, since some have settings.
		Settings: map[string]string{
			"replica.lag.time.max.ms": "3000", "replica.fetch.wait.max.ms": "2500", "replica.socket.timeout.ms": millis(requestTimeout),
			"group.consumer.session.timeout.ms": millis(sessionTimeout), "group.consumer.heartbeat.interval.ms": "1000",
			"group.share.session.timeout.ms": millis(sessionTimeout), "group.share.heartbeat.interval.ms": "1000",
			"group.share.record.lock.duration.ms": millis(lockTime), "group.share.delivery.count.limit": strconv.Itoa(deliveryLimit),
			"offsets.topic.num.partitions": strconv.Itoa(internalPartitions), "transaction.state.log.num.partitions": strconv.Itoa(internalPartitions),
			"transaction.version": strconv.Itoa(p.TransactionVersion),
			// Logs roll, and the internal topics are compacted, several times in a run.
			"log.roll.ms": "10000", "log.initial.task.delay.ms": "5000", "log.cleaner.backoff.ms": "5000",
			"leader.imbalance.check.interval.seconds": "20",
		},
		NodeSettings: map[int32]map[string]string{},
	}
	if p.SyncEveryWrite {
		config.Settings["log.flush.interval.messages"] = "1"
	}
	if p.ShortRetention {
		config.Settings["offsets.retention.minutes"] = "1"
		config.Settings["offsets.retention.check.interval.ms"] = "2000"
	}
	if p.ReadFromRacks {
		config.Settings["replica.selector.class"] = "org.apache.kafka.common.replica.RackAwareReplicaSelector"
		for node := range int32(p.Nodes) {
			config.NodeSettings[node] = map[string]string{"broker.rack": rack(node)}
		}
	}
	return config
}

func (p plan) membership() group.Config {
	config := group.Config{Protocol: p.Protocol, SessionTimeout: sessionTimeout, RebalanceTimeout: 2 * sessionTimeout}
	if p.Eager && p.Protocol == group.Classic {
		config.Assignors = []group.Assignor{group.Range()}
	}
	return config
}
