package api

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"math"
	"slices"
	"strings"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ottla/ottla/broker/internal/cluster"
	"github.com/ottla/ottla/broker/internal/config"
	"github.com/ottla/ottla/broker/internal/config/setting"
	"github.com/ottla/ottla/broker/internal/controller"
	"github.com/ottla/ottla/broker/internal/coordinator"
	"github.com/ottla/ottla/internal/properties"
	"github.com/ottla/ottla/internal/wire"
	"github.com/ottla/ottla/protocol"
)

type configChange = kmsg.IncrementalAlterConfigsRequestResourceConfig

// alteration is one resource's part of either request that changes settings.
type alteration struct {
	resource
	changes []configChange
	replace bool // The settings that it leaves out are deleted.
	dryRun  bool
}

type configEditor struct {
	nodeID      int32
	member      cluster.Membership
	view        *controller.View
	topics      *cluster.Topics
	settings    *config.Live
	checkStores func(*config.Settings, []string) error
	logger      *slog.Logger
}

func newConfigEditor(s *Services) *configEditor {
	return &configEditor{nodeID: s.NodeID, member: s.Member, view: s.View, topics: s.Topics, settings: s.Settings, checkStores: s.CheckStores, logger: s.Logger}
}

func (e *configEditor) alterAll(ctx context.Context, asked []alteration) []error {
	again := repeated(asked, func(a alteration) resource { return a.resource })
	outcomes := make([]error, len(asked))
	for i, a := range asked {
		outcomes[i] = e.topics.Configure(ctx, func() error {
			switch {
			case again[a.resource] || len(repeated(a.changes, func(c configChange) string { return c.Name })) > 0:
				return errRepeated
			case a.kind == kmsg.ConfigResourceTypeTopic:
				return e.alterTopic(ctx, a)
			case a.kind == kmsg.ConfigResourceTypeGroupConfig:
				return e.alterGroup(ctx, a)
			}
			return e.alterNode(ctx, a)
		})
	}
	return outcomes
}

func (a alteration) applyTo(configs map[string]string, defaults setting.Table) error {
	if a.replace {
		clear(configs)
	}
	for _, change := range a.changes {
		if err := applyChange(configs, change, defaults); err != nil {
			return err
		}
	}
	return nil
}

func (e *configEditor) alterTopic(ctx context.Context, a alteration) error {
	if a.name == "" {
		return fmt.Errorf("name a topic; the defaults for all topics are the broker's settings: %w", protocol.ErrInvalidRequest)
	} else if err := wire.CheckTopicName(a.name); err != nil {
		return err
	}
	return e.member.Applied(e.member.Editor().AlterTopic(ctx, a.name, func(configs map[string]string) error {
		defaults := e.settings.Current().Log
		if err := a.applyTo(configs, defaults.Table()); err != nil {
			return err
		}
		_, err := defaults.WithTopicSettings(configs)
		return err
	}, a.dryRun))
}

func (e *configEditor) alterGroup(ctx context.Context, a alteration) error {
	if a.name == "" {
		return errNoGroupName
	} else if len(a.name) > math.MaxInt16 {
		return protocol.ErrInvalidGroupID
	}
	return e.member.Applied(e.member.Editor().AlterGroupSettings(ctx, a.name, func(own map[string]string) error {
		if err := a.applyTo(own, new(coordinator.GroupSettings).Table()); err != nil {
			return err
		}
		return e.settings.Current().Groups.CheckGroup(own)
	}, a.dryRun))
}

func (e *configEditor) alterNode(ctx context.Context, a alteration) error {
	scope, err := a.brokerScope(e.nodeID)
	if err != nil {
		return err
	}
	current := e.settings.Current()
	var changes []configChange
	for _, change := range a.changes {
		var err error
		if change.Op != kmsg.IncrementalAlterConfigOpDelete && change.Value != nil { // Tools delete settings that they never set.
			err = current.CheckChange(change.Name, *change.Value, scope == controller.AllNodes)
		}
		switch {
		case err == nil:
			changes = append(changes, change)
		case !errors.Is(err, config.ErrUnchanged) || change.Op != kmsg.IncrementalAlterConfigOpSet:
			return fmt.Errorf("%w: %w", err, protocol.ErrInvalidRequest)
		}
	}
	a.changes = changes
	table := current.Table()
	err = e.member.Applied(e.member.Editor().AlterNodeSettings(ctx, scope, func(dynamic map[string]string) error {
		if err := a.applyTo(dynamic, table); err != nil {
			return err
		}
		return e.checkDynamic(scope, dynamic)
	}, a.dryRun))
	if err == nil && !a.dryRun {
		e.warnOfUnused(changes, table)
	}
	return err
}

func (e *configEditor) warnOfUnused(changes []configChange, table setting.Table) {
	for _, change := range changes {
		if s, _ := table.Find(change.Name); s.NoEffect && change.Op != kmsg.IncrementalAlterConfigOpDelete {
			e.logger.Warn("stored a setting of Kafka's that has no effect on this broker", "setting", s.Name)
		}
	}
}

// checkDynamic refuses dynamic settings that the node, or any topic's own settings, could not live with.
func (e *configEditor) checkDynamic(scope string, dynamic map[string]string) error {
	layers := []map[string]string{e.view.NodeSettings(controller.AllNodes), dynamic}
	if scope == controller.AllNodes {
		layers = []map[string]string{dynamic, e.view.NodeSettings(controller.ScopeOf(e.nodeID))}
	}
	_, alone := e.settings.With(dynamic)
	proposed, err := e.settings.With(layers...)
	if err := cmp.Or(alone, err); err != nil {
		return fmt.Errorf("%w: %w", protocol.ErrInvalidRequest, err) // The first code counts.
	}
	if err := e.checkStores(proposed, proposed.StoresIn(dynamic)); err != nil {
		return fmt.Errorf("%w: %w", protocol.ErrInvalidRequest, err)
	}
	for _, topic := range e.view.Topics() {
		if _, err := proposed.Log.WithTopicSettings(topic.Configs); err != nil {
			return fmt.Errorf("topic %q: %w", topic.Name, err)
		}
	}
	return nil
}

// applyChange edits configs. A list that it lacks starts from its value in defaults.
func applyChange(configs map[string]string, change configChange, defaults setting.Table) error {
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
	known, _ := defaults.Find(change.Name)
	if known.Type != kmsg.ConfigTypeList {
		return fmt.Errorf("%.200q is not a list, and can only be set or deleted: %w", change.Name, protocol.ErrInvalidConfig)
	}
	present, ok := configs[change.Name]
	if !ok {
		present = cmp.Or(known.Value(), known.Default)
	}
	named := properties.List(*change.Value)
	items := slices.DeleteFunc(properties.List(present), func(item string) bool { return slices.Contains(named, item) })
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
