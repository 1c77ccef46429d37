package admin

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ottla/ottla/internal/conn"
	"github.com/ottla/ottla/protocol"
)

// Feature is a part of Kafka that is turned on for the whole cluster by levels, such as "transaction.version".
type Feature struct {
	Name  string
	Level int16 // It is 0 if the feature is off.
	// MinLevel and MaxLevel are what the software of the node that answered supports.
	MinLevel, MaxLevel int16
}

// Downgrade says whether a FeatureChange may lower a level.
type Downgrade int8

const (
	// NoDowngrade only raises a level.
	NoDowngrade Downgrade = iota
	// SafeDowngrade lowers a level if no metadata is lost by that.
	SafeDowngrade
	// UnsafeDowngrade asks to lower it even if some is.
	UnsafeDowngrade
)

// FeatureChange sets a feature's level. Level 0 turns the feature off.
type FeatureChange struct {
	Name      string
	Level     int16
	Downgrade Downgrade
}

func listFeatures(ctx context.Context, x *exchange[none, []Feature]) ([]Feature, error) {
	req := kmsg.NewPtrApiVersionsRequest()
	conn.NameSoftware(req)
	resp, err := send[*kmsg.ApiVersionsResponse](ctx, x, req)
	if err != nil {
		return nil, err
	}
	byName := map[string]Feature{}
	for _, supported := range resp.SupportedFeatures {
		byName[supported.Name] = Feature{Name: supported.Name, MinLevel: supported.MinVersion, MaxLevel: supported.MaxVersion}
	}
	for _, finalized := range resp.FinalizedFeatures {
		feature := cmp.Or(byName[finalized.Name], Feature{Name: finalized.Name, MaxLevel: finalized.MaxVersionLevel})
		feature.Level = finalized.MaxVersionLevel
		byName[feature.Name] = feature
	}
	return inOrder(byName, slices.Sorted(maps.Keys(byName))), protocol.ErrorFor(resp.ErrorCode)
}

func updateFeatures(ctx context.Context, a *Admin, changes []FeatureChange, how effect) error {
	const op = "update features"
	if len(changes) == 0 {
		return nil
	}
	req := kmsg.NewPtrUpdateFeaturesRequest()
	req.ValidateOnly = how == validate
	for i, c := range changes {
		if slices.ContainsFunc(changes[:i], func(earlier FeatureChange) bool { return earlier.Name == c.Name }) {
			return fmt.Errorf("%s: %.100q is named twice: %w", op, c.Name, protocol.ErrInvalidRequest)
		}
		const upgrade = 1 // Kafka's two kinds of downgrade follow it, in the order of ours.
		req.FeatureUpdates = append(req.FeatureUpdates,
			kmsg.UpdateFeaturesRequestFeatureUpdate{Feature: c.Name, MaxVersionLevel: c.Level, UpgradeType: upgrade + int8(c.Downgrade)})
	}
	resp, err := askOnce(ctx, a, op, toController, func(ctx context.Context, x *exchange[none, *kmsg.UpdateFeaturesResponse]) (*kmsg.UpdateFeaturesResponse, error) {
		resp, err := send[*kmsg.UpdateFeaturesResponse](ctx, x, req)
		if err != nil {
			return nil, err
		}
		return resp, brokerError(resp.ErrorCode, resp.ErrorMessage)
	})
	if err != nil {
		return err
	}
	failed := map[string]error{}
	for _, result := range resp.Results { // Only brokers before 4.0 answer for each.
		if result.ErrorCode != 0 {
			failed[result.Feature] = brokerError(result.ErrorCode, result.ErrorMessage)
		}
	}
	return errorOf(op, failed)
}
