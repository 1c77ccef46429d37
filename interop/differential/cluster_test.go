package differential_test

import (
	"cmp"

	"github.com/twmb/franz-go/pkg/kmsg"
)

func clusterCases() map[kmsg.Key]func(*probe) {
	return map[kmsg.Key]func(*probe){
		kmsg.ApiVersions: apiVersions, kmsg.DescribeCluster: describeCluster, kmsg.DescribeLogDirs: describeLogDirs,
		kmsg.DescribeConfigs: describeConfigs, kmsg.IncrementalAlterConfigs: incrementalAlterConfigs,
		kmsg.ListConfigResources: listConfigResources, kmsg.AlterReplicaLogDirs: alterReplicaLogDirs,
		kmsg.AlterConfigs: alterConfigs,
	}
}

func apiVersions(p *probe) {
	good := with{"ClientSoftwareName": "probe", "ClientSoftwareVersion": "1.0"}
	p.ask("good", good)
	p.ask("an illegal name", good, with{"ClientSoftwareName": "(devel)"})
	p.ask("no version", good, with{"ClientSoftwareVersion": ""})
	if p.version >= 5 {
		cluster := *p.setUp(kmsg.Metadata).(*kmsg.MetadataResponse).ClusterID
		p.ask("good", good, with{"ClusterID": cluster, "NodeID": 0})
		p.ask("another node", good, with{"ClusterID": cluster, "NodeID": 7})
		p.ask("another cluster", good, with{"ClusterID": "other", "NodeID": 0})
		p.ask("a cluster and no node", good, with{"ClusterID": cluster})
		p.ask("a node and no cluster", good, with{"NodeID": 0})
	}
	p.record("a version from the future", p.key, 99, []with{good})
	p.record("another API's version from the future", kmsg.Metadata, 99, nil)
}

func describeCluster(p *probe) {
	p.ask("good")
	p.ask("with operations", with{"IncludeClusterAuthorizedOperations": true})
	p.ask("with fenced nodes", with{"IncludeFencedBrokers": true})
	p.ask("controllers", with{"EndpointType": 2})
	p.ask("an unknown type", with{"EndpointType": 9})
}

func describeLogDirs(p *probe) {
	p.askOfListedPartitions(with{"Topics.Topic": p.filledTopic(), "Topics.Partitions": []int32{0}})
}

func alterReplicaLogDirs(p *probe) {
	dir := p.setUp(kmsg.DescribeLogDirs).(*kmsg.DescribeLogDirsResponse).Dirs[0].Dir
	good := with{"Dirs.Dir": dir, "Dirs.Topics.Topic": p.topic("a", 1), "Dirs.Topics.Partitions": []int32{0}}
	p.ask("where it is", good)
	p.ask("unknown directory", good, with{"Dirs.Dir": "/elsewhere"})
	p.ask("a relative path", good, with{"Dirs.Dir": "logs"})
	p.ask("unknown topic", good, with{"Dirs.Topics.Topic": p.missingTopic()})
	p.ask("unknown partition", good, with{"Dirs.Topics.Partitions": []int32{0, 9}})
	p.ask("no directories")
}

func groupResource(name string) with { return resource(kmsg.ConfigResourceTypeGroupConfig, name) }

func resource(kind kmsg.ConfigResourceType, name string) with {
	return with{"Resources.ResourceType": kind, "Resources.ResourceName": name}
}

func topicResource(name string) with { return resource(kmsg.ConfigResourceTypeTopic, name) }

func nodeResource(id string) with { return resource(kmsg.ConfigResourceTypeBroker, id) }

func (p *probe) askOfMissingResources(fields with) {
	p.ask("unknown topic", topicResource(p.name("missing")), fields)
	p.ask("an illegal topic name", topicResource("no spaces"), fields)
	p.ask("an empty topic name", topicResource(""), fields)
	p.ask("another node", nodeResource("7"), fields)
	p.ask("a node that is no number", nodeResource("first"), fields)
	p.ask("an unknown kind of resource", resource(99, "x"), fields)
	p.ask("no resources")
}

func describeConfigs(p *probe) {
	t := topicResource(p.topic("a", 1, "retention.ms", "1000000").name)
	some := with{"Resources.ConfigNames": []string{"retention.ms", "cleanup.policy", "nonsense"}}
	p.ask("a topic", t)
	p.ask("an empty list of names", t, with{"Resources.ConfigNames": empty{}})
	p.ask("some settings", t, some)
	p.ask("with synonyms and documentation", t, some, with{"IncludeSynonyms": true, "IncludeDocumentation": true})
	p.ask("an internal topic", topicResource("__consumer_offsets"), with{"Resources.ConfigNames": []string{"cleanup.policy", "segment.bytes"}})
	p.ask("a node", nodeResource("0"), with{"IncludeSynonyms": true, "Resources.ConfigNames": []string{
		"num.partitions", "message.max.bytes", "auto.create.topics.enable", "group.min.session.timeout.ms", "offsets.retention.minutes",
	}})
	p.ask("a group", groupResource(p.name("g")))
	p.ask("a group with synonyms", groupResource(p.name("g")), with{"IncludeSynonyms": true, "Resources.ConfigNames": []string{"consumer.session.timeout.ms", "share.isolation.level"}})
	p.ask("a group with no name", groupResource(""))
	p.ask("the defaults for nodes", nodeResource(""), some)
	p.askOfMissingResources(some)
}

// observeSetting waits until a setting has a value, and records how it is described.
func (p *probe) observeSetting(label string, of with, name, value string) {
	fields := with{"Resources.ConfigNames": []string{name}, "IncludeSynonyms": true}
	p.await(func(resp kmsg.Response) bool {
		configs := resp.(*kmsg.DescribeConfigsResponse).Resources[0].Configs
		return len(configs) == 1 && *configs[0].Value == value
	}, kmsg.DescribeConfigs, of, fields)
	p.observe(label, kmsg.DescribeConfigs, of, fields)
}

func setting(name string, value any) with {
	return with{"Resources.Configs.Name": name, "Resources.Configs.Value": value}
}

// askOfBadSettings suits both APIs that change settings.
func (p *probe) askOfBadSettings(t with) {
	good := setting("retention.ms", "1000000")
	p.ask("only validated", t, good, with{"ValidateOnly": true})
	p.ask("an unknown setting", t, setting("retention", "1"))
	p.ask("a bad value", t, setting("retention.ms", "soon"))
	p.ask("a null value", t, setting("retention.ms", nil))
	p.ask("a setting twice", t, good, with{"Resources.Configs[1].Name": "retention.ms", "Resources.Configs[1].Value": "5"})
	if p.key != kmsg.AlterConfigs { // which Kafka never answers
		p.ask("a resource twice", t, good, with{"Resources[1].ResourceType": t["Resources.ResourceType"], "Resources[1].ResourceName": t["Resources.ResourceName"]})
	}
	p.ask("no settings", t)
	p.ask("a node's fixed setting", nodeResource("0"), setting("auto.create.topics.enable", "false"))
	p.ask("a node's bad value", nodeResource("0"), setting("message.max.bytes", "many"))
	p.ask("a node's unknown setting", nodeResource("0"), setting("nonsense", "1"), with{"ValidateOnly": true})
	p.askOfMissingResources(good)
}

func incrementalAlterConfigs(p *probe) {
	t := topicResource(p.topic("a", 1).name)
	op := func(op kmsg.IncrementalAlterConfigOp) with { return with{"Resources.Configs.Op": op} }
	p.askOfBadSettings(t)
	p.ask("appending to a number", t, setting("retention.ms", "1"), op(kmsg.IncrementalAlterConfigOpAppend))
	p.ask("an unknown operation", t, setting("cleanup.policy", "compact"), op(9))
	p.ask("deleting an unknown setting", t, setting("nonsense", nil), op(kmsg.IncrementalAlterConfigOpDelete))

	p.ask("set", t, setting("retention.ms", "1000000"))
	p.observeSetting("after set", t, "retention.ms", "1000000")
	p.ask("delete", t, setting("retention.ms", nil), op(kmsg.IncrementalAlterConfigOpDelete))
	p.observeSetting("after delete", t, "retention.ms", "604800000")
	p.ask("append", t, setting("cleanup.policy", "compact"), op(kmsg.IncrementalAlterConfigOpAppend))
	p.ask("subtract", t, setting("cleanup.policy", "delete"), op(kmsg.IncrementalAlterConfigOpSubtract))
	p.observeSetting("after subtract", t, "cleanup.policy", "compact")
	p.askOfEverySetting(t)
	for label, node := range inOrder(map[string]with{"one node": nodeResource("0"), "all nodes": nodeResource("")}) {
		p.ask("set on "+label, node, setting("message.max.bytes", "2000000"))
		p.observeSetting("after set on "+label, node, "message.max.bytes", "2000000")
		p.observeSetting("a topic after set on "+label, t, "max.message.bytes", "2000000")
		p.ask("delete on "+label, node, setting("message.max.bytes", nil), op(kmsg.IncrementalAlterConfigOpDelete))
		p.observeSetting("a topic after delete on "+label, t, "max.message.bytes", "1048588")
	}
}

// askOfEverySetting sets each setting of a topic and a group to the value that it has, and tries others that a node may change.
func (p *probe) askOfEverySetting(t with) {
	dryRun, group := with{"ValidateOnly": true}, groupResource(p.name("g"))
	for _, of := range []with{t, group} {
		values := map[string]string{}
		for _, config := range p.setUp(kmsg.DescribeConfigs, of).(*kmsg.DescribeConfigsResponse).Resources[0].Configs {
			values[config.Name] = *cmp.Or(config.Value, new(""))
		}
		for name, value := range inOrder(values) {
			p.ask(name+" as it is", of, setting(name, value), dryRun)
			p.ask(name+" with a bad value", of, setting(name, "-999999"), dryRun)
		}
	}
	p.ask("tiered storage", t, setting("remote.storage.enable", "true"), dryRun)
	p.ask("a group's unknown setting", group, setting("retention.ms", "1"))
	p.ask("a group with no name", groupResource(""), setting("consumer.heartbeat.interval.ms", "6000"))
	p.ask("set on a group", group, setting("consumer.heartbeat.interval.ms", "6000"))
	p.observeSetting("after set on a group", group, "consumer.heartbeat.interval.ms", "6000")
	for name, value := range inOrder(map[string]string{
		"num.io.threads": "9", "num.replica.fetchers": "2", "log.cleaner.threads": "2", "log.cleaner.backoff.ms": "1000", "max.connections": "5000",
		"max.connections.per.ip": "4000", "leader.replication.throttled.rate": "1000000", "producer.id.expiration.ms": "90000000",
		"log.preallocate": "true", "compression.zstd.level": "5", "transaction.partition.verification.enable": "false", "ssl.keystore.location": "/none",
	}) {
		p.ask("a node's "+name, nodeResource("0"), setting(name, value), dryRun)
	}
}

func alterConfigs(p *probe) {
	t := topicResource(p.topic("a", 1, "cleanup.policy", "compact").name)
	p.ask("good", t, setting("retention.ms", "1000000"))
	p.observeSetting("the setting given", t, "retention.ms", "1000000")
	p.observeSetting("the setting left out", t, "cleanup.policy", "delete")
	p.askOfBadSettings(t)
	p.ask("a node", nodeResource("0"), setting("message.max.bytes", "2000000"))
	p.observeSetting("the node's setting", nodeResource("0"), "message.max.bytes", "2000000")
	p.ask("a node with no settings", nodeResource("0"))
	p.observeSetting("the node's default", nodeResource("0"), "message.max.bytes", "1048588")
}

func listConfigResources(p *probe) {
	p.topic("a", 1)
	group := groupResource(p.name("g"))
	p.setUp(kmsg.IncrementalAlterConfigs, group, setting("consumer.heartbeat.interval.ms", "6000"))
	p.observeSetting("the group", group, "consumer.heartbeat.interval.ms", "6000")
	for label, kinds := range inOrder(map[string][]int8{"topics": {2}, "nodes": {4, 4}, "groups": {32}, "client metrics": {16}, "an unknown kind": {2, 99}}) {
		p.ask(label, with{"ResourceTypes": kinds})
	}
}
