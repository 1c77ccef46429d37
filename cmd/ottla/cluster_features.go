package main

import (
	"fmt"
	"maps"
	"slices"
	"strconv"

	"github.com/spf13/cobra"

	"github.com/ottla/ottla/admin"
)

func featuresCommand() *cobra.Command {
	type row struct {
		Feature string `json:"feature"`
		Level   int16  `json:"level"`
		Min     int16  `json:"min"`
		Max     int16  `json:"max"`
	}
	cmd := &cobra.Command{Use: "features", Short: "Show the levels of the cluster's features", Example: "  ottla cluster features", Args: argCount(0, 0)}
	return adminCommand(cmd, func(inv *invocation, _ []string) error {
		features, err := inv.admin.ListFeatures(inv.ctx)
		var rows []row
		for _, f := range features {
			rows = append(rows, row{f.Name, f.Level, f.MinLevel, f.MaxLevel})
		}
		return show(inv, rows, err)
	})
}

func setFeaturesCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use: "set-features NAME=LEVEL...", Short: "Raise or lower the levels of features", Args: argCount(1, -1),
		Long:    "Raise or lower the levels of features. Level 0 turns one off. Many upgrades,\nsuch as most of metadata.version, cannot be undone.",
		Example: "  ottla cluster set-features transaction.version=2 --dry-run\n  ottla cluster set-features share.version=0 --downgrade",
	}
	downgrade := cmd.Flags().Bool("downgrade", false, "lower the levels, if no metadata is lost by that")
	unsafe := cmd.Flags().Bool("unsafe-downgrade", false, "lower the levels, even if metadata is lost")
	cmd.MarkFlagsMutuallyExclusive("downgrade", "unsafe-downgrade")
	dryRun := validateFlag(cmd)
	return destructiveCommand(cmd, func(inv *invocation, pairs []string) error {
		levels, err := parsePairs(pairs)
		if err != nil {
			return err
		}
		allowed := admin.NoDowngrade
		if *downgrade {
			allowed = admin.SafeDowngrade
		} else if *unsafe {
			allowed = admin.UnsafeDowngrade
		}
		names := slices.Sorted(maps.Keys(levels))
		var changes []admin.FeatureChange
		for _, name := range names {
			level, err := strconv.ParseUint(levels[name], 10, 15)
			if err != nil {
				return fmt.Errorf("the level of %s is %q; give a number, in the range that 'ottla cluster features' shows", name, levels[name])
			}
			changes = append(changes, admin.FeatureChange{Name: name, Level: int16(level), Downgrade: allowed})
		}
		if !*dryRun {
			if err := inv.confirm("set %s, which may be impossible to undo", abbreviate(pairs)); err != nil {
				return err
			}
		}
		return reportChange(inv, changeVerb("set the level of", *dryRun), names, changerFor(inv, *dryRun).UpdateFeatures(inv.ctx, changes...))
	})
}
