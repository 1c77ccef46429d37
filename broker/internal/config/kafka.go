package config

// This file decides what becomes of a setting that the broker does not have.

import (
	_ "embed"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/ottla/ottla/broker/internal/log"
	"github.com/ottla/ottla/internal/properties"
)

// kafkaSettings names, one a line, the broker settings of Kafka 3 and 4 that have no counterpart here.
//
//go:embed kafka_settings.txt
var kafkaSettings string

// unimplemented warns of one of Kafka's settings and drops it, unless that would do harm.
// known are the broker's own names that could stand after prefix.
func (s *Settings) unimplemented(prefix, name string, known []string) error {
	theirs := append(strings.Fields(kafkaSettings), unusedTable().Names()...)
	// Under a prefix, Kafka also takes some of the names that apply only to the whole node here.
	if slices.Contains(theirs, name) || prefix != "" && name == "max.connections" {
		s.ignored = append(s.ignored, prefix+name)
		return s.ignore(prefix, name)
	}
	if ofTopics, ok := new(log.Config).Table().Find(name); ok && prefix == "" && len(ofTopics.BrokerNames) > 0 {
		return fmt.Errorf("%s is a topic's setting: as the default for all topics it is called %s", name, ofTopics.BrokerNames[0])
	}
	if near := properties.Nearest(name, append(known, theirs...)); near != "" {
		return fmt.Errorf("this broker has no setting %.200q: did you mean %s?", prefix+name, prefix+near)
	}
	if !properties.LooksLikeName(name) {
		return errors.New("the settings have a name that looks like part of a value, and is not shown in case it is secret; end each continued line with a backslash")
	}
	return fmt.Errorf("this broker has no setting %.200q: correct or remove it (docs/broker.md lists the settings)", prefix+name)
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
