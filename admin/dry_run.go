package admin

import "context"

// effect says whether a change is to be made, or only checked.
type effect int

const (
	apply effect = iota
	validate
)

// DryRun has the cluster check changes, with the caller's permissions and its own
// policies, and makes none. It has only the calls for which Kafka can do that.
type DryRun struct{ admin *Admin }

// CreateTopics returns the error that [Admin.CreateTopics] would.
func (d DryRun) CreateTopics(ctx context.Context, topics ...NewTopic) error {
	return createTopics(ctx, d.admin, topics, validate)
}

// GrowTopic returns the error that [Admin.GrowTopic] would.
func (d DryRun) GrowTopic(ctx context.Context, topic string, total int) error {
	return growTopic(ctx, d.admin, topic, total, validate)
}

// AlterConfigs returns the error that [Admin.AlterConfigs] would.
func (d DryRun) AlterConfigs(ctx context.Context, changes ...ConfigChange) error {
	return alterConfigs(ctx, d.admin, changes, validate)
}

// AlterQuotas returns the error that [Admin.AlterQuotas] would.
func (d DryRun) AlterQuotas(ctx context.Context, changes ...QuotaChange) error {
	return alterQuotas(ctx, d.admin, changes, validate)
}

// UpdateFeatures returns the error that [Admin.UpdateFeatures] would.
func (d DryRun) UpdateFeatures(ctx context.Context, changes ...FeatureChange) error {
	return updateFeatures(ctx, d.admin, changes, validate)
}
