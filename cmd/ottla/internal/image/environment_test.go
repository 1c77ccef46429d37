package image

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/ottla/ottla/broker"
)

func TestVariablesBecomeSettingsAsInTheImages(t *testing.T) {
	got, err := Read([]string{
		"PATH=/bin", "CLUSTER_ID=abc", "KAFKA_BROKER_RACK= ", "KAFKA_NODE_ID=1",
		"KAFKA_ADVERTISED_LISTENERS=IN://kafka:29092,OUT_SIDE://[::1]:9092",
		"KAFKA_LISTENER_NAME_OUT__SIDE_SCRAM___SHA___512_SASL_JAAS_CONFIG=Module required \\ \r\n  username=\"a\\\\b\"\npassword=\"c=d\";\n",
		"KAFKA_OPTS=-Xmx1g", "KAFKA_LOG4J_ROOT_LOGLEVEL=WARN", "KAFKA_TOOLS_LOG4J_LOGLEVEL=ERROR", "KAFKA_JMX_HOSTNAME=localhost",
		"KAFKA_CONFLUENT_SCHEMA_REGISTRY_URL=http://registry:8081", "KAFKA_METRIC_REPORTERS=io.confluent.Reporter",
		"KAFKA_PORT=tcp://192.0.2.1:9092", "KAFKA_PORT_9092_TCP_PROTO=tcp", "KAFKA_UI_SERVICE_HOST=192.0.2.2",
	}, "KAFKA", nil, nil)
	if err != nil {
		t.Fatal(err)
	}
	want := Environment{
		Settings: map[string]string{
			"cluster.id": "abc", "node.id": "1",
			"advertised.listeners": "IN://kafka:29092,OUT_SIDE://[::1]:9092", "listeners": "IN://0.0.0.0:29092,OUT_SIDE://0.0.0.0:9092",
			"listener.name.out_side.scram-sha-512.sasl.jaas.config": "Module required username=\"a\\b\"\npassword=\"c=d\";",
		},
		PassedOver: []string{
			"KAFKA_CONFLUENT_SCHEMA_REGISTRY_URL", "KAFKA_JMX_HOSTNAME", "KAFKA_LOG4J_ROOT_LOGLEVEL", "KAFKA_METRIC_REPORTERS", "KAFKA_OPTS",
			"KAFKA_PORT", "KAFKA_PORT_9092_TCP_PROTO", "KAFKA_TOOLS_LOG4J_LOGLEVEL", "KAFKA_UI_SERVICE_HOST",
		},
	}
	if diff := cmp.Diff(want, got); diff != "" {
		t.Errorf("-want +got:\n%s", diff)
	}
}

func TestSecretsAndLoginsComeFromTheirFiles(t *testing.T) {
	dir := t.TempDir()
	for name, text := range map[string]string{
		"creds":       "\ufeffs3cret\r\n",
		"broken.conf": `KafkaServer { PlainLoginModule required user_a="hidden`,
		"jaas.conf": `// users
KafkaServer{ x.PlainLoginModule required user_a="1;}" /* user_b="2" */;
  x.ScramLoginModule required; };
inner.KafkaServer { x.PlainLoginModule required user_c="//3"; };
Client { x.DigestLoginModule required username="zk"; };`,
	} {
		if err := os.WriteFile(filepath.Join(dir, name), []byte(text), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	option := "KAFKA_OPTS=-Xmx1g -Djava.security.auth.login.config=" + dir + string(filepath.Separator)
	file := map[string]string{
		"listeners": "SASL_SSL://:1,INNER://:2,PLAINTEXT://:3", "listener.security.protocol.map": "INNER:SASL_PLAINTEXT",
		"listener.name.sasl_ssl.scram-sha-256.sasl.jaas.config": "its own",
	}
	got, err := read([]string{option + "jaas.conf", "KAFKA_SSL_KEYSTORE_FILENAME=k.jks", "KAFKA_SSL_KEY_CREDENTIALS=creds"}, "KAFKA_", dir, file, nil)
	if diff := cmp.Diff(map[string]string{
		"ssl.keystore.location": filepath.Join(dir, "k.jks"), "ssl.key.password": "s3cret",
		"listener.name.sasl_ssl.plain.sasl.jaas.config":         `x.PlainLoginModule required user_a="1;}";`,
		"listener.name.sasl_ssl.scram-sha-512.sasl.jaas.config": `x.ScramLoginModule required;`,
		"listener.name.inner.plain.sasl.jaas.config":            `x.PlainLoginModule required user_c="//3";`,
	}, got.Settings); diff != "" || err != nil {
		t.Errorf("%v; -want +got:\n%s", err, diff)
	}
	for variable, want := range map[string]string{
		option + "broken.conf":             "not closed",
		option + "missing.conf":            "missing.conf",
		"KAFKA_SSL_KEY_CREDENTIALS=hidden": "KAFKA_SSL_KEY_CREDENTIALS must name a file",
	} {
		if _, err := read([]string{variable}, "KAFKA_", dir, file, nil); err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "hidden") {
			t.Errorf("%s: got %v, want %q and no secret", variable, err, want)
		}
	}
}

func TestTheImagesDefaultsGiveWayToAnySetting(t *testing.T) {
	bare := broker.Config{Properties: map[string]string{}}
	_ = ApplyDefaults(&bare) // This machine may have a Kafka of its own there.
	want := map[string]string{"listeners": "PLAINTEXT://:9092", "advertised.listeners": "PLAINTEXT://localhost:9092", "log.dirs": dataDir}
	if diff := cmp.Diff(want, bare.Properties); diff != "" {
		t.Errorf("-want +got:\n%s", diff)
	}
	set := broker.Config{Properties: map[string]string{"listeners": "A://:1"}, Settings: map[string]string{"log.dir": "here"}}
	if err := ApplyDefaults(&set); err != nil || len(set.Properties) != 1 || set.DataDir != "" {
		t.Errorf("the defaults were added: %v", set)
	}
}

func FuzzEnvironment(f *testing.F) {
	f.Add("A___B", "x \\\n y\n\\u00e9")
	f.Fuzz(func(t *testing.T, name, value string) {
		if env, err := read([]string{"KAFKA_" + name + "=" + value}, "KAFKA_", t.TempDir(), nil, nil); err == nil && len(env.Settings) > 2 {
			t.Errorf("one variable gives the settings %v", env.Settings)
		}
	})
}
