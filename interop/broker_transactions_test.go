package interop_test

import (
	"errors"
	"fmt"
	"maps"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kversion"

	"github.com/ottla/ottla/broker/brokertest"
	"github.com/ottla/ottla/internal/testkit/testcluster"
)

// transactionalClusters returns Apache Kafka, which shows that a test is right, and three of our nodes with each protocol.
func transactionalClusters(t *testing.T) map[string]*testcluster.Cluster {
	clusters := map[string]*testcluster.Cluster{"kafka": realKafka(t)}
	for _, version := range []string{"1", "2"} {
		ours := brokertest.Start(t, brokertest.Config{Nodes: 3, Settings: map[string]string{"transaction.version": version}})
		clusters["ottla-version-"+version] = testcluster.At(ours.Addrs())
	}
	return clusters
}

func TestJavasTransactionalProducerCommitsAbortsAndIsFencedAsOnKafka(t *testing.T) {
	want := []string{
		"offset: 1",
		"described: Ongoing in 4 partitions, timeout 180000",
		"listed: Ongoing true",
		"open from offset 4 true",
		"fenced commit: ProducerFencedException",
		"fenced write: InvalidProducerEpochException",
		"offset: 1",
		"offset: 5",
		"partition 0: [committed, last]",
		"partition 1: [committed, last]",
		"partition 2: [committed, last]",
	}
	clusters := transactionalClusters(t)
	names := slices.Sorted(maps.Keys(clusters))
	var args []string
	for _, name := range names {
		args = append(args, bootstrap(clusters[name]), clusters[name].Topic(t, 3))
	}
	lines := strings.Split(strings.TrimSpace(runJava(t, "", "testdata/Transactions.java", args...)), "\n")
	if len(lines) != len(names)*len(want) {
		t.Fatalf("on %v Java printed:\n%s", names, strings.Join(lines, "\n"))
	}
	for i, name := range names {
		requireLines(t, name, lines[i*len(want):][:len(want)], want)
	}
}

func TestFranzGosTransactionalProducerCommitsAbortsAndIsFencedAsOnKafka(t *testing.T) {
	for name, cluster := range transactionalClusters(t) {
		t.Run(name, func(t *testing.T) { commitAbortAndFence(t, cluster) })
		t.Run(name+" with the requests of Kafka 3.7", func(t *testing.T) { commitAbortAndFence(t, cluster, kgo.MaxVersions(kversion.V3_7_0())) })
	}
}

func commitAbortAndFence(t *testing.T, cluster *testcluster.Cluster, opts ...kgo.Opt) {
	ctx, topic := testContext(t), cluster.Topic(t, 3)
	opts = append(opts, kgo.TransactionalID(topic), kgo.TransactionTimeout(patience), kgo.RecordPartitioner(kgo.ManualPartitioner()))
	write := func(client *kgo.Client, value string) error {
		var records []*kgo.Record
		for partition := range int32(3) {
			records = append(records, &kgo.Record{Topic: topic, Partition: partition, Value: []byte(value)})
		}
		return client.ProduceSync(ctx, records...).FirstErr()
	}
	begin := func(client *kgo.Client, value string) *kgo.Client {
		requireNoError(t, client.BeginTransaction())
		requireNoError(t, write(client, value))
		return client
	}
	first := connectFranz(t, cluster, opts...)
	requireNoError(t, begin(first, "committed").EndTransaction(ctx, kgo.TryCommit))
	requireNoError(t, begin(first, "aborted").EndTransaction(ctx, kgo.TryAbort))
	begin(first, "fenced")
	second := begin(connectFranz(t, cluster, opts...), "fenced too")
	requireError(t, "the first producer's commit", first.EndTransaction(ctx, kgo.TryCommit), kerr.ProducerFenced)
	third := begin(connectFranz(t, cluster, opts...), "last")
	if err := write(second, "late"); !errors.Is(err, kerr.InvalidProducerEpoch) && !errors.Is(err, kerr.ProducerFenced) {
		t.Fatalf("the second producer's write: %v", err)
	}
	requireNoError(t, third.EndTransaction(ctx, kgo.TryCommit))

	reader := connectFranz(t, cluster, kgo.ConsumeTopics(topic), kgo.FetchIsolationLevel(kgo.ReadCommitted()), kgo.FetchMaxWait(50*time.Millisecond))
	var got []string
	for _, r := range pollFranzFor(ctx, t, reader, 6) {
		got = append(got, fmt.Sprintf("%d@%d %s", r.Partition, r.Offset, r.Value))
	}
	slices.Sort(got)
	requireLines(t, "committed records", got, []string{"0@0 committed", "0@8 last", "1@0 committed", "1@8 last", "2@0 committed", "2@8 last"})
}

func TestKafkasDumpToolReadsOurTransactions(t *testing.T) {
	data := t.TempDir()
	cluster, stop := startOnData(t, data)
	cluster.CreateTopic(t, "t", 1)
	writeTransactions(t, cluster, "t")
	stop()

	files := func(pattern string) []string {
		found, _ := filepath.Glob(filepath.Join(data, "node-0", pattern))
		return found
	}
	out, complaints := dumpLogSegments(t, slices.Concat(files("t-0/*.log"), files("t-0/*.txnindex"), files("t-0/*.snapshot")), "--deep-iteration")
	states, more := dumpLogSegments(t, files("__transaction_state-*/*.log"), "--transaction-log-decoder")
	for _, want := range []string{
		"endTxnMarker: COMMIT coordinatorEpoch: 0", "endTxnMarker: ABORT coordinatorEpoch: 0",
		"firstOffset: 3 lastOffset: 5 lastStableOffset: 6", "currentTxnFirstOffset: OptionalLong.empty",
		`"transactionalId":"storage"`, `"transactionPartitions":[{"topic":"t","partitionIds":[0]}]`,
	} {
		if !strings.Contains(out+states, want) || complaints+more != "" {
			t.Fatalf("Kafka's dump has no %q, or a complaint:\n%s", want, out+states+complaints+more)
		}
	}
}
