package main

import (
	"fmt"
	"maps"
	"slices"
	"strconv"

	"github.com/spf13/cobra"

	"github.com/ottla/ottla/admin"
)

func quotasCommand() *cobra.Command {
	return parentCommand("quotas", "Show and change the rates that clients are held to", listQuotasCommand, setQuotaCommand, unsetQuotaCommand)
}

func listQuotasCommand() *cobra.Command {
	type row struct {
		User     string `json:"user"`
		ClientID string `json:"client_id"`
		IP       string `json:"ip"`
		Name     string `json:"name"`
		Limit    limit  `json:"limit"`
	}
	cmd := &cobra.Command{Use: "list", Short: "List every limit", Example: "  ottla quotas list", Args: argCount(0, 0)}
	return adminCommand(cmd, func(inv *invocation, _ []string) error {
		quotas, err := inv.admin.ListQuotas(inv.ctx)
		var rows []row
		for _, q := range quotas {
			for _, name := range slices.Sorted(maps.Keys(q.Limits)) {
				rows = append(rows, row{q.Entity.User, q.Entity.ClientID, q.Entity.IP, name, limit(q.Limits[name])})
			}
		}
		return show(inv, rows, err)
	})
}

// limit is a number that a table shows without an exponent.
type limit float64

func (l limit) String() string { return strconv.FormatFloat(float64(l), 'f', -1, 64) }

// entityFlags adds the flags that say whose quota is meant.
func entityFlags(cmd *cobra.Command) *admin.QuotaEntity {
	var entity admin.QuotaEntity
	const orDefault = ", or with '" + admin.DefaultEntity + "' of each that has none"
	cmd.Flags().StringVar(&entity.User, "for-user", "", "the quota of this `user`"+orDefault)
	cmd.Flags().StringVar(&entity.ClientID, "for-client-id", "", "the quota of this client `id`"+orDefault)
	cmd.Flags().StringVar(&entity.IP, "for-ip", "", "the quota of this `address`"+orDefault)
	cmd.MarkFlagsOneRequired("for-user", "for-client-id", "for-ip")
	return &entity
}

func setQuotaCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use: "set NAME=LIMIT...", Short: "Set limits", Args: argCount(1, -1),
		Long: "Set limits, which each node applies by itself. The names are producer_byte_rate,\nconsumer_byte_rate, request_percentage and controller_mutation_rate, or for an\naddress connection_creation_rate.",
		Example: "  ottla quotas set --for-client-id billing producer_byte_rate=1048576\n" +
			"  ottla quotas set --for-user ann consumer_byte_rate=10485760",
	}
	entity, dryRun := entityFlags(cmd), validateFlag(cmd)
	return adminCommand(cmd, func(inv *invocation, pairs []string) error {
		values, err := parsePairs(pairs)
		if err != nil {
			return err
		}
		change := admin.QuotaChange{Entity: *entity, Set: map[string]float64{}}
		for name, text := range values {
			change.Set[name], err = strconv.ParseFloat(text, 64)
			if err != nil {
				return fmt.Errorf("%s is %q; give a number without a unit, such as 1048576", name, text)
			}
		}
		return alterQuota(inv, change, *dryRun)
	})
}

func unsetQuotaCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "unset NAME...", Short: "Lift limits", Example: "  ottla quotas unset --for-client-id billing producer_byte_rate", Args: argCount(1, -1)}
	entity, dryRun := entityFlags(cmd), validateFlag(cmd)
	return adminCommand(cmd, func(inv *invocation, names []string) error {
		quotas, err := inv.admin.ListQuotas(inv.ctx)
		if err != nil {
			return err
		}
		for _, name := range names { // Brokers agree to lift any limit, so a misspelt one would pass for done.
			isSet := slices.ContainsFunc(quotas, func(q admin.Quota) bool {
				_, has := q.Limits[name]
				return has && q.Entity == *entity
			})
			if !isSet {
				return fmt.Errorf("%v has no limit %q; 'ottla quotas list' shows those that are set", *entity, name)
			}
		}
		return alterQuota(inv, admin.QuotaChange{Entity: *entity, Unset: names}, *dryRun)
	})
}

func alterQuota(inv *invocation, change admin.QuotaChange, dryRun bool) error {
	err := changerFor(inv, dryRun).AlterQuotas(inv.ctx, change)
	return reportChange(inv, changeVerb("changed the quota of", dryRun), []admin.QuotaEntity{change.Entity}, err)
}
