package interop_test

import (
	"fmt"
	"math/rand/v2"
	"strconv"
	"testing"
	"time"

	"github.com/ottla/ottla"
	"github.com/ottla/ottla/internal/testkit/testcluster"
	"github.com/ottla/ottla/interop/kafkatest"
	"github.com/ottla/ottla/producer"
)

const recordsProgram = "testdata/Records.java"

func TestTheConsoleConsumerReadsEveryCodecFromOurProducer(t *testing.T) {
	onBothBrokers(t, func(t *testing.T, cluster *testcluster.Cluster) {
		topic := cluster.Topic(t, 1)
		var want []string
		for _, codec := range wireCodecs {
			lines := sampleLines(codec.name)
			sendWithOttla(t, cluster, producer.Config{Compression: codec.ottla}, recordsFromLines(topic, lines))
			want = append(want, lines...)
		}
		requireStoredCodec(t, cluster, topic, len(want))

		out := runJava(t, "", kafkatest.ConsoleConsumer, "--bootstrap-server", bootstrap(cluster), "--topic", topic,
			"--from-beginning", "--max-messages", strconv.Itoa(len(want)), "--formatter-property", "print.key=true")
		requireLines(t, "the console consumer's output", splitLines(out), want)
	})
}

func TestOurConsumerReadsEveryCodecFromTheConsoleProducer(t *testing.T) {
	onBothBrokers(t, func(t *testing.T, cluster *testcluster.Cluster) {
		topic := cluster.Topic(t, 1)
		var want []string
		for _, codec := range wireCodecs {
			lines := sampleLines(codec.name)
			runJava(t, joinLines(lines), kafkatest.ConsoleProducer, "--bootstrap-server", bootstrap(cluster), "--topic", topic,
				"--compression-codec", codec.name, "--reader-property", "parse.key=true")
			want = append(want, lines...)
		}
		requireStoredCodec(t, cluster, topic, len(want))

		requireLines(t, "our consumer's records", linesFromRecords(readWithOttla(t, cluster, topic, len(want))), want)
	})
}

func TestKeysLandOnThePartitionsThatJavaPicks(t *testing.T) {
	cluster := realKafka(t)
	random := rand.New(rand.NewPCG(1, 2))
	for _, partitions := range []int{6, 7} {
		topic := cluster.Topic(t, partitions)
		var records []ottla.Record
		for i := range 1000 {
			// Every length from empty up, with high bytes: murmur2 treats a key's tail apart.
			key := make([]byte, i%41)
			for j := range key {
				key[j] = byte(random.Uint32())
			}
			records = append(records, ottla.Record{Topic: topic, Key: key, Time: time.Now()})
		}
		want := splitLines(runJava(t, joinLines(exactLines(records)), recordsProgram, "produce", bootstrap(cluster), topic))

		var got []string
		for _, receipt := range sendWithOttla(t, cluster, producer.Config{}, records) {
			got = append(got, fmt.Sprint(receipt.Partition))
		}
		requireLines(t, fmt.Sprintf("the keys' partitions out of %d", partitions), got, want)
	}
}

func TestNullAndEmptyStayDistinctToAndFromJava(t *testing.T) {
	onBothBrokers(t, func(t *testing.T, cluster *testcluster.Cluster) {
		toJava, fromJava := cluster.Topic(t, 1), cluster.Topic(t, 1)
		var records []ottla.Record
		shapes := [][]byte{nil, {}, {0, 0xff}}
		for _, key := range shapes {
			for _, value := range shapes {
				// Times run backwards, so that a batch holds negative deltas.
				at := time.Now().Add(-time.Duration(len(records)) * time.Minute)
				headers := []ottla.Header{{Key: "twice", Value: key}, {Key: "twice", Value: value}, {Key: "", Value: value}, {Key: "čaj"}}
				records = append(records,
					ottla.Record{Topic: toJava, Key: key, Value: value, Time: at},
					ottla.Record{Topic: toJava, Key: key, Value: value, Time: at, Headers: headers})
			}
		}
		want := exactLines(records)

		sendWithOttla(t, cluster, producer.Config{}, records)
		out := runJava(t, "", recordsProgram, "consume", bootstrap(cluster), toJava, strconv.Itoa(len(want)))
		requireLines(t, "what Java read", splitLines(out), want)

		runJava(t, joinLines(want), recordsProgram, "produce", bootstrap(cluster), fromJava)
		requireLines(t, "what we read", exactLines(readWithOttla(t, cluster, fromJava, len(want))), want)
	})
}

// exactLines writes records as Records.java does.
func exactLines(records []ottla.Record) []string {
	format := func(b []byte) string {
		if b == nil {
			return "null"
		}
		return fmt.Sprintf("x%x", b)
	}
	var lines []string
	for _, r := range records {
		line := fmt.Sprint(r.Time.UnixMilli(), " ", format(r.Key), " ", format(r.Value))
		for _, h := range r.Headers {
			line += " " + h.Key + "=" + format(h.Value)
		}
		lines = append(lines, line)
	}
	return lines
}
