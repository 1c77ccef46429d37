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
	"github.com/ottla/ottla/protocol"
)

type (
	describedConfig = kmsg.DescribeConfigsResponseResourceConfig
	configSynonym   = kmsg.DescribeConfigsResponseResourceConfigConfigSynonym
	configChange    = kmsg.IncrementalAlterConfigsRequestResourceConfig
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
		if asks[r]++; asks[r] <= maxRepeats {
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
			return nil, cmp.Or(protocol.CheckTopicName(r.name), errNoTopic(r.name))
		}
		return n.topicConfigs(topic), nil
	}
	scope, err := n.scopeOf(r)
	if err != nil {
		return nil, err
	}
	if scope == controller.AllNodes {
		return describeGiven(n.view.NodeSettings(scope), kmsg.ConfigSourceDynamicDefaultBrokerConfig), nil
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

func describeGiven(given map[string]string, source kmsg.ConfigSource) (configs []describedConfig) {
	for _, name := range slices.Sorted(maps.Keys(given)) {
		configs = append(configs, describe(name, given[name], kmsg.ConfigTypeString, []configSynonym{synonym(name, given[name], source)}))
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
	for _, s := range log.Settings() {
		if s.BrokerName != "" {
			byName[s.BrokerName] = describe(s.BrokerName, s.Value(current.log), s.Type, n.origins(s.Value(log.DefaultConfig()), brokerNames(s)...))
		}
	}
	configs := slices.SortedFunc(maps.Values(byName), func(a, b describedConfig) int { return cmp.Compare(a.Name, b.Name) })
	for i := range configs {
		configs[i].ReadOnly = !isDynamic(configs[i].Name)
	}
	return configs
}

func (n *node) incrementalAlterConfigs(ctx context.Context, _ *caller, req *kmsg.IncrementalAlterConfigsRequest) kmsg.Response {
	resp := req.ResponseKind().(*kmsg.IncrementalAlterConfigsResponse)
	resourceOf := func(r kmsg.IncrementalAlterConfigsRequestResource) resource {
		return resource{r.ResourceType, r.ResourceName}
	}
	again := repeated(req.Resources, resourceOf)
	for _, asked := range req.Resources {
		err := n.configuring.take(ctx, func() error {
			switch r := resourceOf(asked); {
			case again[r] || len(repeated(asked.Configs, func(c configChange) string { return c.Name })) > 0:
				return errRepeated
			case r.kind == kmsg.ConfigResourceTypeTopic:
				return n.alterTopic(ctx, r.name, asked.Configs, req.ValidateOnly)
			default:
				return n.alterNode(ctx, r, asked.Configs, req.ValidateOnly)
			}
		})
		resp.Resources = append(resp.Resources, kmsg.IncrementalAlterConfigsResponseResource{
			ResourceType: asked.ResourceType, ResourceName: asked.ResourceName, ErrorCode: errorCode(err), ErrorMessage: errorMessage(err),
		})
	}
	return resp
}

func (n *node) alterTopic(ctx context.Context, name string, changes []configChange, dryRun bool) error {
	return n.decided(n.editor().AlterTopic(ctx, name, func(configs map[string]string) error {
		defaults := n.current.Load().log
		for _, change := range changes {
			if err := applyChange(configs, change, defaults, func(s log.Setting) string { return s.Name }); err != nil {
				return err
			}
		}
		_, err := defaults.WithTopicSettings(configs)
		return err
	}, dryRun))
}

func (n *node) alterNode(ctx context.Context, r resource, changes []configChange, dryRun bool) error {
	scope, err := n.scopeOf(r)
	if err != nil {
		return err
	}
	return n.decided(n.editor().AlterNodeSettings(ctx, scope, func(dynamic map[string]string) error {
		for _, change := range changes {
			if !isDynamic(change.Name) {
				return fmt.Errorf("%.200q is not a setting that can change while the broker runs: %w", change.Name, protocol.ErrInvalidRequest)
			}
			if err := applyChange(dynamic, change, n.current.Load().log, func(s log.Setting) string { return s.BrokerName }); err != nil {
				return err
			}
		}
		return n.checkDynamic(scope, dynamic)
	}, dryRun))
}

// checkDynamic refuses dynamic settings that the node, or any topic's own settings, could not live with.
func (n *node) checkDynamic(scope string, dynamic map[string]string) error {
	layers := []map[string]string{n.view.NodeSettings(controller.AllNodes), dynamic}
	if scope == controller.AllNodes {
		layers = []map[string]string{dynamic, n.view.NodeSettings(n.settingsScope())}
	}
	_, alone := n.settings.with(dynamic)
	proposed, err := n.settings.with(layers...)
	if err := cmp.Or(alone, err); err != nil {
		return fmt.Errorf("%w: %w", err, protocol.ErrInvalidConfig)
	}
	for _, topic := range n.view.Topics() {
		if _, err := proposed.log.WithTopicSettings(topic.Configs); err != nil {
			return fmt.Errorf("topic %q: %w", topic.Name, err)
		}
	}
	return nil
}

// applyChange edits configs. A list that it lacks starts from its value in defaults.
func applyChange(configs map[string]string, change configChange, defaults log.Config, nameOf func(log.Setting) string) error {
	if change.Op == kmsg.IncrementalAlterConfigOpDelete {
		delete(configs, change.Name)
		return nil
	}
	if change.Value == nil || len(*change.Value) > maxConfigValue {
		return fmt.Errorf("setting %.200q needs a value of at most %d bytes: %w", change.Name, maxConfigValue, protocol.ErrInvalidRequest)
	}
	if change.Op == kmsg.IncrementalAlterConfigOpSet {
		configs[change.Name] = *change.Value
		return nil
	}
	known := log.Settings()
	at := slices.IndexFunc(known, func(s log.Setting) bool { return nameOf(s) == change.Name && s.Type == kmsg.ConfigTypeList })
	if at < 0 {
		return fmt.Errorf("%.200q is not a list, and can only be set or deleted: %w", change.Name, protocol.ErrInvalidConfig)
	}
	present, ok := configs[change.Name]
	if !ok {
		present = known[at].Value(defaults)
	}
	named := splitList(*change.Value)
	items := slices.DeleteFunc(splitList(present), func(item string) bool { return slices.Contains(named, item) })
	switch change.Op {
	case kmsg.IncrementalAlterConfigOpAppend:
		items = append(items, named...)
	case kmsg.IncrementalAlterConfigOpSubtract:
	default:
		return fmt.Errorf("there is no operation %d on a setting: %w", change.Op, protocol.ErrInvalidRequest)
	}
	configs[change.Name] = strings.Join(items, ",")
	return nil
}
