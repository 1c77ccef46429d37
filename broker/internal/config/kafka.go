package config

// This file decides what becomes of a setting that the broker does not have.

import (
	_ "embed"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/ottla/ottla/broker/internal/log"
	"github.com/ottla/ottla/internal/properties"
)

// kafkaSettings names, one a line, the broker settings of Kafka 3 and 4 that have no counterpart here.
//
//go:embed kafka_settings.txt
var kafkaSettings string

// unimplemented drops one of Kafka's settings or a file's leftover with a warning, unless that would do harm.
// known are the broker's own names that could stand after prefix.
func (s *Settings) unimplemented(prefix, name string, known []string) error {
	theirs := append(strings.Fields(kafkaSettings), unusedTable().Names()...)
	// Under a prefix, Kafka also takes some of the names that apply only to the whole node here.
	if slices.Contains(theirs, name) || prefix != "" && name == "max.connections" {
		s.ignored = append(s.ignored, prefix+name)
		return s.ignore(prefix, name)
	}
	meant, advice := guess(prefix, name, append(known, theirs...))
	shown := properties.LooksLikeName(name) || isOddName(name, s.Given[prefix+name])
	switch {
	case s.mayBeLeftover(prefix+name) && !isCritical(meant):
		s.ignored = append(s.ignored, prefix+name)
		if shown || meant != "" {
			s.warn("ignoring %.200s, which is not a setting of a broker, as Kafka would: %s", prefix+name, advice)
		} else {
			s.warn("ignoring a line of the settings whose %s", hiddenName)
		}
		return nil
	case shown || meant != "":
		return fmt.Errorf("this broker has no setting %.200q: %s", prefix+name, advice)
	}
	return errors.New("the settings have a line whose " + hiddenName)
}

const hiddenName = "name looks like part of a value, and is not shown in case it is secret; end each continued line with a backslash"

// guess returns the broker setting that an unknown name may stand for, if any, and what to do about the name.
func guess(prefix, name string, known []string) (meant, advice string) {
	if ofTopics, ok := new(log.Config).Table().Find(name); ok && prefix == "" && len(ofTopics.BrokerNames) > 0 {
		return ofTopics.BrokerNames[0], "it is a topic's, and as the default for all topics it is called " + ofTopics.BrokerNames[0]
	}
	if near := properties.Nearest(name, known); near != "" {
		return near, "did you mean " + prefix + near + "?"
	}
	return "", "correct or remove it (docs/broker.md lists the settings)"
}

// oddName matches the names without a dot that Kafka and its clients have had, and those of environment variables.
var oddName = regexp.MustCompile(`^(port|acks|retries|debug|partitioner|topics?|name|[A-Z]{2,20}(_[A-Z0-9]{1,20}){1,10})$`)

// isOddName reports whether a name is safe to print though it has no dot. A line of a key has no value.
func isOddName(name, value string) bool {
	return oddName.MatchString(name) && strings.Trim(value, "= ") != ""
}

// isCritical reports whether the cluster could be less secure or less durable for the lack of a setting.
func isCritical(name string) bool {
	return slices.ContainsFunc([]string{
		"ssl.", "sasl.", "listener", "security.", "authorizer.", "super.users", "allow.everyone.", "principal.", "reauth", "policy", "zookeeper.",
		"log.dir", "log.flush.", "retention.", "replication.factor", "min.insync.", "min.isr", "unclean.", "delete.topic.", "compaction.lag.",
	}, func(part string) bool { return strings.Contains(name, part) })
}

// ignore warns of one of Kafka's settings that has no effect here, or refuses it if that would do harm.
func (s *Settings) ignore(prefix, name string) error {
	if harm := s.harmOfIgnoring(name, strings.TrimSpace(s.Given[prefix+name])); harm != "" {
		return fmt.Errorf("this broker does not implement %s, and will not ignore it: %s", prefix+name, harm)
	}
	s.warn("ignoring %s, a setting of Kafka's that this broker does not implement", prefix+name)
	return nil
}

// harmOfIgnoring returns "" unless the cluster would be less secure or less durable than its settings say.
func (s *Settings) harmOfIgnoring(name, value string) string {
	const noJava = "it cannot load Java classes, so what this one enforces would go unenforced; remove the setting to do without"
	const ownCluster = "with no KRaft quorum to join, this node would be a cluster of its own, and its data would have no copies; " +
		"remove the setting and use --nodes, or zookeeper.connect for nodes in several processes"
	alone := s.ZooKeeper.Connect == ""
	on := strings.EqualFold(value, "true")
	switch {
	case value == "":
	case name == "create.topic.policy.class.name", name == "alter.config.policy.class.name", name == "client.quota.callback.class",
		name == "ssl.engine.factory.class", name == "ssl.provider", name == "security.providers":
		return noJava
	case name == "principal.builder.class", name == "sasl.oauthbearer.jwt.validator.class":
		if !strings.HasPrefix(value, "org.apache.kafka.") {
			return noJava
		}
	case name == "config.providers":
		return "a ${...} in a password would be taken for the password; write the values out"
	case name == "remote.log.storage.system.enable" && on:
		return "there is no tiered storage, so no segment would be copied to it"
	case name == "zookeeper.ssl.client.enable" && on:
		return "it talks to ZooKeeper without TLS; protect ZooKeeper by its network, and remove the setting"
	case name == "process.roles" && !slices.Contains(properties.List(value), "broker"):
		return "every node here is a broker, and none is needed as a controller alone; do not start this one"
	case name == "process.roles" && alone && !slices.Contains(properties.List(value), "controller"):
		return ownCluster
	case (name == "controller.quorum.voters" || name == "controller.quorum.bootstrap.servers") && alone && len(properties.List(value)) > 1:
		return ownCluster
	}
	return ""
}
