package broker_test

import (
	"crypto/ed25519"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"fmt"
	"math/big"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ottla/ottla/compress"
	"github.com/ottla/ottla/protocol"
)

const ofGroup = kmsg.ConfigResourceTypeGroupConfig

// MirrorMaker 2 creates a topic with the settings that its source describes.
func TestATopicTakesEverySettingThatAnotherIsDescribedWith(t *testing.T) {
	r, w := startRig(t)
	var described []string
	for _, c := range w.tryCreate(topicRequest("source", 1, "file.delete.delay.ms=5", "leader.replication.throttled.replicas=0:1")).Configs {
		described = append(described, c.Name+"="+*c.Value)
	}
	equal(t, "settings, as on Kafka 4.4", len(described), 37)
	w.create("copy", 1, described...)
	equal(t, "stored", *r.restart().config(ofTopic, "copy", "file.delete.delay.ms").Value, "5")

	refused := r.connect().tryCreate(topicRequest("tiered", 1, "remote.storage.enable=true"))
	hasCode(t, "tiered storage", refused.ErrorCode, protocol.ErrInvalidConfig)
	mentions(t, refused.ErrorMessage, "no tiered storage")
}

func TestOnlyACompressedRecordIsHeldToTheDecompressedLimit(t *testing.T) {
	_, w := startRig(t)
	w.create("t", 1, "max.decompressed.message.bytes=1000")
	small, large := record{value: strings.Repeat("x", 900)}, record{value: strings.Repeat("x", 1000)}
	w.produce("t", encode(anonymous(compress.Gzip), small, small))
	w.produce("t", encode(anonymous(compress.None), large))
	refused := w.tryProduce(produceRequest("t", 0, encode(anonymous(compress.Gzip), small, large)))
	hasCode(t, "a large record", refused.ErrorCode, protocol.ErrInvalidRecord)
	mentions(t, refused.ErrorMessage, "record 1", "max.decompressed.message.bytes is 1000")
}

func TestTheBrokerCompressesAtTheTopicsLevel(t *testing.T) {
	_, w := startRig(t)
	var text strings.Builder
	for i := range 20_000 {
		fmt.Fprint(&text, "word", i*i%99991%200, " ")
	}
	sizeAt := func(codec, level string) int {
		topic := codec + level
		w.create(topic, 1, "compression.type="+codec, "compression."+codec+".level="+level)
		w.produce(topic, batchOf(text.String()))
		equal(t, "read back", w.values(topic), []string{text.String()})
		return len(w.fetch(fetchRequest(topic, 0)).RecordBatches)
	}
	for codec, levels := range map[string][2]string{"gzip": {"1", "9"}, "lz4": {"9", "17"}, "zstd": {"-7", "19"}} {
		if fast, small := sizeAt(codec, levels[0]), sizeAt(codec, levels[1]); small >= fast {
			t.Errorf("%s gives %d bytes at level %s, and %d at level %s", codec, fast, levels[0], small, levels[1])
		}
	}
}

func TestAGroupHasItsOwnHeartbeatAndSessionTimeout(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r, w := startRig(t, "group.consumer.max.session.timeout.ms=60000")
		hasCode(t, "heartbeat", w.alter(ofGroup, "quick", opSet, "consumer.heartbeat.interval.ms", "500"), 0)
		hasCode(t, "timeout", w.alter(ofGroup, "quick", opSet, "consumer.session.timeout.ms", "2000"), 0)
		for name, value := range map[string]string{"consumer.session.timeout.ms": "60001", "consumer.heartbeat.interval.ms": "2000", "retention.ms": "1"} {
			hasCode(t, name, w.alter(ofGroup, "quick", opSet, name, value), protocol.ErrInvalidConfig)
		}
		w = r.restart()
		equal(t, "source", w.config(ofGroup, "quick", "consumer.session.timeout.ms").Source, kmsg.ConfigSourceGroupConfig)

		do[*kmsg.FindCoordinatorResponse](w, &kmsg.FindCoordinatorRequest{CoordinatorKey: "quick"})
		beat := func(group string, epoch int32) *kmsg.ConsumerGroupHeartbeatResponse {
			return do[*kmsg.ConsumerGroupHeartbeatResponse](w, &kmsg.ConsumerGroupHeartbeatRequest{
				Version: 1, Group: group, MemberID: "m", MemberEpoch: epoch, RebalanceTimeoutMillis: 1000,
				SubscribedTopicNames: []string{"t"}, Topics: []kmsg.ConsumerGroupHeartbeatRequestTopic{},
			})
		}
		quick, usual := beat("quick", 0), beat("usual", 0)
		equal(t, "intervals", []int32{quick.HeartbeatIntervalMillis, usual.HeartbeatIntervalMillis}, []int32{500, 5000})
		time.Sleep(2*time.Second + moment)
		hasCode(t, "after its timeout", beat("quick", quick.MemberEpoch).ErrorCode, protocol.ErrUnknownMemberID)
		hasCode(t, "the other group", beat("usual", usual.MemberEpoch).ErrorCode, 0)

		hasCode(t, "delete", w.alter(ofGroup, "quick", opDelete, "consumer.session.timeout.ms", ""), 0)
		hasCode(t, "delete", w.alter(ofGroup, "quick", opDelete, "consumer.heartbeat.interval.ms", ""), 0)
		equal(t, "interval", beat("quick", 0).HeartbeatIntervalMillis, 5000)
	})
}

func TestDynamicBrokerSettingsTakeEffectAtOnce(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r, w := startRig(t, "log.initial.task.delay.ms=3600000")
		w.create("t", 1, "cleanup.policy=compact", "segment.bytes=100")
		for _, value := range []string{"a", "b", "c"} {
			w.produce("t", encode(anonymous(compress.None), record{key: "k", value: value}))
		}
		hasCode(t, "backoff", w.alter(ofBroker, "", opSet, "log.cleaner.backoff.ms", "100"), 0)
		time.Sleep(time.Second)
		equal(t, "compacted", w.values("t"), []string{"b", "c"})

		hasCode(t, "connections", w.alter(ofBroker, "0", opSet, "max.connections", "1"), 0)
		r.connect().expectClosed()
	})
}

func TestDynamicBrokerSettingsWithNoEffectAreStoredUnlessTheyPromiseSomething(t *testing.T) {
	r, w := startRig(t)
	hasCode(t, "threads", w.alter(ofBroker, "0", opSet, "num.io.threads", "16"), 0)
	mentions(t, r.logged, "has no effect", "num.io.threads")
	hasCode(t, "a fixed setting at its value", w.alter(ofBroker, "0", opSet, "ssl.client.auth", "none"), 0)
	for name, value := range map[string]string{
		"num.io.threads": "many", "cordoned.log.dirs": "*", "principal.builder.class": "com.example.Builder",
		"ssl.client.auth": "required", "ssl.keystore.location": "/new.pem", "nonsense": "1",
	} {
		hasCode(t, name, w.alter(ofBroker, "0", opSet, name, value), protocol.ErrInvalidRequest)
	}
	stored := r.restart().config(ofBroker, "0", "num.io.threads")
	equal(t, "stored", []any{*stored.Value, stored.Source}, []any{"16", kmsg.ConfigSourceDynamicBrokerConfig})
}

// writeKeyStore saves a new key with a certificate for a name, as PEM.
func writeKeyStore(t *testing.T, path, name string) string {
	public, private, err := ed25519.GenerateKey(nil)
	check(t, err)
	template := &x509.Certificate{SerialNumber: big.NewInt(1), Subject: pkix.Name{CommonName: name}, NotAfter: time.Now().Add(time.Hour)}
	certificate, err := x509.CreateCertificate(rand.Reader, template, template, public, private)
	check(t, err)
	key, err := x509.MarshalPKCS8PrivateKey(private)
	check(t, err)
	text := append(pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: key}), pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: certificate})...)
	check(t, os.WriteFile(path, text, 0o600))
	return path
}

func TestAListenersCertificateChangesWhileItServes(t *testing.T) {
	const location = "listener.name.ssl.ssl.keystore.location"
	dir := t.TempDir()
	first, second := writeKeyStore(t, filepath.Join(dir, "first.pem"), "first"), writeKeyStore(t, filepath.Join(dir, "second.pem"), "second")
	r, w := startRig(t, "listeners=PLAINTEXT://127.0.0.1:9092,SSL://127.0.0.1:9192", "ssl.keystore.type=PEM", "ssl.keystore.location="+first)
	served := func() string {
		config := r.Listeners()[1].TLS
		secured := tls.Client(connect(t, r.network.Dial, "127.0.0.1:9192").Conn, config)
		check(t, secured.Handshake())
		return secured.ConnectionState().PeerCertificates[0].Subject.CommonName
	}
	hasCode(t, "a missing file", w.alter(ofBroker, "0", opSet, location, filepath.Join(dir, "missing.pem")), protocol.ErrInvalidRequest)
	hasCode(t, "for all nodes", w.alter(ofBroker, "", opSet, location, second), protocol.ErrInvalidRequest)
	equal(t, "after refusals", served(), "first")
	hasCode(t, "another file", w.alter(ofBroker, "0", opSet, location, second), 0)
	equal(t, "another file", served(), "second")
	hasCode(t, "the same file", w.alter(ofBroker, "0", opSet, location, writeKeyStore(t, second, "renewed")), 0)
	equal(t, "the same file", served(), "renewed")
	w = r.restart()
	equal(t, "after a restart", served(), "renewed")
	hasCode(t, "delete", w.alter(ofBroker, "0", opDelete, location, ""), 0)
	equal(t, "after a deletion", served(), "first")

	hasCode(t, "again", w.alter(ofBroker, "0", opSet, location, second), 0)
	r.config.Settings = nil
	equal(t, "nodes that start without the listener", len(r.restart().brokers()), 1)
}
