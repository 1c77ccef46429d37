package broker_test

import (
	"crypto/ed25519"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"testing"
	"testing/synctest"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ottla/ottla/broker/brokertest"
	"github.com/ottla/ottla/broker/internal/seam"
	"github.com/ottla/ottla/internal/wire"
	"github.com/ottla/ottla/protocol"
	"github.com/ottla/ottla/sasl"
)

func TestAClientIsToldTheAddressesOfTheListenerThatItCameBy(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t,
			"listeners=OUTSIDE://127.0.0.1:29092, inside://127.0.0.1:9092", "advertised.listeners=OUTSIDE://kafka.example:443",
			"listener.security.protocol.map=OUTSIDE:SASL_PLAINTEXT,INSIDE:PLAINTEXT", "inter.broker.listener.name=INSIDE",
			"listener.name.outside.sasl.enabled.mechanisms=SCRAM-SHA-256", "scram.user.ann=pw")
		r.config.Nodes = 3
		check(t, r.tryStart())
		equal(t, "Addrs", r.Addrs(), []string{"kafka.example:443", "kafka.example:444", "kafka.example:445"})
		inside, outside := connect(t, r.network.Dial, "127.0.0.1:9092"), connect(t, r.network.Dial, "127.0.0.1:29092")
		hasCode(t, "login", outside.logIn(sasl.ScramSHA256("ann", "pw")).ErrorCode, 0)
		topic := topicRequest("orders", -1)
		topic.ReplicaAssignment = []kmsg.CreateTopicsRequestTopicReplicaAssignment{{Replicas: []int32{1, 2, 0}}}
		hasCode(t, "create", inside.tryCreate(topic).ErrorCode, 0)
		connect(t, r.network.Dial, "127.0.0.1:9093").produce("orders", batchOf("replicated by the inside"))
		id := inside.describe("orders").TopicID

		for w, first := range map[*rawClient]kmsg.MetadataResponseBroker{inside: {Host: "127.0.0.1", Port: 9092}, outside: {Host: "kafka.example", Port: 443}} {
			isAddress := func(what string, node int32, host string, port int32) {
				t.Helper()
				equal(t, what, fmt.Sprint(host, ":", port), fmt.Sprint(first.Host, ":", first.Port+node))
			}
			b := w.brokers()[2]
			isAddress("Metadata", 2, b.Host, b.Port)
			d := do[*kmsg.DescribeClusterResponse](w, &kmsg.DescribeClusterRequest{Version: 1, EndpointType: 1}).Brokers[1]
			isAddress("DescribeCluster", 1, d.Host, d.Port)
			old := do[*kmsg.FindCoordinatorResponse](w, &kmsg.FindCoordinatorRequest{CoordinatorKey: "g"})
			isAddress("FindCoordinator v0", old.NodeID, old.Host, old.Port)
			c := do[*kmsg.FindCoordinatorResponse](w, &kmsg.FindCoordinatorRequest{Version: 4, CoordinatorType: 1, CoordinatorKeys: []string{"x"}}).Coordinators[0]
			isAddress("FindCoordinator v4", c.NodeID, c.Host, c.Port)
			p := do[*kmsg.ProduceResponse](w, produceRequest("orders", 0, batchOf("v"))).Brokers[0]
			isAddress("Produce's hint", 1, p.Host, p.Port)
			fetch := fetchRequest("orders", 0)
			fetch.Version, fetch.Topics[0].TopicID, fetch.ReplicaState.ID = 16, id, 2
			f := do[*kmsg.FetchResponse](w, fetch).Brokers[0]
			isAddress("Fetch's hint", 1, f.Host, f.Port)
		}
	})
}

func TestANodeThatLacksAListenerIsHiddenFromItsClients(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, "listeners=PLAINTEXT://127.0.0.1:9092,OUTSIDE://127.0.0.1:29092", "listener.security.protocol.map=OUTSIDE:PLAINTEXT")
		r.config.Nodes = 2
		seams := seam.From(r.build())
		seams.Settings = func(slot int) map[string]string {
			return []map[string]string{nil, {"listeners": "PLAINTEXT://127.0.0.1:9093"}}[slot]
		}
		check(t, r.Start(seam.With(t.Context(), seams)))
		outside := connect(t, r.network.Dial, "127.0.0.1:29092")
		topic := topicRequest("orders", -1)
		topic.ReplicaAssignment = []kmsg.CreateTopicsRequestTopicReplicaAssignment{{Replicas: []int32{1}}}
		hasCode(t, "create", outside.tryCreate(topic).ErrorCode, 0)
		equal(t, "nodes", len(outside.brokers()), 1)
		hasCode(t, "its partition", outside.describe("orders").Partitions[0].ErrorCode, protocol.ErrListenerNotFound)
		hasCode(t, "from the inside", r.connect().describe("orders").Partitions[0].ErrorCode, 0)
	})
}

func TestANodeThatStartsAgainKeepsItsFreePorts(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t)
		r.config.Nodes, r.config.Listen = 2, "127.0.0.1:0"
		w := r.start()
		before := w.brokers()[1].Port
		check(t, r.StopNode(t.Context(), 1))
		check(t, r.StartNode(t.Context(), 1))
		equal(t, "port", w.brokers()[1].Port, before)
	})
}

func TestATLSListenerRefusesThoseWithoutTLSOrATrustedCertificate(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		cluster := brokertest.Start(t, brokertest.Config{InMemory: true, MutualTLS: true})
		stranger := brokertest.Start(t, brokertest.Config{InMemory: true, MutualTLS: true}).ClientConfig().TLS.Certificates[0]
		ask := func(edit func(*tls.Config)) error {
			config := cluster.ClientConfig().TLS
			config.ServerName = "localhost"
			edit(config)
			secured := tls.Client(connect(t, cluster.Dial, cluster.Addrs()[0]).Conn, config)
			frame, _ := wire.AppendRequest(nil, metadataRequest(12), 1, "")
			_, sendErr := secured.Write(frame)
			_, err := wire.ReadFrame(secured, nil, 1<<20)
			return errors.Join(sendErr, err)
		}
		check(t, ask(func(*tls.Config) {}))
		mentions(t, ask(func(c *tls.Config) { c.Certificates = nil }), "certificate required")
		mentions(t, ask(func(c *tls.Config) { c.Certificates = []tls.Certificate{stranger} }), "bad certificate")
		mentions(t, ask(func(c *tls.Config) { c.MinVersion, c.MaxVersion = tls.VersionTLS10, tls.VersionTLS11 }), "protocol version")

		plain := connect(t, cluster.Dial, cluster.Addrs()[0])
		plain.send(metadataRequest(12))
		_, err := wire.ReadFrame(plain, nil, 1<<20)
		mentions(t, err, "the peer speaks TLS")
	})
}

func TestARequestedCertificateNamesItsClientAndMayBeLeftOut(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		cluster := brokertest.Start(t, brokertest.Config{
			InMemory: true, MutualTLS: true, ACLs: true, Topics: map[string]int{"t": 1},
			Settings: map[string]string{"listener.name.ssl.ssl.client.auth": "requested"},
		})
		presenting := func(certificates []tls.Certificate) *rawClient {
			config := cluster.ClientConfig().TLS
			config.ServerName, config.Certificates = "localhost", nil
			if certificates != nil {
				config.GetClientCertificate = func(*tls.CertificateRequestInfo) (*tls.Certificate, error) { return &certificates[0], nil }
			}
			w := connect(t, cluster.Dial, cluster.Addrs()[0])
			w.Conn = tls.Client(w.Conn, config)
			return w
		}
		hasCode(t, "the super user", presenting(cluster.ClientConfig().TLS.Certificates).describe("t").ErrorCode, 0)
		hasCode(t, "no certificate", presenting(nil).describe("t").ErrorCode, protocol.ErrTopicAuthorizationFailed)
		namesake := brokertest.Start(t, brokertest.Config{InMemory: true, MutualTLS: true}).ClientConfig().TLS.Certificates
		_, err := wire.ReadFrame(presenting(namesake), nil, 1<<20)
		mentions(t, err, "bad certificate")
	})
}

// pemKeyStore writes a new key and its certificate into one file.
func pemKeyStore(t *testing.T) (file string, identity tls.Certificate) {
	public, key, err := ed25519.GenerateKey(nil)
	check(t, err)
	template := &x509.Certificate{DNSNames: []string{"localhost"}, NotAfter: time.Now().Add(time.Hour)}
	certificate, err := x509.CreateCertificate(rand.Reader, template, template, public, key)
	check(t, err)
	encoded, err := x509.MarshalPKCS8PrivateKey(key)
	check(t, err)
	text := append(pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: encoded}), pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: certificate})...)
	file = filepath.Join(t.TempDir(), "broker.pem")
	check(t, os.WriteFile(file, text, 0o600))
	identity, err = tls.X509KeyPair(text, text)
	check(t, err)
	return file, identity
}

func TestAKeyStoreMayBeOnePEMFile(t *testing.T) {
	file, identity := pemKeyStore(t)
	r := newRig(t, "listeners=SSL://127.0.0.1:9092", "ssl.keystore.type=PEM", "ssl.keystore.location="+file)
	w := r.start()
	config := &tls.Config{ServerName: "localhost", RootCAs: x509.NewCertPool()}
	config.RootCAs.AddCert(identity.Leaf)
	w.Conn = tls.Client(w.Conn, config)
	equal(t, "nodes", len(w.brokers()), 1)
}

func TestConnectionsPartitionsAndGroupsHaveLimits(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r, w := startRig(t, "max.connections.per.ip=0", "max.connections.per.ip.overrides=127.0.0.1:2",
			"max.partitions=3", "max.groups.per.partition=1", "offsets.topic.num.partitions=1")
		second := r.connect()
		second.brokers()
		r.connect().expectClosed()
		mentions(t, r.logged, "max.connections.per.ip is reached")
		second.Close()
		synctest.Wait()
		r.connect().brokers()

		w.create("orders", 2)
		refusal := w.tryCreate(topicRequest("more", 2))
		hasCode(t, "create", refusal.ErrorCode, protocol.ErrPolicyViolation)
		mentions(t, refusal.ErrorMessage, "max.partitions is 3")
		grow := &kmsg.CreatePartitionsRequest{Topics: []kmsg.CreatePartitionsRequestTopic{{Topic: "orders", Count: 4}}}
		hasCode(t, "grow", do[*kmsg.CreatePartitionsResponse](w, grow).Topics[0].ErrorCode, protocol.ErrPolicyViolation)
		w.create("last", 1)

		member := w.joinAlone("billing")
		hasCode(t, "a second group", do[*kmsg.JoinGroupResponse](w, joinRequest("audit")).ErrorCode, protocol.ErrPolicyViolation)
		hasCode(t, "its commit", w.commitOrders("audit", "", 1), protocol.ErrPolicyViolation)
		hasCode(t, "the first group's commit", w.commitOrders("billing", member, 1), 0)
		mentions(t, r.logged, "max.groups.per.partition is reached")
	})
}
