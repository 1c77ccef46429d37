package clients_test

import (
	"context"
	"regexp"
	"strings"
	"testing"

	"github.com/ottla/ottla/broker/brokertest"
	"github.com/ottla/ottla/interop/kafkatest"
)

func TestKafkasToolsWork(t *testing.T) {
	const topics, configs, groups, acls = "TopicCommand ", "ConfigCommand ", "consumer.group.ConsumerGroupCommand ", "AclCommand "
	steps := []struct{ command, want string }{
		{topics + "--create --topic t --partitions 3", "Created topic t"},
		{configs + "--alter --topic t --add-config retention.ms=1234567", "Completed"},
		{configs + "--describe --topic t", "retention.ms=1234567"},
		{topics + "--describe --topic t", `PartitionCount: 3\s+ReplicationFactor: 3`},
		{configs + "--alter --user bob --add-config SCRAM-SHA-256=[password=secret]", "Completed"},
		{configs + "--describe --user bob", "SCRAM-SHA-256=iterations=4096"},
		{configs + "--alter --user bob --add-config producer_byte_rate=1048576", "Completed"},
		{configs + "--describe --user bob", "producer_byte_rate=1048576"},
		{acls + "--add --allow-principal User:bob --consumer --topic t --group g", "Adding ACLs"},
		{acls + "--list --topic t", `principal=User:bob, host=\*, operation=READ, permissionType=ALLOW`},
		{acls + "--remove --force --topic t", ""},
		{acls + "--list --principal User:bob", `^[^\n]*\n[^\n]*resourceType=GROUP, name=g[^\n]*\n[^\n]*operation=READ[^\n]*\s*$`},
		{"ProducerPerformance --topic t --num-records 2000 --record-size 100 --throughput -1", "2000 records sent"},
		{"ConsumerPerformance --topic t --group g --num-records 2000 --timeout 180000", `, 2000, `},
		{groups + "--list", "g\n"},
		{groups + "--reset-offsets --group g --topic t:0 --to-earliest --execute", `g\s+t\s+0\s+0`},
		{groups + "--describe --group g", `g\s+t\s+0\s+0\s`},
		{groups + "--delete --group g", "was successful"},
		{topics + "--delete --topic t", ""},
		{topics + "--list --exclude-internal", `^\s*$`},
	}
	authorizing := brokertest.Config{Settings: map[string]string{
		"authorizer.class.name": "org.apache.kafka.metadata.authorizer.StandardAuthorizer",
		"super.users":           "User:ANONYMOUS;User:" + brokertest.Admin,
	}}
	plainAndSecured(t, authorizing, func(t *testing.T, c *cluster) {
		// A tool may ask any node, and must find there what the one before it did.
		connection := " --bootstrap-server " + c.bootstrap() + " --command-config " + c.javaSettings(t) + "\n"
		var script strings.Builder
		for _, step := range steps {
			script.WriteString(step.command + connection)
		}
		ctx, cancel := context.WithTimeout(t.Context(), patience)
		defer cancel()
		out, err := kafkatest.JVM{}.Run(ctx, script.String(), "../testdata/Tools.java")
		results := regexp.MustCompile(`(?s)\n?(.*?)<<<exit (-?\d+)>>>`).FindAllStringSubmatch(out, -1)
		if err != nil || len(results) != len(steps) {
			t.Fatalf("%d of %d tools ran: %v\n%s", len(results), len(steps), err, out)
		}
		for i, step := range steps {
			if printed, status := results[i][1], results[i][2]; status != "0" || !regexp.MustCompile(step.want).MatchString(printed) {
				t.Errorf("%s: exit status %s, and want %q in:\n%.1500s", step.command, status, step.want, printed)
			}
		}
	})
}
