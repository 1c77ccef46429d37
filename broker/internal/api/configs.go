package api

import (
	"cmp"
	"fmt"
	"maps"
	"math"
	"slices"
	"strconv"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ottla/ottla/broker/internal/cluster"
	"github.com/ottla/ottla/broker/internal/config"
	"github.com/ottla/ottla/broker/internal/config/setting"
	"github.com/ottla/ottla/broker/internal/controller"
	"github.com/ottla/ottla/broker/internal/coordinator"
	"github.com/ottla/ottla/internal/wire"
	"github.com/ottla/ottla/protocol"
)

// This file describes settings, for DescribeConfigs and CreateTopics. configs_edit.go changes them.

type (
	describedConfig = kmsg.DescribeConfigsResponseResourceConfig
	configSynonym   = kmsg.DescribeConfigsResponseResourceConfigConfigSynonym
)

// maxConfigValue keeps a stored value short enough to be described again.
const maxConfigValue = math.MaxInt16

type resource struct {
	kind kmsg.ConfigResourceType
	name string
}

// brokerScope returns where the store keeps a broker resource's dynamic settings.
func (r resource) brokerScope(nodeID int32) (string, error) {
	switch {
	case r.kind != kmsg.ConfigResourceTypeBroker:
		return "", fmt.Errorf("only topics, groups and brokers have settings here, not %s: %w", r.kind, protocol.ErrInvalidRequest)
	case r.name == "":
		return controller.AllNodes, nil
	case r.name != controller.ScopeOf(nodeID):
		return "", fmt.Errorf("this is broker %d, not %.20q: %w", nodeID, r.name, protocol.ErrInvalidRequest)
	}
	return r.name, nil
}

var errNoGroupName = fmt.Errorf("name a group; the defaults for all groups are the broker's settings: %w", protocol.ErrInvalidRequest)

type configDescriber struct {
	nodeID   int32
	view     *controller.View
	topics   *cluster.Topics
	settings *config.Live
}

func newConfigDescriber(s *Services) *configDescriber {
	return &configDescriber{nodeID: s.NodeID, view: s.View, topics: s.Topics, settings: s.Settings}
}

func (d *configDescriber) describe(r resource) ([]describedConfig, error) {
	if r.kind == kmsg.ConfigResourceTypeTopic {
		topic := d.view.Topic(r.name)
		if topic == nil {
			return nil, cmp.Or(wire.CheckTopicName(r.name), errNoTopic(r.name))
		}
		return d.ofTopic(topic), nil
	}
	if r.kind == kmsg.ConfigResourceTypeGroupConfig {
		if r.name == "" {
			return nil, errNoGroupName
		}
		return d.ofGroup(r.name), nil
	}
	scope, err := r.brokerScope(d.nodeID)
	if err != nil {
		return nil, err
	}
	if scope == controller.AllNodes {
		return d.ofAllNodes(), nil
	}
	return d.ofNode(), nil
}

func synonym(name, value string, source kmsg.ConfigSource) configSynonym {
	return configSynonym{Name: name, Value: &value, Source: source}
}

// describeConfig takes the places that give the setting a value, the winning one first.
func describeConfig(name, value string, kind kmsg.ConfigType, origins []configSynonym) describedConfig {
	return describedConfig{Name: name, Value: &value, ConfigType: kind, Source: origins[0].Source, ConfigSynonyms: origins}
}

// origins lists the places that give a broker setting a value under one of its names.
func (d *configDescriber) origins(byDefault string, names ...string) (origins []configSynonym) {
	layers := []struct {
		given  map[string]string
		source kmsg.ConfigSource
	}{
		{d.view.NodeSettings(controller.ScopeOf(d.nodeID)), kmsg.ConfigSourceDynamicBrokerConfig},
		{d.view.NodeSettings(controller.AllNodes), kmsg.ConfigSourceDynamicDefaultBrokerConfig},
		{d.settings.Static.Given, kmsg.ConfigSourceStaticBrokerConfig},
	}
	for _, name := range names {
		for _, layer := range layers {
			if value, ok := layer.given[name]; ok {
				origins = append(origins, synonym(name, value, layer.source))
			}
		}
	}
	return append(origins, synonym(names[0], byDefault, kmsg.ConfigSourceDefaultConfig))
}

// ofOwnSetting describes a setting of a topic or a group, which may be among its own or come from the broker's.
// It returns false for one that is not to be shown.
func (d *configDescriber) ofOwnSetting(s setting.Setting, own map[string]string, source kmsg.ConfigSource) (describedConfig, bool) {
	origins := []configSynonym{synonym(s.Name, s.Default, kmsg.ConfigSourceDefaultConfig)}
	if s.BrokerNames != nil {
		origins = d.origins(s.Default, s.BrokerNames...)
	}
	value, isOwn := own[s.Name]
	if isOwn {
		origins = slices.Insert(origins, 0, synonym(s.Name, value, source))
	}
	described := describeConfig(s.Name, *origins[0].Value, s.Type, origins)
	if s.BrokerNames == nil && source == kmsg.ConfigSourceDynamicTopicConfig {
		described.ConfigSynonyms = origins[:len(origins)-1] // For a topic, Kafka lists only a broker setting's default.
	}
	described.Documentation = &s.Doc
	return described, isOwn || !s.Internal
}

func (d *configDescriber) ofTopic(topic *controller.Topic) (configs []describedConfig) {
	effective, builtIn := d.topics.Config(topic), config.BuiltInTopicDefaults(topic)
	defaults := builtIn.Table()
	for i, s := range effective.Table() {
		s.Default = defaults[i].Value()
		if described, shown := d.ofOwnSetting(s, topic.Configs, kmsg.ConfigSourceDynamicTopicConfig); shown {
			described.Value = new(s.Value()) // The broker's setting may have been given in another unit.
			configs = append(configs, described)
		}
	}
	return sortedByName(configs)
}

func (d *configDescriber) ofGroup(name string) (configs []describedConfig) {
	own := d.view.GroupSettings(name)
	for _, s := range new(coordinator.GroupSettings).Table() {
		if described, shown := d.ofOwnSetting(s, own, kmsg.ConfigSourceGroupConfig); shown {
			configs = append(configs, described)
		}
	}
	return sortedByName(configs)
}

func sortedByName(configs []describedConfig) []describedConfig {
	slices.SortFunc(configs, func(a, b describedConfig) int { return cmp.Compare(a.Name, b.Name) })
	return configs
}

func (d *configDescriber) ofNode() []describedConfig {
	current := d.settings.Current()
	byName := map[string]describedConfig{}
	for name, value := range current.Given { // The table lacks those with a listener's prefix.
		described := describeConfig(name, value, kmsg.ConfigTypeString, d.origins("", name))
		described.ReadOnly = current.StoresIn(map[string]string{name: value}) == nil
		byName[name] = described
	}
	for _, s := range current.Table() {
		byName[s.Name] = d.ofBrokerSetting(s)
	}
	configs := sortedByName(slices.Collect(maps.Values(byName)))
	for i := range configs {
		conceal(&configs[i])
	}
	return configs
}

func (d *configDescriber) ofBrokerSetting(s setting.Setting) describedConfig {
	if s.Name == "default.replication.factor" || s.Name == "offsets.topic.replication.factor" {
		s.Default = strconv.Itoa(min(3, d.view.Size()))
	}
	origins := d.origins(s.Default, s.Name)
	value := *origins[0].Value
	switch {
	case s.Name == "node.id" || s.Name == "broker.id":
		value = strconv.Itoa(int(d.nodeID))
	case len(s.BrokerNames) > 0: // It may have been given in another unit.
		origins, value = d.origins(s.Default, s.BrokerNames...), s.Value()
	}
	described := describeConfig(s.Name, value, s.Type, origins)
	described.ReadOnly = !s.Dynamic
	return described
}

// ofAllNodes describes the dynamic settings that are set for every node.
func (d *configDescriber) ofAllNodes() (configs []describedConfig) {
	given := d.view.NodeSettings(controller.AllNodes)
	for _, own := range d.ofNode() {
		if value, ok := given[own.Name]; ok {
			origin := synonym(own.Name, value, kmsg.ConfigSourceDynamicDefaultBrokerConfig)
			configs = append(configs, describeConfig(own.Name, value, own.ConfigType, []configSynonym{origin}))
		}
	}
	return configs
}

// conceal empties the description of a secret setting.
func conceal(described *describedConfig) {
	if !setting.IsSecret(described.Name) {
		return
	}
	described.Value = nil
	described.IsSensitive = true
	described.ConfigType = kmsg.ConfigTypePassword
	for i := range described.ConfigSynonyms {
		described.ConfigSynonyms[i].Value = nil
	}
}
