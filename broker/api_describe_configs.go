package broker

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ottla/ottla/broker/internal/controller"
	"github.com/ottla/ottla/broker/internal/log"
	"github.com/ottla/ottla/internal/wire"
	"github.com/ottla/ottla/protocol"
)

type (
	describedConfig = kmsg.DescribeConfigsResponseResourceConfig
	configSynonym   = kmsg.DescribeConfigsResponseResourceConfigConfigSynonym
)

// maxConfigValue keeps a stored value short enough to be described again.
const maxConfigValue = 4096

type resource struct {
	kind kmsg.ConfigResourceType
	name string
}

func (n *node) describeConfigs(_ context.Context, _ *caller, req *kmsg.DescribeConfigsRequest) kmsg.Response {
	resp := req.ResponseKind().(*kmsg.DescribeConfigsResponse)
	// A repeat costs 6 bytes to ask for and kilobytes to answer, so only the first few are.
	const maxRepeats = 16
	asks := map[resource]int{}
	for _, asked := range req.Resources {
		r := resource{asked.ResourceType, asked.ResourceName}
		configs, err := []describedConfig(nil), errRepeated
		asks[r]++
		if asks[r] <= maxRepeats {
			configs, err = n.configsOf(r)
		}
		if len(asked.ConfigNames) > 0 {
			configs = slices.DeleteFunc(configs, func(c describedConfig) bool { return !slices.Contains(asked.ConfigNames, c.Name) })
		}
		for i := range configs {
			if !req.IncludeSynonyms {
				configs[i].ConfigSynonyms = nil
			}
			if !req.IncludeDocumentation {
				configs[i].Documentation = nil
			}
		}
		resp.Resources = append(resp.Resources, kmsg.DescribeConfigsResponseResource{
			ResourceType: r.kind, ResourceName: r.name, ErrorCode: errorCode(err), ErrorMessage: errorMessage(err), Configs: configs,
		})
	}
	return resp
}

func (n *node) configsOf(r resource) ([]describedConfig, error) {
	if r.kind == kmsg.ConfigResourceTypeTopic {
		topic := n.view.Topic(r.name)
		if topic == nil {
			return nil, cmp.Or(wire.CheckTopicName(r.name), errNoTopic(r.name))
		}
		return n.topicConfigs(topic), nil
	}
	scope, err := n.scopeOf(r)
	if err != nil {
		return nil, err
	}
	if scope == controller.AllNodes {
		return n.defaultsForNodes(), nil
	}
	return n.nodeConfigs(), nil
}

// scopeOf returns where the store keeps a broker resource's dynamic settings.
func (n *node) scopeOf(r resource) (string, error) {
	switch {
	case r.kind != kmsg.ConfigResourceTypeBroker:
		return "", fmt.Errorf("only topics and brokers have settings here, not %s: %w", r.kind, protocol.ErrInvalidRequest)
	case r.name == "":
		return controller.AllNodes, nil
	case r.name != n.settingsScope():
		return "", fmt.Errorf("this is broker %d, not %.20q: %w", n.id, r.name, protocol.ErrInvalidRequest)
	}
	return r.name, nil
}

// defaultsForNodes describes the dynamic settings that are set for all nodes.
func (n *node) defaultsForNodes() (configs []describedConfig) {
	given := n.view.NodeSettings(controller.AllNodes)
	for _, own := range n.nodeConfigs() {
		if value, ok := given[own.Name]; ok {
			origin := synonym(own.Name, value, kmsg.ConfigSourceDynamicDefaultBrokerConfig)
			configs = append(configs, describe(own.Name, value, own.ConfigType, []configSynonym{origin}))
		}
	}
	return configs
}

func synonym(name, value string, source kmsg.ConfigSource) configSynonym {
	return configSynonym{Name: name, Value: &value, Source: source}
}

// describe takes the places that give the setting a value, the winning one first.
func describe(name, value string, kind kmsg.ConfigType, origins []configSynonym) describedConfig {
	return describedConfig{Name: name, Value: &value, ConfigType: kind, Source: origins[0].Source, ConfigSynonyms: origins}
}

// origins lists the places that give a broker setting a value under one of its names.
func (n *node) origins(byDefault string, names ...string) (origins []configSynonym) {
	layers := []struct {
		given  map[string]string
		source kmsg.ConfigSource
	}{
		{n.view.NodeSettings(n.settingsScope()), kmsg.ConfigSourceDynamicBrokerConfig},
		{n.view.NodeSettings(controller.AllNodes), kmsg.ConfigSourceDynamicDefaultBrokerConfig},
		{n.settings.given, kmsg.ConfigSourceStaticBrokerConfig},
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

// brokerNames returns the names of a topic setting's default. Some times can be given in larger units.
func brokerNames(s log.Setting) []string {
	names := []string{cmp.Or(s.BrokerName, s.Name)}
	if stem, ok := strings.CutSuffix(s.BrokerName, ".ms"); ok {
		names = append(names, stem+".minutes", stem+".hours")
	}
	return names
}

func (n *node) topicConfigs(topic *controller.Topic) (configs []describedConfig) {
	effective, byDefault := n.topicConfig(topic), (&settings{log: log.DefaultConfig()}).topicDefaults(topic)
	for _, s := range log.Settings() {
		origins := n.origins(s.Value(byDefault), brokerNames(s)...)
		if value, ok := topic.Configs[s.Name]; ok {
			origins = slices.Insert(origins, 0, synonym(s.Name, value, kmsg.ConfigSourceDynamicTopicConfig))
		}
		config := describe(s.Name, s.Value(effective), s.Type, origins)
		config.Documentation = &s.Doc
		configs = append(configs, config)
	}
	return configs
}

func (n *node) nodeConfigs() []describedConfig {
	current := n.current.Load()
	byName := map[string]describedConfig{}
	for name, value := range current.given {
		byName[name] = describe(name, value, kmsg.ConfigTypeString, n.origins("", name))
	}
	for _, row := range new(settings).table() {
		if row.name == "default.replication.factor" {
			row.byDefault = strconv.Itoa(min(3, n.view.Size()))
		}
		origins := n.origins(row.byDefault, row.name)
		value := *origins[0].Value
		if row.name == "node.id" || row.name == "broker.id" {
			value = n.settingsScope()
		}
		byName[row.name] = describe(row.name, value, row.kind, origins)
	}
	groupDefaults := defaultGroupSettings()
	for name, byDefault := range groupDefaults.Values() {
		kind := kmsg.ConfigTypeInt
		switch name {
		case "group.consumer.assignors":
			kind = kmsg.ConfigTypeList
		case "offsets.topic.replication.factor":
			byDefault = strconv.Itoa(min(3, n.view.Size()))
		}
		origins := n.origins(byDefault, name)
		byName[name] = describe(name, *origins[0].Value, kind, origins)
	}
	for _, s := range log.Settings() {
		if s.BrokerName != "" {
			byName[s.BrokerName] = describe(s.BrokerName, s.Value(current.log), s.Type, n.origins(s.Value(log.DefaultConfig()), brokerNames(s)...))
		}
	}
	configs := slices.SortedFunc(maps.Values(byName), func(a, b describedConfig) int { return cmp.Compare(a.Name, b.Name) })
	for i := range configs {
		configs[i].ReadOnly = !isDynamic(configs[i].Name)
		conceal(&configs[i])
	}
	return configs
}

// conceal empties the description of a secret setting.
func conceal(config *describedConfig) {
	if !isSecret(config.Name) {
		return
	}
	config.Value = nil
	config.IsSensitive = true
	config.ConfigType = kmsg.ConfigTypePassword
	for i := range config.ConfigSynonyms {
		config.ConfigSynonyms[i].Value = nil
	}
}

func guardDescribeConfigs(c call, req *kmsg.DescribeConfigsRequest) kmsg.Response {
	allowed, rest := screen(req.Resources, func(r kmsg.DescribeConfigsRequestResource) int16 {
		return c.configCode(opDescribeConfigs, r.ResourceType, r.ResourceName)
	})
	own := *req
	own.Resources = allowed
	return amend(c, &own, func(resp *kmsg.DescribeConfigsResponse) {
		for _, r := range rest {
			resp.Resources = append(resp.Resources, kmsg.DescribeConfigsResponseResource{ResourceType: r.item.ResourceType, ResourceName: r.item.ResourceName, ErrorCode: r.code})
		}
	})
}
