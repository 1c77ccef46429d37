package main

import (
	"context"

	"github.com/spf13/cobra"

	"github.com/ottla/ottla/admin"
)

// changer is the changes that a cluster can also check without making them.
type changer interface {
	CreateTopics(context.Context, ...admin.NewTopic) error
	GrowTopic(ctx context.Context, topic string, total int) error
	AlterConfigs(context.Context, ...admin.ConfigChange) error
	AlterQuotas(context.Context, ...admin.QuotaChange) error
	UpdateFeatures(context.Context, ...admin.FeatureChange) error
}

func validateFlag(cmd *cobra.Command) *bool {
	return cmd.Flags().Bool("dry-run", false, "have the cluster check the change, and change nothing")
}

func changerFor(inv *invocation, dryRun bool) changer {
	if dryRun {
		return inv.admin.DryRun()
	}
	return inv.admin
}

// changeVerb returns the words that report a change, given its past participle.
func changeVerb(verb string, dryRun bool) string {
	if dryRun {
		return "would have " + verb
	}
	return verb
}
