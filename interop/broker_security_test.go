package interop_test

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/sasl"
	"github.com/twmb/franz-go/pkg/sasl/oauth"
	"github.com/twmb/franz-go/pkg/sasl/plain"
	"github.com/twmb/franz-go/pkg/sasl/scram"

	"github.com/ottla/ottla/broker/brokertest"
	"github.com/ottla/ottla/interop/child"
	"github.com/ottla/ottla/interop/kafkatest"
)

// roundTripWithFranz writes a record to a topic, reads it in the group of the same name, and commits.
func roundTripWithFranz(t *testing.T, name string, options ...kgo.Opt) error {
	ctx := testContext(t)
	client, err := kgo.NewClient(append(options, kgo.ConsumeTopics(name), kgo.ConsumerGroup(name), kgo.DisableAutoCommit())...)
	if err != nil {
		return err
	}
	defer client.Close()
	if err := client.Ping(ctx); err != nil {
		return err
	}
	if err := client.ProduceSync(ctx, &kgo.Record{Topic: name, Value: []byte("v")}).FirstErr(); err != nil {
		return err
	}
	fetches := client.PollRecords(ctx, 1)
	if err := fetches.Err(); err != nil {
		return err
	}
	return client.CommitRecords(ctx, fetches.Records()[0])
}

func TestFranzGoLogsInWithEachMechanismAndManagesUsersAndACLs(t *testing.T) {
	cluster := brokertest.Start(t, brokertest.Config{
		Nodes: 3, MutualTLS: true, SASL: "SCRAM-SHA-512", ACLs: true, Users: map[string]string{"ann": "first"}, Topics: map[string]int{"app-orders": 1, "payroll": 1},
		Settings: map[string]string{"sasl.enabled.mechanisms": "PLAIN,SCRAM-SHA-256,SCRAM-SHA-512,OAUTHBEARER"},
	})
	as := func(mechanism sasl.Mechanism) []kgo.Opt {
		return []kgo.Opt{kgo.SeedBrokers(cluster.Addrs()...), kgo.DialTLSConfig(cluster.ClientConfig().TLS), kgo.SASL(mechanism)}
	}
	client, err := kgo.NewClient(as(scram.Auth{User: brokertest.Admin, Pass: cluster.Credentials(brokertest.Admin).Password}.AsSha512Mechanism())...)
	if err != nil {
		t.Fatal(err)
	}
	defer client.Close()
	ctx, admin := testContext(t), kadm.NewClient(client)
	_, aclErr := admin.CreateACLs(ctx, kadm.NewACLs().Allow("User:ann").AllowHosts().Topics("app-").Groups("app-").
		ResourcePatternType(kadm.ACLPatternPrefixed).Operations(kadm.OpRead, kadm.OpWrite))
	altered, err := admin.AlterUserSCRAMs(ctx, nil, []kadm.UpsertSCRAM{{User: "ann", Mechanism: kadm.ScramSha256, Iterations: 4096, Password: "second"}})
	if err := errors.Join(aclErr, err, altered.Error()); err != nil {
		t.Fatal(err)
	}
	for _, c := range []struct {
		mechanism sasl.Mechanism
		want      error
	}{
		{plain.Auth{User: "ann", Pass: "first"}.AsMechanism(), nil},
		{scram.Auth{User: "ann", Pass: "second"}.AsSha256Mechanism(), nil},
		{scram.Auth{User: "ann", Pass: "first"}.AsSha512Mechanism(), nil},
		{oauth.Auth{Token: cluster.Token("ann", time.Hour)}.AsMechanism(), nil},
		{scram.Auth{User: "ann", Pass: "first"}.AsSha256Mechanism(), kerr.SaslAuthenticationFailed},
	} {
		if err := roundTripWithFranz(t, "app-orders", as(c.mechanism)...); !errors.Is(err, c.want) {
			t.Errorf("%s: got %v, want %v", c.mechanism.Name(), err, c.want)
		}
	}
	if roundTripWithFranz(t, "app-orders", as(oauth.Auth{Token: unsignedToken(time.Hour)}.AsMechanism())...) == nil {
		t.Error("an unsigned token was accepted")
	}
	client, err = kgo.NewClient(as(plain.Auth{User: "ann", Pass: "first"}.AsMechanism())...)
	if err != nil {
		t.Fatal(err)
	}
	defer client.Close()
	if err := client.ProduceSync(ctx, &kgo.Record{Topic: "payroll"}).FirstErr(); !errors.Is(err, kerr.TopicAuthorizationFailed) {
		t.Errorf("writing to a topic without an ACL: %v", err)
	}
}

// securedProcesses is three processes on ZooKeeper, with keytool's stores and a listener for each way in.
type securedProcesses struct {
	*processCluster
	dir string
}

func startSecuredProcesses(t *testing.T) securedProcesses {
	dir := filepath.ToSlash(keytoolStores.copy(t))
	zookeeper, err := kafkatest.StartZooKeeper(testContext(t))
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { zookeeper.Close() })
	c := securedProcesses{startProcessCluster(t, zookeeper.Addr(), 20*time.Second,
		"listeners=PLAINTEXT://:0,NODES://127.0.0.1:0,SSL://127.0.0.1:0,SASL_SSL://127.0.0.1:0,BRIEF://127.0.0.1:0",
		"listener.security.protocol.map=NODES:SASL_SSL,BRIEF:SASL_PLAINTEXT", "inter.broker.listener.name=NODES",
		"ssl.keystore.location="+dir+"/server.p12", "ssl.keystore.password="+kafkatest.StorePassword,
		"ssl.truststore.location="+dir+"/trust.jks", "ssl.truststore.password="+kafkatest.StorePassword, "ssl.client.auth=required",
		"listener.name.nodes.ssl.client.auth=required", "listener.name.nodes.ssl.keystore.location="+dir+"/client.jks",
		"listener.name.nodes.ssl.key.password="+kafkatest.KeyPassword,
		"sasl.enabled.mechanisms=PLAIN,SCRAM-SHA-256,SCRAM-SHA-512,OAUTHBEARER", "scram.user.alice="+alicePassword,
		"sasl.jaas.config="+securityPrefix+`plain.PlainLoginModule required user_alice="`+alicePassword+`" user_eve="eve-secret";`,
		"sasl.server.callback.handler.class="+securityPrefix+"oauthbearer.internals.unsecured.OAuthBearerUnsecuredValidatorCallbackHandler",
		"listener.name.brief.connections.max.reauth.ms=3000", "min.insync.replicas=3",
		"authorizer.class.name="+standardAuthorizer, "super.users=User:ANONYMOUS",
	), dir}

	client, err := kgo.NewClient(kgo.SeedBrokers(c.Addrs()...))
	if err != nil {
		t.Fatal(err)
	}
	defer client.Close()
	grants := kadm.NewACLs().Allow("User:alice", "User:CN=client").AllowHosts().Topics("*").Groups("*").TransactionalIDs("*").
		ResourcePatternType(kadm.ACLPatternLiteral).Operations(kadm.OpAll)
	if _, err := kadm.NewClient(client).CreateACLs(testContext(t), grants); err != nil {
		t.Fatal(err)
	}
	c.api.CreateTopic(t, "after-the-acls", 3) // a node that serves this has seen them
	return c
}

func (c securedProcesses) addr(listener string) string {
	return string(regexp.MustCompile(`,` + listener + `://([0-9.:]+)`).FindSubmatch(c.Members[0].Output())[1])
}

func TestOtherClientsOnSecuredProcesses(t *testing.T) {
	c := startSecuredProcesses(t)
	t.Run("java", c.testJava)
	t.Run("kcat", c.testKcat)
	for _, m := range c.Members {
		if log := string(m.History()); strings.Contains(log, "-secret") {
			t.Errorf("a password shows in the log:\n%s", log)
		}
	}
}

func (c securedProcesses) testJava(t *testing.T) {
	trust := "ssl.truststore.location=" + c.dir + "/trust.p12\n" + storePass
	login := func(listener, mechanism, module, options string) string {
		protocol := map[string]string{"SASL_SSL": "SASL_SSL", "BRIEF": "SASL_PLAINTEXT"}[listener]
		return fmt.Sprintf("bootstrap.servers=%s\nsecurity.protocol=%s\nsasl.mechanism=%s\nsasl.jaas.config=%s%s required %s;\nssl.truststore.location=%s/trust.jks\n",
			c.addr(listener), protocol, mechanism, securityPrefix, module, options, c.dir)
	}
	const alice, scramModule, plainModule = `username="alice" password="` + alicePassword + `"`, "scram.ScramLoginModule", "plain.PlainLoginModule"
	cases := map[string][2]string{
		"mutual":   {"ok", "bootstrap.servers=" + c.addr("SSL") + "\nsecurity.protocol=SSL\nssl.keystore.location=" + c.dir + "/client.p12\n" + trust},
		"plain":    {"ok", login("SASL_SSL", "PLAIN", plainModule, alice)},
		"scram":    {"ok", login("SASL_SSL", "SCRAM-SHA-512", scramModule, alice)},
		"token":    {"ok", login("SASL_SSL", "OAUTHBEARER", "oauthbearer.OAuthBearerLoginModule", `unsecuredLoginStringClaim_sub="alice"`)},
		"renewing": {"ok", login("BRIEF", "SCRAM-SHA-256", scramModule, alice)},
		"wrong":    {"SaslAuthenticationException", login("SASL_SSL", "SCRAM-SHA-256", scramModule, `username="alice" password="wrong-secret"`)},
		"denied":   {"TransactionalIdAuthorizationException", login("SASL_SSL", "PLAIN", plainModule, `username="eve" password="eve-secret"`)},
	}
	var args, want []string
	for _, name := range slices.Sorted(maps.Keys(cases)) {
		file := filepath.Join(c.dir, name+".properties")
		if err := os.WriteFile(file, []byte(cases[name][1]), 0o600); err != nil {
			t.Fatal(err)
		}
		c.api.CreateTopic(t, name, 3)
		args, want = append(args, name, file), append(want, name+" "+cases[name][0])
	}
	if got := splitLines(runJava(t, "", "testdata/SecuredClients.java", args...)); !slices.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
}

func (c securedProcesses) testKcat(t *testing.T) {
	kcat := func(ctx context.Context, listener, settings, stdin string, args ...string) (string, error) {
		args = append([]string{"-b", c.addr(listener), "-X", "security.protocol=" + listener, "-X", "ssl.ca.location=" + c.dir + "/ca.pem"}, args...)
		for setting := range strings.FieldsSeq(settings) {
			args = append([]string{"-X", setting}, args...)
		}
		cmd := exec.Command("kcat", args...)
		cmd.Stdin = strings.NewReader(stdin)
		return child.Output(ctx, cmd)
	}
	const alice = " sasl.username=alice sasl.password=" + alicePassword
	for i, way := range [][2]string{
		{"SSL", "ssl.keystore.location=" + c.dir + "/client.p12 ssl.keystore.password=" + kafkatest.StorePassword},
		{"SASL_SSL", "sasl.mechanisms=PLAIN" + alice},
		{"SASL_SSL", "sasl.mechanisms=SCRAM-SHA-256" + alice},
		{"SASL_SSL", "sasl.mechanisms=SCRAM-SHA-512" + alice},
		{"SASL_SSL", "sasl.mechanisms=OAUTHBEARER enable.sasl.oauthbearer.unsecure.jwt=true sasl.oauthbearer.config=principal=alice"},
	} {
		ctx, name := testContext(t), fmt.Sprint("kcat-", i)
		c.api.CreateTopic(t, name, 1)
		_, produceErr := kcat(ctx, way[0], way[1], "v\n", "-P", "-t", name)
		got, err := kcat(ctx, way[0], way[1], "", "-G", name, "-X", "auto.offset.reset=earliest", "-X", "fetch.wait.max.ms=50", "-c", "1", name)
		if err := errors.Join(produceErr, err); err != nil || got != "v\n" {
			t.Errorf("%s: read %q: %v", way, got, err)
		}
	}
}
