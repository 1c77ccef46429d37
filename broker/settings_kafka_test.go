package broker_test

import (
	"bytes"
	"encoding/json"
	"fmt"
	"log/slog"
	"maps"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ottla/ottla/broker"
	"github.com/ottla/ottla/internal/properties"
)

// singleNodeKRaft sets what the file that comes with Kafka 4 does, as an editor on Windows might save it.
const singleNodeKRaft = "\ufeff# One process is both broker and controller.\r\n" +
	"process.roles=broker,controller\r\nnode.id=1\r\ncontroller.quorum.bootstrap.servers=localhost:9093\r\n" +
	"listeners=PLAINTEXT://:9092,CONTROLLER://:9093\r\ninter.broker.listener.name=PLAINTEXT\r\n" +
	"advertised.listeners=PLAINTEXT://localhost:9092,CONTROLLER://localhost:9093\r\ncontroller.listener.names=CONTROLLER\r\n" +
	"listener.security.protocol.map=CONTROLLER:PLAINTEXT,PLAINTEXT:PLAINTEXT,SSL:SSL,\\\r\n  SASL_PLAINTEXT:SASL_PLAINTEXT,SASL_SSL:SASL_SSL\r\n" +
	"num.network.threads=3\r\nnum.io.threads=8\r\nsocket.send.buffer.bytes=102400\r\nsocket.receive.buffer.bytes=102400\r\n" +
	"socket.request.max.bytes=104857600\r\nlog.dirs : /var/kafka-logs  \r\nnum.partitions=1\r\nnum.recovery.threads.per.data.dir=2\r\n" +
	"offsets.topic.replication.factor=1\r\nshare.coordinator.state.topic.replication.factor=1\r\nshare.coordinator.state.topic.min.isr=1\r\n" +
	"transaction.state.log.replication.factor=1\r\ntransaction.state.log.min.isr=1\r\n" +
	"log.retention.hours=168\r\nlog.segment.bytes=1073741824\r\nlog.retention.check.interval.ms=300000\r\n"

func TestKafkasSampleSettingsStartABrokerThatKeepsItsData(t *testing.T) {
	r := newRig(t)
	var err error
	r.config.Settings, err = properties.Parse([]byte(singleNodeKRaft))
	check(t, err)
	r.config.DataDir, r.config.Listen = "", "localhost:7000"
	w := r.start()
	equal(t, "the advertised port follows Listen", r.Addrs(), []string{"localhost:7000"})
	equal(t, "node", w.brokers()[0].NodeID, 1)
	mentions(t, r.logged, "ignoring num.io.threads", "ignoring process.roles", "CONTROLLER is for Kafka's controllers")
	w.create("orders", 1, "retention.ms=-1")
	w.produce("orders", batchOf("kept"))
	equal(t, "records", r.restart().values("orders"), []string{"kept"})
	omits(t, r.logged, "import")

	r.stop()
	r.config.DataDir = "/elsewhere"
	mentions(t, r.tryStart(), "the cluster store is in", "leave out --data")
}

func TestSettingsThatWouldLeaveABrokerWeakerThanItLooksAreRefused(t *testing.T) {
	const oauth = withSASL + " sasl.enabled.mechanisms=OAUTHBEARER"
	for settings, want := range map[string]string{
		"num.partitons=2":              "did you mean num.partitions?",
		"lisxeners=x":                  "did you mean listeners?",
		"log.retention.hour=1":         "did you mean log.retention.hours?",
		"group.max.sise=1":             "did you mean group.max.size?",
		"num.io.thread=1":              "did you mean num.io.threads?",
		"ssl.keystore.pasword=hunter2": "did you mean ssl.keystore.password?",
		"listener.name.plaintext.ssl.client.auht=required": "did you mean listener.name.plaintext.ssl.client.auth?",
		"listener.name.outsdie.ssl.client.auth=required":   "is for no listener",
		`hunter2";=`: "backslash",
		"authorizer.class.name=com.example.Authorizer":         "StandardAuthorizer",
		"create.topic.policy.class.name=com.example.Policy":    "cannot load Java classes",
		"principal.builder.class=com.example.Builder":          "cannot load Java classes",
		"sasl.server.callback.handler.class=com.example.Check": "it must be",
		"config.providers=file":                                "write the values out",
		"remote.log.storage.system.enable=true":                "tiered storage",
		"zookeeper.set.acl=true":                               "ZooKeeper",
		"process.roles=controller":                             "do not start this one",
		"process.roles=broker":                                 "cluster of its own",
		"controller.quorum.voters=1@a:1,2@b:1,3@c:1":           "cluster of its own",
		"super.users=User:a,User:b":                            "User:NAME;User:OTHER",
		"sasl.jaas.config=hunter2":                             "sasl.jaas.config",
		"scram.user.ann=":                                      "no password",
		"listeners=OUTSIDE://:1":                               "listener.security.protocol.map",
		"listeners=SSL://:1,SSL://:2":                          "two listeners",
		"listeners=localhost:9092":                             "NAME://HOST:PORT",
		"advertised.listeners=SSL://a:1":                       "not in listeners",
		"inter.broker.listener.name=INSIDE":                    "not in listeners",
		"security.inter.broker.protocol=SASL_SSL":              "not in listeners",
		withSASL: "sasl.enabled.mechanisms",
		withSASL + " sasl.enabled.mechanisms=GSSAPI":                                               "mechanisms are PLAIN",
		withSASL + " sasl.enabled.mechanisms=PLAIN":                                                "PLAIN has no users",
		"listeners=SSL://:1 ssl.keystore.location=k ssl.client.auth=required":                      "ssl.truststore.location",
		"listeners=A://:1,B://:2 listener.security.protocol.map=A:PLAINTEXT,B:PLAINTEXT":           "at least 3 apart",
		oauth + " sasl.oauthbearer.jwks.endpoint.url=file:/k":                                      "expected.audience",
		oauth + " sasl.oauthbearer.jwks.endpoint.url=file:/k sasl.oauthbearer.expected.audience=a": "expected.issuer",
		oauth + " sasl.oauthbearer.jwks.endpoint.url=http://a:hunter2@issuer.invalid/k":            "use https",
		oauth: "To take unsigned tokens",
	} {
		_, err := broker.New(broker.Config{Nodes: 3, Settings: pairs(strings.Fields(settings))})
		mentions(t, err, want)
		omits(t, err, "hunter2")
	}
}

func TestSecuritySettingsThatHaveNoEffectGetAWarning(t *testing.T) {
	r, _ := startRig(t, "ssl.client.auth=required", "allow.everyone.if.no.acl.found=false",
		"listener.name.plaintext.ssl.client.auth=required", "listener.name.plaintext.sasl.enabled.mechanisms=PLAIN")
	mentions(t, r.logged, "no client is asked for a certificate", "every user may do everything",
		"plaintext.ssl.client.auth has no effect", "plaintext.sasl.enabled.mechanisms has no effect")
}

func TestListenMovesASecuredListenerWithoutOpeningIt(t *testing.T) {
	r := newRig(t, withSASL, "sasl.enabled.mechanisms=PLAIN", plainUsers("ann"))
	r.config.Listen = "127.0.0.1:7000"
	w := r.start()
	w.send(metadataRequest(12))
	w.expectClosed()
	equal(t, "port", r.as("ann").brokers()[0].Port, 7000)
}

func TestSecretsShowNeitherInDescriptionsNorInAPrintedConfig(t *testing.T) {
	r := startWithPasswords(t, "ssl.keystore.password=hunter2-a", "listener.name.sasl_plaintext.ssl.key.password=hunter2-b",
		"ssl.keystore.key=hunter2-c", "delegation.token.secret.key=hunter2-d")
	req := &kmsg.DescribeConfigsRequest{Version: 4, IncludeSynonyms: true, Resources: []kmsg.DescribeConfigsRequestResource{{ResourceType: ofBroker, ResourceName: "0"}}}
	w := r.as("ann")
	w.send(req)
	frame := string(w.frame())
	mentions(t, frame, "scram.user.ann", "plain.sasl.jaas.config")
	omits(t, frame, "hunter2", "delegation")
	configs := do[*kmsg.DescribeConfigsResponse](w, req).Resources[0].Configs
	at := slices.IndexFunc(configs, func(c kmsg.DescribeConfigsResponseResourceConfig) bool { return c.Name == "ssl.keystore.password" })
	equal(t, "sensitive", configs[at].IsSensitive, true)

	config := broker.Config{Settings: pairs([]string{
		"ssl.keystore.pasword=hunter2", "delegation.token.master.key=hunter2", "ssl.key.pem=hunter2", "password:hunter2;=",
		"sasl.oauthbearer.jwks.endpoint.url=https://issuer.invalid/k?key=hunter2",
	})}
	maps.Copy(config.Settings, r.config.Settings)
	encoded, err := json.Marshal(config)
	check(t, err)
	var logged bytes.Buffer
	slog.New(slog.NewJSONHandler(&logged, nil)).Info("starting", "config", config)
	for _, shown := range []string{fmt.Sprint(config), fmt.Sprintf("%#v", config), fmt.Sprintf("%+v", &config), string(encoded), logged.String()} {
		mentions(t, shown, "SASL_PLAINTEXT://")
		omits(t, shown, "hunter2")
	}
	omits(t, r.logged, "hunter2")
}

func TestNoImplementedSettingIsListedAsKafkasAlone(t *testing.T) {
	theirs, err := os.ReadFile("internal/config/kafka_settings.txt")
	check(t, err)
	_, w := startRig(t)
	both := slices.DeleteFunc(w.brokerSettings(), func(name string) bool { return !slices.Contains(strings.Fields(string(theirs)), name) })
	equal(t, "settings to take out of the list", both, []string{})
}

func TestLeftoversInAFileAreNamedAndIgnored(t *testing.T) {
	leftovers := []string{"port=9092", "advertised.host.name=a", "max.request.size=1", "acks=all", "KAFKA_HEAP_OPTS=-Xmx1g", "max.message.bytes=1", "num.partitons=2"}
	r := newRig(t, "num.partitions=3")
	r.config.Properties = pairs(append(leftovers, "num.partitions=2", "aGVsbG8hunter2=="))
	equal(t, "partitions, as Settings have it", r.start().tryCreate(topicRequest("t", -1)).NumPartitions, 3)
	for name := range pairs(leftovers) {
		mentions(t, r.logged, "ignoring "+name)
		_, err := broker.New(broker.Config{Settings: map[string]string{name: "1"}})
		mentions(t, err, name)
	}
	mentions(t, r.logged, "did you mean num.partitions?", "it is called message.max.bytes", "backslash")
	omits(t, r.logged, "hunter2")
	omits(t, r.config, "hunter2")
}

func TestANearMissOfSecurityOrDurabilityInAFileStopsTheStart(t *testing.T) {
	for name, meant := range map[string]string{
		"ssl.client.auht": "ssl.client.auth", "authoriser.class.name": "authorizer.class.name", "listener": "listeners", "super.user": "super.users",
		"min.insync.replica": "min.insync.replicas", "log.retention.hour": "log.retention.hours", "logs.dirs": "log.dirs",
		"retention.ms": "log.retention.ms", "flush.messages": "log.flush.interval.messages", "cleanup.policy": "log.cleanup.policy",
		"default.replication.facter": "default.replication.factor", "listener.name.plaintext.ssl.client.auht": "ssl.client.auth",
	} {
		_, err := broker.New(broker.Config{Properties: map[string]string{name: "1"}})
		mentions(t, err, name, meant)
	}
}

func TestOpenListenersAndSASLWithoutACLsGetAWarning(t *testing.T) {
	const open, unchecked = "asks no client who it is", "there is no authorizer"
	const login = " sasl.enabled.mechanisms=SCRAM-SHA-256"
	for settings, want := range map[string]string{
		"listeners=PLAINTEXT://127.0.0.1:9092":                            "",
		"listeners=PLAINTEXT://localhost:9092":                            "",
		"listeners=PLAINTEXT://:9092":                                     open,
		"listeners=PLAINTEXT://0.0.0.0:9092 " + withAuthorizer:            open,
		"listeners=SASL_PLAINTEXT://:9092" + login:                        unchecked,
		"listeners=SASL_PLAINTEXT://:9092" + login + " " + withAuthorizer: "",
	} {
		r := newRig(t, strings.Fields(settings)...)
		check(t, r.tryStart())
		for _, warning := range []string{open, unchecked} {
			equal(t, settings+": "+warning, strings.Contains(r.logged.String(), warning), warning == want)
		}
	}
}
