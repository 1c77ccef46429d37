package clients_test

import (
	"context"
	"crypto/tls"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/ottla/ottla/broker/brokertest"
	"github.com/ottla/ottla/interop/child"
	"github.com/ottla/ottla/interop/kafkatest"
)

// patience bounds every wait. It only matters when something is broken.
const patience = 3 * time.Minute

const mechanism = "SCRAM-SHA-512"

func TestMain(m *testing.M) {
	// Fetching the jars may take minutes, which no test's clock should count.
	for _, version := range []string{kafkatest.Version, kafkatest.Version40} {
		if _, err := kafkatest.JarsOf(context.Background(), version); err != nil {
			fmt.Fprintln(os.Stderr, "fetching Apache Kafka:", err)
			os.Exit(1)
		}
	}
	for _, install := range []func(context.Context) (string, error){installKafkaPython, installKafkaJS, kafkatest.MirrorMakerJars} {
		if _, err := install(context.Background()); err != nil {
			fmt.Fprintln(os.Stderr, "installing a client:", err)
			os.Exit(1)
		}
	}
	m.Run()
	if kafkaNode.cluster != nil {
		kafkaNode.cluster.Close()
	}
}

// kafkaNode is the one Apache Kafka that tests share. It starts when the first asks for it.
var kafkaNode struct {
	once    sync.Once
	cluster *kafkatest.Cluster
	err     error
}

func sharedKafka(t *testing.T) (addrs []string) {
	kafkaNode.once.Do(func() {
		ctx, cancel := context.WithTimeout(t.Context(), patience)
		defer cancel()
		kafkaNode.cluster, kafkaNode.err = kafkatest.Start(ctx, kafkatest.Config{Settings: quickCleaning()})
	})
	check(t, kafkaNode.err)
	return kafkaNode.cluster.Addrs()
}

// job asks a client to produce each value with itself as the key, consume count records in a group,
// commit, and return what it read. A client changes none of its defaults but how it connects, and
// that a new group starts at the beginning.
type job struct {
	*cluster
	topic, group string
	values       []string
	count        int
}

type client struct {
	run            func(*testing.T, context.Context, job) []string
	readsCommitted bool // By default it drops aborted records.
}

func everyClient() map[string]client {
	return map[string]client{
		"java-4.4": {run: javaClient(kafkatest.Version)}, "java-4.0": {run: javaClient(kafkatest.Version40)},
		"kcat": {kcat, true}, "confluent-kafka-go": {confluent, true},
		"sarama": {run: saramaClient}, "kafka-go": {run: kafkaGo}, "franz-go": {run: franz},
		"kafka-python": {run: kafkaPython}, "kafkajs": {kafkaJS, true},
	}
}

func TestEveryClientProducesConsumesInAGroupAndCommits(t *testing.T) {
	clients := everyClient()
	topics := map[string]int{}
	for name := range clients {
		topics[name] = 6
	}
	var values []string
	for i := range 300 {
		values = append(values, fmt.Sprintf("order-%03d", i))
	}
	plainAndSecured(t, brokertest.Config{Topics: topics}, func(t *testing.T, c *cluster) {
		for name, client := range clients {
			t.Run(name, func(t *testing.T) {
				t.Parallel()
				ctx, cancel := context.WithTimeout(t.Context(), patience)
				defer cancel()
				if read := client.run(t, ctx, job{c, name, name, values, len(values)}); !slices.Equal(slices.Sorted(slices.Values(read)), values) {
					t.Errorf("it read %d records: %q", len(read), read)
				}
				c.checkStored(t, name, values)
			})
		}
	})
}

// cluster is three of our nodes. Without security, tls is nil.
type cluster struct {
	*brokertest.Cluster
	brokertest.Credentials
	tls *tls.Config
}

func plainAndSecured(t *testing.T, config brokertest.Config, test func(*testing.T, *cluster)) {
	t.Parallel()
	config.Nodes, config.Patience = 3, patience
	secured := config
	secured.TLS, secured.SASL = true, mechanism
	for name, config := range map[string]brokertest.Config{"plain": config, "tls-scram": secured} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			nodes := brokertest.Start(t, config)
			test(t, &cluster{nodes, nodes.Credentials(brokertest.Admin), nodes.ClientConfig().TLS})
		})
	}
}

func (c *cluster) bootstrap() string { return strings.Join(c.Addrs(), ",") }

// checkStored checks that the topic holds the values, in all its partitions, and that the group has committed their ends.
func (c *cluster) checkStored(t *testing.T, topic string, values []string) {
	var stored []string
	ends := map[int32]int64{}
	for _, m := range c.Read(topic) {
		stored, ends[m.Partition] = append(stored, string(m.Value)), m.Offset+1
	}
	if slices.Sort(stored); !slices.Equal(stored, values) || len(ends) != 6 {
		t.Errorf("the topic holds %d records, up to the offsets %v", len(stored), ends)
	}
	committed := c.Committed(topic)
	for tp, offset := range committed {
		if offset != ends[tp.Partition] || len(committed) != len(ends) {
			t.Fatalf("the group committed %v, and the partitions end at %v", committed, ends)
		}
	}
	if len(committed) == 0 {
		t.Error("the group committed nothing")
	}
}

// javaSettings returns the path of a client's .properties file.
func (c *cluster) javaSettings(t *testing.T) string {
	lines := []string{"bootstrap.servers=" + c.bootstrap()}
	if c.tls != nil {
		lines = append(lines, "security.protocol=SASL_SSL", "sasl.mechanism="+mechanism,
			"ssl.truststore.type=PEM", "ssl.truststore.location="+filepath.ToSlash(c.CAFile),
			fmt.Sprintf("sasl.jaas.config=org.apache.kafka.common.security.scram.ScramLoginModule required username=%q password=%q;", c.User, c.Password))
	}
	path := filepath.Join(t.TempDir(), "client.properties")
	check(t, os.WriteFile(path, []byte(strings.Join(lines, "\n")), 0o600))
	return path
}

func (c *cluster) librdkafkaSettings() map[string]string {
	if c.tls == nil {
		return map[string]string{"bootstrap.servers": c.bootstrap()}
	}
	return map[string]string{
		"bootstrap.servers": c.bootstrap(), "security.protocol": "SASL_SSL", "ssl.ca.location": c.CAFile,
		"sasl.mechanisms": mechanism, "sasl.username": c.User, "sasl.password": c.Password,
	}
}

func javaClient(version string) func(*testing.T, context.Context, job) []string {
	return func(t *testing.T, ctx context.Context, j job) []string {
		out, err := kafkatest.JVM{Version: version}.Run(ctx, strings.Join(j.values, "\n"), "testdata/RoundTrip.java", j.javaSettings(t), j.topic, j.group, strconv.Itoa(j.count))
		check(t, err)
		return strings.Fields(out)
	}
}

func kcat(t *testing.T, ctx context.Context, j job) []string {
	run := func(stdin string, args ...string) string {
		var settings []string
		for name, value := range j.librdkafkaSettings() {
			settings = append(settings, "-X", name+"="+value)
		}
		cmd := exec.Command("kcat", append(settings, args...)...)
		cmd.Stdin = strings.NewReader(stdin)
		out, err := child.Output(ctx, cmd)
		check(t, err)
		return out
	}
	var lines strings.Builder
	for _, value := range j.values {
		fmt.Fprintf(&lines, "%s:%s\n", value, value)
	}
	run(lines.String(), "-P", "-K:", "-t", j.topic)
	return strings.Fields(run("", "-X", "auto.offset.reset=earliest", "-c", strconv.Itoa(j.count), "-G", j.group, j.topic))
}

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func await(t *testing.T, ctx context.Context, what string, done func() bool) {
	t.Helper()
	for !done() {
		if ctx.Err() != nil {
			t.Fatalf("waited in vain for %s", what)
		}
		time.Sleep(20 * time.Millisecond)
	}
}
