package cluster

// A declared topic is one that the broker's own configuration asks for.

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/ottla/ottla/broker/internal/controller"
	"github.com/ottla/ottla/broker/internal/log"
	"github.com/ottla/ottla/internal/wire"
	"github.com/ottla/ottla/protocol"
)

// waitLogInterval is how often a start says that it still waits for other nodes.
const waitLogInterval = 30 * time.Second

// CheckDeclared finds the mistakes in declared topics that need no cluster to be seen.
func CheckDeclared(declared []controller.TopicSpec, defaults log.Config) error {
	seen := map[string]bool{}
	for _, spec := range declared {
		_, err := defaults.WithTopicSettings(spec.Configs)
		switch nameErr := wire.CheckTopicName(spec.Name); {
		case nameErr != nil:
			return nameErr
		case IsInternal(spec.Name):
			err = errors.New("the broker creates it itself")
		case seen[spec.Name]:
			err = errors.New("it is given twice")
		case spec.Partitions < 0 || spec.Partitions > controller.MaxNewPartitions:
			err = fmt.Errorf("it cannot have %d partitions; give 1 to %d", spec.Partitions, controller.MaxNewPartitions)
		}
		if err != nil {
			return fmt.Errorf("topic %q: %w", spec.Name, err)
		}
		seen[spec.Name] = true
	}
	return nil
}

// EnsureDeclared creates the declared topics that are missing. It leaves the others
// as they are, since more partitions would move keys and less retention would delete records.
// With othersMayJoin, it waits for as many nodes as a topic has replicas.
func (t *Topics) EnsureDeclared(ctx context.Context, othersMayJoin bool) error {
	for _, declared := range t.declared {
		spec := t.SpecOnFirstUse(declared.Name)
		err := t.Ensure(ctx, spec)
		for othersMayJoin && errors.Is(err, protocol.ErrInvalidReplicationFactor) && ctx.Err() == nil {
			t.logger.Info("waiting for more nodes before a topic can be created", "topic", spec.Name, "nodes", t.view.Size(), "replicas", spec.ReplicationFactor)
			t.member.AwaitView(waitLogInterval, func() bool { return t.view.Size() >= int(spec.ReplicationFactor) })
			err = t.Ensure(ctx, spec)
		}
		if ctx.Err() != nil {
			return ctx.Err()
		} else if err != nil {
			return fmt.Errorf("create topic %q: %w", spec.Name, err)
		}
		t.warnOfDifferences(declared)
	}
	return nil
}

func (t *Topics) warnOfDifferences(declared controller.TopicSpec) {
	topic := t.view.Topic(declared.Name)
	if topic == nil { // A client has deleted it already.
		return
	}
	if declared.Partitions != 0 && int(declared.Partitions) != len(topic.Partitions) {
		t.logger.Warn("the topic exists with another number of partitions, and is left as it is; 'ottla topics grow' adds some",
			"topic", topic.Name, "has", len(topic.Partitions), "asked", declared.Partitions)
	}
	for _, name := range slices.Sorted(maps.Keys(declared.Configs)) {
		if topic.Configs[name] != declared.Configs[name] {
			t.logger.Warn("the topic exists with another setting, and is left as it is; 'ottla config set' changes it",
				"topic", topic.Name, "setting", name, "has", topic.Configs[name], "asked", declared.Configs[name])
		}
	}
}

// SpecOnFirstUse describes a topic that nobody has asked to create. A declared one
// keeps its own shape even if a client gets to it before EnsureDeclared does.
func (t *Topics) SpecOnFirstUse(name string) controller.TopicSpec {
	spec := t.DefaultSpec(name)
	if i := slices.IndexFunc(t.declared, func(d controller.TopicSpec) bool { return d.Name == name }); i >= 0 {
		spec.Configs = maps.Clone(t.declared[i].Configs)
		if t.declared[i].Partitions != 0 {
			spec.Partitions = t.declared[i].Partitions
		}
	}
	return spec
}
