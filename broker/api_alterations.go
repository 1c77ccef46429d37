package broker

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ottla/ottla/broker/internal/controller"
	"github.com/ottla/ottla/broker/internal/log"
	"github.com/ottla/ottla/internal/wire"
	"github.com/ottla/ottla/protocol"
)

type configChange = kmsg.IncrementalAlterConfigsRequestResourceConfig

// alteration is one resource's part of either request that changes settings.
type alteration struct {
	resource
	changes []configChange
	replace bool // the settings that it leaves out are deleted
	dryRun  bool
}

func (n *node) alterAll(ctx context.Context, asked []alteration) []error {
	again := repeated(asked, func(a alteration) resource { return a.resource })
	outcomes := make([]error, len(asked))
	for i, a := range asked {
		outcomes[i] = n.configuring.take(ctx, func() error {
			switch {
			case again[a.resource] || len(repeated(a.changes, func(c configChange) string { return c.Name })) > 0:
				return errRepeated
			case a.kind == kmsg.ConfigResourceTypeTopic:
				return n.alterTopic(ctx, a)
			}
			return n.alterNode(ctx, a)
		})
	}
	return outcomes
}

func (a alteration) applyTo(configs map[string]string, defaults log.Config, nameOf func(log.Setting) string) error {
	if a.replace {
		clear(configs)
	}
	for _, change := range a.changes {
		if err := applyChange(configs, change, defaults, nameOf); err != nil {
			return err
		}
	}
	return nil
}

func (n *node) alterTopic(ctx context.Context, a alteration) error {
	if a.name == "" {
		return fmt.Errorf("name a topic; the defaults for all topics are the broker's settings: %w", protocol.ErrInvalidRequest)
	} else if err := wire.CheckTopicName(a.name); err != nil {
		return err
	}
	return n.decided(n.editor().AlterTopic(ctx, a.name, func(configs map[string]string) error {
		defaults := n.current.Load().log
		if err := a.applyTo(configs, defaults, func(s log.Setting) string { return s.Name }); err != nil {
			return err
		}
		_, err := defaults.WithTopicSettings(configs)
		return err
	}, a.dryRun))
}

func (n *node) alterNode(ctx context.Context, a alteration) error {
	scope, err := n.scopeOf(a.resource)
	if err != nil {
		return err
	}
	for _, change := range a.changes {
		// kafka-reassign-partitions deletes throttles that it never set.
		if change.Op != kmsg.IncrementalAlterConfigOpDelete && !isDynamic(change.Name) {
			return fmt.Errorf("%.200q is not a setting that can change while the broker runs: %w", change.Name, protocol.ErrInvalidRequest)
		}
	}
	return n.decided(n.editor().AlterNodeSettings(ctx, scope, func(dynamic map[string]string) error {
		if err := a.applyTo(dynamic, n.current.Load().log, func(s log.Setting) string { return s.BrokerName }); err != nil {
			return err
		}
		return n.checkDynamic(scope, dynamic)
	}, a.dryRun))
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
		return fmt.Errorf("%w: %w", protocol.ErrInvalidRequest, err) // the first code counts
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
