package clientconfig_test

import (
	"context"
	"encoding/json"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"testing"
	"time"

	"go.uber.org/goleak"

	"github.com/ottla/ottla/clientconfig"
	"github.com/ottla/ottla/compress"
	"github.com/ottla/ottla/consumer"
	"github.com/ottla/ottla/group"
	"github.com/ottla/ottla/producer"
	"github.com/ottla/ottla/sasl"
)

func TestMain(m *testing.M) {
	slog.SetDefault(slog.New(slog.DiscardHandler))
	goleak.VerifyTestMain(m)
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func write(t testing.TB, text string) string {
	file := filepath.Join(t.TempDir(), "client.properties")
	must(0, os.WriteFile(file, []byte(text), 0o600))
	return file
}

func load(t testing.TB, text string) (clientconfig.Config, error) {
	return clientconfig.Load(clientconfig.File(write(t, text)))
}

func firstMessage(m sasl.Mechanism) (string, error) {
	exchange, err := m.Start(context.Background(), "a.test:1")
	if err != nil {
		return "", err
	}
	message, _, err := exchange(context.Background(), nil)
	return string(message), err
}

const (
	java = `bootstrap.servers=a.test:9092, b.test:9092
security.protocol=SASL_SSL
sasl.mechanism=PLAIN
sasl.jaas.config=org.apache.kafka.common.security.plain.PlainLoginModule required \
    username="al" \
    password="se\\\\cret";
client.dns.lookup=use_all_dns_ips
acks=1
compression.type=zstd
compression.zstd.level=7
linger.ms=0
buffer.memory=1048576
delivery.timeout.ms=9000
max.request.size=2000
fetch.max.wait.ms=20
auto.offset.reset=latest
partition.assignment.strategy=org.apache.kafka.clients.consumer.RangeAssignor,org.apache.kafka.clients.consumer.CooperativeStickyAssignor
`
	librdkafka = `metadata.broker.list=a.test,b.test:9092
security.protocol=sasl_ssl
sasl.mechanisms=PLAIN
sasl.username=al
sasl.password=se\cret
request.required.acks=1
compression.codec=zstd
compression.level=7
queue.buffering.max.ms=0.0
queue.buffering.max.kbytes=1024
message.timeout.ms=9000
message.max.bytes=2000
fetch.wait.max.ms=20
auto.offset.reset=largest
partition.assignment.strategy=range,cooperative-sticky
`
	common = `client.id=app
request.timeout.ms=7000
metadata.max.age.ms=60000
transactional.id=app-1
transaction.timeout.ms=5000
group.id=billing
group.instance.id=pod-1
session.timeout.ms=12000
max.poll.interval.ms=2147483647
isolation.level=read_uncommitted
`
)

func TestJavasAndLibrdkafkasFilesGiveTheSameConfig(t *testing.T) {
	for name, text := range map[string]string{
		"Java": java + common, "librdkafka": librdkafka + common,
		"from Windows": "\ufeff" + strings.ReplaceAll(java+common, "\n", " \r\n"),
	} {
		got, err := load(t, text)
		if err != nil || len(got.Warnings) > 0 {
			t.Fatalf("%s: %v, warnings %q", name, err, got.Warnings)
		}
		var assignors []string
		for _, a := range got.Consumer.Membership.Assignors {
			assignors = append(assignors, a.Name())
		}
		got.Consumer.Membership.Assignors = nil
		for _, pair := range [][2]any{
			{got.Client.Brokers, []string{"a.test:9092", "b.test:9092"}}, {got.Client.TLS != nil, true},
			{must(firstMessage(got.Client.SASL)), "\x00al\x00se\\cret"},
			{got.Client.ClientID, "app"}, {got.Client.RequestTimeout, 7 * time.Second}, {got.Client.Metadata.Expiry, time.Minute},
			{got.TransactionalID, "app-1"}, {assignors, []string{"range", "cooperative-sticky"}},
			{got.Producer, producer.Config{
				Acks: producer.AcksLeader, Compression: compress.Zstd, CompressionLevel: 7, Linger: -1, BufferBytes: 1 << 20,
				DeliveryTimeout: 9 * time.Second, MaxRecordBytes: 2000, MaxRequestBytes: 2000, TransactionTimeout: 5 * time.Second,
			}},
			{got.Consumer, consumer.Config{
				Group: "billing", Start: consumer.Latest(), OutOfRange: consumer.ResetToLatest, ReadUncommitted: true,
				Fetch:      consumer.FetchConfig{MaxWait: 20 * time.Millisecond},
				Membership: group.Config{InstanceID: "pod-1", SessionTimeout: 12 * time.Second, RebalanceTimeout: 2147483647 * time.Millisecond},
			}},
		} {
			if !reflect.DeepEqual(pair[0], pair[1]) {
				t.Errorf("%s: got %#v, want %#v", name, pair[0], pair[1])
			}
		}
		if printed := fmt.Sprintf("%v %+v %#v %s", got, got, got, must(json.Marshal(got.Client))); strings.Contains(printed, "cret") {
			t.Errorf("%s: the password is in %s", name, printed)
		}
	}
}

func TestTheEnvironmentReplacesPartsOfAFile(t *testing.T) {
	for name, value := range map[string]string{
		"SASL_PASSWORD": "newer", "BROKERS": "c.test:1", "COMPRESSION_CODEC": "lz4", "GROUP_ID": "",
		"HOME": "/opt/kafka", "HEAP_OPTS": "-Xmx1g", "PORT": "tcp://kafka.test:9092", "LINGR_MS": "1",
		"PARTITIONS": "6", "TOPIC_PARTITIONS": "6", "TOPIC_TASKS": "tasks", "PARTITION": "0", "LOG_LEVEL": "info",
	} {
		t.Setenv("CONFIGTEST_"+name, value)
	}
	got := must(clientconfig.Load(clientconfig.File(write(t, java+common)), clientconfig.Env("CONFIGTEST")))
	summary := fmt.Sprintf("%q %v %v %s %q", must(firstMessage(got.Client.SASL)), got.Client.Brokers, got.Producer.Compression, got.Consumer.Group, got.Warnings)
	if want := `"\x00al\x00newer" [c.test:1] lz4 billing ["lingr.ms: there is no such setting, and it is ignored; did you mean linger.ms?"]`; summary != want {
		t.Errorf("got  %s\nwant %s", summary, want)
	}
}

const (
	withTLS  = "security.protocol=SSL\n"
	withSASL = "security.protocol=SASL_SSL\n"
)

func TestWhatIsIgnoredGetsOneWarning(t *testing.T) {
	for text, want := range map[string]string{
		"max.poll.records=10":                                          "max.poll.records: Ottla does not implement this",
		"warehouse.url=https://u:secret@warehouse.test":                "warehouse.url: Ottla does not know",
		`group.id="billing"`:                                           "quotation marks",
		"compresion.type=lz4":                                          "did you mean compression.type?",
		"enable.auto.commit=false":                                     "Run commits what has been handled",
		"message.max.bytes=1000000000":                                 "message.max.bytes: it is above Ottla's limit",
		"session.timeout.ms=6000\nheartbeat.interval.ms=5000":          "heartbeats will come more often",
		"group.protocol=consumer\npartition.assignment.strategy=range": "the broker assigns",
		"group.remote.assignor=uniform":                                "ignored without group.protocol=consumer",
		"topic.queuing.strategy=lifo":                                  "topic.queuing.strategy: Ottla does not implement",
		"MIIEvsecretAQEFAASC\nsecret+more==":                           "2 of the lines are not settings",
		"security.protocol=PLAINTEXT\nssl.ca.location=gone":            "ssl.ca.location: ignored",
		withTLS + "sasl.password=secret":                               "sasl.password: ignored",
		withTLS + "ssl.endpoint.identification.algorithm=":             "host names are not checked",
		withTLS + "enable.ssl.certificate.verification=false":          "certificates are not checked",
		"security.protocol=SASL_PLAINTEXT\nsasl.mechanism=plain\nsasl.username=a\nsasl.password=secret": "without TLS, PLAIN",
	} {
		got, err := load(t, text)
		if err != nil || len(got.Warnings) != 1 || !strings.Contains(got.Warnings[0], want) || strings.Contains(got.Warnings[0], "secret+") || strings.Contains(got.Warnings[0], "secret@") {
			t.Errorf("%s: got %q, %v; want %q", text, got.Warnings, err, want)
		}
	}
}

func TestWhatWouldWeakenSecurityOrDurabilityIsAnError(t *testing.T) {
	jaas := withSASL + "sasl.jaas.config="
	for text, want := range map[string]string{
		"security.protocl=SSL":                                              "did you mean security.protocol?",
		"SECURITY_PROTOCOL=SSL":                                             "did you mean security.protocol?",
		"ack=all":                                                           "did you mean acks?",
		"transaction.id=a":                                                  "did you mean transactional.id?",
		"tls.enabled=true":                                                  "will not ignore it",
		`sasl.password"a-long-secret"`:                                      "will not ignore it",
		"security.protocol=TLS":                                             "use one of PLAINTEXT, SASL_PLAINTEXT, SASL_SSL, SSL",
		"ssl.truststore.location=a":                                         "no effect without security.protocol",
		"sasl.password=secret":                                              "no effect without security.protocol",
		withTLS + "ssl.crl.location=a":                                      "unsafe",
		withTLS + "ssl.keystore.type=PKCS11":                                "use one of JCEKS",
		withTLS + "ssl.enabled.protocols=TLSv1.1":                           "before TLSv1.2",
		withTLS + "ssl.ca.location=gone.pem":                                "ssl.ca.location: open gone.pem",
		withTLS + "ssl.key.pem=secret":                                      "ssl.key.pem: the PEM text",
		withSASL:                                                            `import _ "github.com/ottla/ottla/sasl/kerberos"`,
		withSASL + "sasl.username=al":                                       "sasl.mechanism: it is not set",
		withSASL + "sasl.mechanism=NTLM":                                    "implement sasl.Mechanism",
		withSASL + "sasl.jaas.config=a.Krb5LoginModule required;":           `import _ "github.com/ottla/ottla/sasl/kerberos"`,
		withSASL + "sasl.mechanism=AWS_MSK_IAM":                             `import _ "github.com/ottla/ottla/sasl/mskiam"`,
		withSASL + "sasl.mechanism=SCRAM-SHA-512":                           "needs a user name and a password",
		withSASL + "sasl.mechanism=OAUTHBEARER":                             "token.endpoint.url: OAUTHBEARER needs a token endpoint",
		jaas + `a.PlainLoginModule required password="secret`:               "not closed",
		jaas + `a.PlainLoginModule required username="a" pasword="secret";`: "did you mean password?",
		jaas + "a.PlainLoginModule required\n username=\"a\" password=\"secret\";": "needs a user name and a password",
		jaas + `a.PlainLoginModule required tokenauth=true;`:                       "a delegation token needs SCRAM",
		"config.providers=file":                          "unsafe",
		"acks=1\nenable.idempotence=true":                "needs acks=all",
		"request.required.acks=1\nenable.idempotence=t":  "it needs request.required.acks=all",
		"queue.buffering.max.ms=9\nmessage.timeout.ms=9": "message.timeout.ms: it must be longer than queue.buffering.max.ms",
		"topic.partitoner=fnv1a":                         "did you mean topic.partitioner?",
		"sasl.login.class=a":                             "unsafe",
		"acks=1\nrequest.required.acks=0":                "keep one",
		"acks=all # safe":                                `acks is "all # safe"`,
		"linger.ms=5ms\nbatch.size=-1":                   "milliseconds, 0 or more\nbatch.size is",
		"partitioner.class=com.example.ByCustomer":       "other partitions",
		"auto.offset.reset=by_duration:P":                "by_duration:P1DT12H",
	} {
		if _, err := load(t, text); err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "secret") {
			t.Errorf("%s: got %v; want %q", text, err, want)
		}
	}
}

func FuzzLoad(f *testing.F) {
	for _, text := range []string{java, librdkafka, common, "auto.offset.reset=by_duration:P1DT2H3M4S\nsasl.oauthbearer.extensions=a=b,c"} {
		for line := range strings.Lines(strings.ReplaceAll(text, "\\\n", "")) {
			name, value, _ := strings.Cut(line, "=")
			f.Add(name, value)
		}
	}
	f.Fuzz(func(t *testing.T, name, value string) {
		if strings.HasSuffix(name, ".location") {
			t.Skip("it would open files")
		}
		settings := map[string]string{"security.protocol": "SASL_SSL", "sasl.mechanism": "PLAIN", "sasl.username": "al", "sasl.password": "hunter2"}
		got, err := clientconfig.Load(clientconfig.Map(settings), clientconfig.Map(map[string]string{name: value}))
		if err == nil {
			mustConstruct(t, got)
		}
		if !strings.Contains(name+value, "hunter2") && strings.Contains(fmt.Sprintf("%+v %v", got, err), "hunter2") {
			t.Errorf("the password is in %+v, %v", got, err)
		}
	})
}

func ExampleLoad() {
	cfg, err := clientconfig.Load(
		// A service would have clientconfig.File("client.properties"), clientconfig.Env("KAFKA_").
		clientconfig.Map(map[string]string{"bootstrap.servers": "localhost:9092", "compression.type": "lz4", "linger.sm": "20"}),
	)
	if err != nil {
		fmt.Println(err)
		return
	}
	fmt.Println(cfg.Client.Brokers, cfg.Producer.Compression)
	fmt.Println(cfg.Warnings)
	// Output:
	// [localhost:9092] lz4
	// [linger.sm: there is no such setting, and it is ignored; did you mean linger.ms?]
}
