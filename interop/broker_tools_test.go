package interop_test

import (
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/ottla/ottla/internal/testkit/testcluster"
)

func TestKafkasToolsManageOurBroker(t *testing.T) {
	const topics, configs, groups = "TopicCommand ", "ConfigCommand ", "consumer.group.ConsumerGroupCommand "
	cluster, dir := testcluster.StartNodes(t, 3), t.TempDir()
	cluster.CreateTopic(t, "full", 1)
	runKcat(t, cluster, "a\nb\nc\nd\n", "-P", "-t", "full")
	file := func(name, content string) string {
		path := filepath.Join(dir, name)
		if err := os.WriteFile(path, []byte(content), 0o644); err != nil {
			t.Fatal(err)
		}
		return path
	}
	cut := file("cut.json", `{"version":1,"partitions":[{"topic":"full","partition":0,"offset":1}]}`)
	move := file("move.json", `{"version":1,"partitions":[{"topic":"placed","partition":0,"replicas":[1,0]}]}`)

	steps := []struct{ command, want string }{
		{topics + "--create --topic t --partitions 2 --config retention.ms=1234567", "Created topic t"},
		{topics + "--create --topic placed --replica-assignment 0:1", "Created topic placed"},
		{topics + "--alter --topic t --partitions 3", ""},
		{topics + "--list", "full\nplaced\nt\n"},
		{configs + "--alter --topic t --add-config cleanup.policy=[compact,delete]", "Completed"},
		{configs + "--alter --broker-defaults --add-config log.segment.bytes=2000000", "Completed"},
		{configs + "--alter --broker 1 --add-config log.roll.ms=3600000", "Completed"},
		{topics + "--describe --topic t", `PartitionCount: 3\s+ReplicationFactor: 3.*compact.*retention.ms=1234567.*segment.bytes=2000000`},
		{configs + "--describe --entity-type brokers", `(?s)log.roll.ms=3600000.*log.segment.bytes=2000000`},
		{configs + "--describe --broker 2 --all", "num.partitions=1"},
		{configs + "--alter --topic t --delete-config retention.ms", "Completed"},
		{configs + "--describe --entity-type topics", `for topic t are:\s+cleanup.policy=compact,delete [^\n]*\n(Dynamic|\s*$)`},
		{configs + "--describe --entity-type clients", `^\s*$`},
		{topics + "--describe --under-replicated-partitions", `^\s*$`},
		{groups + "--reset-offsets --group g --topic full --to-offset 2 --execute", `g\s+full\s+0\s+2`},
		{groups + "--reset-offsets --group g --all-topics --shift-by 1 --execute", `g\s+full\s+0\s+3`},
		{groups + "--reset-offsets --group g --topic full --by-duration PT1H --dry-run", `g\s+full\s+0\s+0`},
		{groups + "--describe --group g", `g\s+full\s+0\s+3\s+4\s+1`},
		{groups + "--describe --all-groups --state --verbose", `g\s.*Empty`},
		{groups + "--list --state empty --type", `g\s+Classic\s+Empty`},
		{"GroupsCommand --list", `g\s+Classic`},
		{groups + "--delete-offsets --group g --topic full", "Successful"},
		{groups + "--delete --group g", "was successful"},
		{"DeleteRecordsCommand --offset-json-file " + cut, "low_watermark: 1"},
		{"GetOffsetShell --topic full --time earliest", "full:0:1"},
		{"LogDirsCommand --describe --topic-list full", `"partition":"full-0","size":[1-9]`},
		{"reassign.ReassignPartitionsCommand --execute --reassignment-json-file " + move, "Successfully started"},
		{"reassign.ReassignPartitionsCommand --verify --reassignment-json-file " + move, "placed-0 is completed"},
		{"LeaderElectionCommand --election-type preferred --topic placed --partition 0", "Successfully completed|Valid replica already elected"},
		{topics + "--describe --topic placed", `Leader: 1\s+Replicas: 1,0`},
		{topics + "--delete --topic t", ""},
		{"ClusterTool cluster-id", `Cluster ID: \S{22}`},
	}
	var script strings.Builder
	for _, step := range steps {
		script.WriteString(step.command + " --bootstrap-server " + bootstrap(cluster) + "\n")
	}
	out := runJava(t, script.String(), "testdata/Tools.java")
	results := regexp.MustCompile(`(?s)(.*?)<<<exit (-?\d+)>>>`).FindAllStringSubmatch(out, -1)
	if len(results) != len(steps) {
		t.Fatalf("%d of %d tools ran:\n%s", len(results), len(steps), out)
	}
	for i, step := range steps {
		if printed, status := results[i][1], results[i][2]; status != "0" || !regexp.MustCompile(step.want).MatchString(printed) {
			t.Errorf("%s: exit status %s, and want %q in:\n%.1500s", step.command, status, step.want, printed)
		}
	}
}
