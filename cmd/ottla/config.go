package main

import (
	"errors"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strconv"

	"github.com/spf13/cobra"

	"github.com/ottla/ottla/admin"
)

func configCommand() *cobra.Command {
	return parentCommand("config", "Show and change the settings of a topic, a group, a node or the cluster", getConfigCommand, setConfigCommand, unsetConfigCommand)
}

// scopeFlags adds the flags that say whose settings are meant. own is the source of those set there.
func scopeFlags(cmd *cobra.Command) func() (scope admin.Scope, own string) {
	topic := cmd.Flags().String("topic", "", "the settings of this `topic`")
	group := cmd.Flags().String("group", "", "the settings of this `group`")
	node := cmd.Flags().Int32("node", 0, "the settings of the node with this `id`")
	cmd.Flags().Bool("cluster", false, "the settings of every node that has none of its own")
	cmd.MarkFlagsOneRequired("topic", "group", "node", "cluster")
	cmd.MarkFlagsMutuallyExclusive("topic", "group", "node", "cluster")
	return func() (admin.Scope, string) {
		switch {
		case cmd.Flags().Changed("topic"):
			return admin.TopicScope(*topic), "topic"
		case cmd.Flags().Changed("group"):
			return admin.GroupScope(*group), "group"
		case cmd.Flags().Changed("node"):
			return admin.NodeScope(*node), "node"
		}
		return admin.ClusterScope(), "cluster"
	}
}

func getConfigCommand() *cobra.Command {
	type row struct {
		Name   string `json:"name"`
		Value  string `json:"value"`
		Source string `json:"source"`
	}
	cmd := &cobra.Command{
		Use: "get [NAME...]", Short: "Show the settings named, or those that are not at their defaults",
		Example: "  ottla config get --topic orders\n  ottla config get --node 0 --all",
	}
	chosen, all := scopeFlags(cmd), cmd.Flags().Bool("all", false, "include the defaults")
	return adminCommand(cmd, func(inv *invocation, names []string) error {
		scope, _ := chosen()
		configs, err := inv.configs(scope)
		if err != nil {
			return err
		}
		if len(names) == 0 {
			names = slices.DeleteFunc(slices.Sorted(maps.Keys(configs)), func(name string) bool { return configs[name].Source == "default" && !*all })
		}
		var rows []row
		for _, name := range names {
			switch c, ok := configs[name]; {
			case !ok:
				err = errors.Join(err, fmt.Errorf("%v has no setting %q; --all, in place of the names, lists those that it has", scope, name))
			case c.Secret:
				rows = append(rows, row{name, "(hidden)", c.Source})
			default:
				rows = append(rows, row{name, c.Value, c.Source})
			}
		}
		return show(inv, rows, err)
	})
}

func (inv *invocation) configs(scope admin.Scope) (map[string]admin.ConfigEntry, error) {
	described, err := inv.admin.DescribeConfigs(inv.ctx, scope)
	byName := map[string]admin.ConfigEntry{}
	for _, c := range described[scope] {
		byName[c.Name] = c
	}
	return byName, err
}

func setConfigCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use: "set NAME=VALUE...", Short: "Change settings while the cluster runs", Args: argCount(1, -1),
		Long:    "Change settings while the cluster runs. It asks first if that may delete records:\nfor a shorter retention, or another cleanup policy.",
		Example: "  ottla config set --topic orders max.message.bytes=5000000\n  ottla config set --group workers share.auto.offset.reset=earliest\n  ottla config set --cluster min.insync.replicas=2",
	}
	chosen, dryRun := scopeFlags(cmd), validateFlag(cmd)
	return destructiveCommand(cmd, func(inv *invocation, pairs []string) error {
		scope, _ := chosen()
		values, err := parsePairs(pairs)
		if err != nil {
			return err
		}
		risky := slices.DeleteFunc(slices.Sorted(maps.Keys(values)), func(name string) bool { return !affectsRetention(name) })
		if len(risky) > 0 && !inv.yes {
			now, err := inv.configs(scope)
			if err != nil {
				return err
			}
			risky = slices.DeleteFunc(risky, func(name string) bool { return keepsAsMuch(now[name].Value, values[name]) })
		}
		return inv.alter(admin.ConfigChange{Scope: scope, Set: values}, risky, *dryRun)
	})
}

func unsetConfigCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "unset NAME...", Short: "Put settings back to what they inherit", Example: "  ottla config unset --topic orders max.message.bytes", Args: argCount(1, -1)}
	chosen, dryRun := scopeFlags(cmd), validateFlag(cmd)
	return destructiveCommand(cmd, func(inv *invocation, names []string) error {
		scope, own := chosen()
		now, err := inv.configs(scope)
		if err != nil {
			return err
		}
		var risky []string
		for _, name := range names {
			// Brokers agree to unset any name, so a misspelt one would pass for done.
			if c, known := now[name]; !known && own != "node" { // A node may not list all that it can be given.
				return fmt.Errorf("%v has no setting %q; 'ottla config get --all' lists those that it has", scope, name)
			} else if affectsRetention(name) && (c.Source == own || !known) {
				risky = append(risky, name)
			}
		}
		return inv.alter(admin.ConfigChange{Scope: scope, Unset: names}, risky, *dryRun)
	})
}

func (inv *invocation) alter(change admin.ConfigChange, risky []string, dryRun bool) error {
	if len(risky) > 0 && !dryRun {
		if err := inv.confirm("change %s of %v, which may delete records", abbreviate(risky), change.Scope); err != nil {
			return err
		}
	}
	return reportChange(inv, changeVerb("changed", dryRun), []admin.Scope{change.Scope}, changerFor(inv, dryRun).AlterConfigs(inv.ctx, change))
}

func affectsRetention(name string) bool {
	return regexp.MustCompile(`^(log\.)?(retention\.(ms|minutes|hours|bytes)|cleanup\.policy)$`).MatchString(name)
}

// keepsAsMuch reports whether a limit on retention, where -1 is none, stays or rises.
func keepsAsMuch(before, after string) bool {
	was, wasErr := strconv.ParseInt(before, 10, 64)
	is, isErr := strconv.ParseInt(after, 10, 64)
	return before == after || after == "-1" || wasErr == nil && isErr == nil && 0 <= was && was <= is
}
