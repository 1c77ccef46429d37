package controller

import (
	"context"
	"fmt"
	"maps"

	"github.com/ottla/ottla/broker/internal/quota"
	"github.com/ottla/ottla/broker/internal/store"
	"github.com/ottla/ottla/protocol"
)

const (
	quotasDir = "quotas"

	maxQuotaEntities = 100_000
)

// quotaRecord is the store's entry for one entity.
type quotaRecord struct {
	Entity quota.Entity       `json:"entity"`
	Values map[string]float64 `json:"values"`
}

func quotaKey(e quota.Entity) string {
	return digestKey(quotasDir, fmt.Appendf(nil, "%t %q %t %q %t %q", e.User.Set, e.User.Text, e.ClientID.Set, e.ClientID.Text, e.IP.Set, e.IP.Text))
}

// applyQuotas takes all the entries of a change, and reports whether any was a quota.
func (a *Access) applyQuotas(entries []store.Entry) (changed bool, err error) {
	a.quotas, changed, err = withEntries(a.quotas, quotasDir, entries)
	if changed {
		a.Quotas = make(quota.Set, len(a.quotas))
		for record := range valuesOf(a.quotas) {
			a.Quotas[record.Entity] = record.Values
		}
	}
	return changed, err
}

// QuotaChange sets or removes some of an entity's quotas.
type QuotaChange struct {
	Set    map[string]float64
	Remove []string
}

// AlterQuotas makes all the changes in one write. The caller has checked them.
func (e *Editor) AlterQuotas(ctx context.Context, changes map[quota.Entity]QuotaChange) error {
	return e.decide(ctx, func() (ops []store.Op, _ error) {
		known := e.view.Access().quotas
		total := len(known)
		for entity, change := range changes {
			key := quotaKey(entity)
			old, values := known[key], map[string]float64{}
			maps.Copy(values, old.value.Values)
			maps.Copy(values, change.Set)
			for _, name := range change.Remove {
				delete(values, name)
			}
			switch {
			case maps.Equal(values, old.value.Values):
				continue
			case len(values) == 0:
				ops = append(ops, store.Op{Key: key, Version: old.version, Delete: true})
				total--
				continue
			case old.version == store.Absent:
				total++
			}
			ops = append(ops, put(key, old.version, quotaRecord{entity, values}))
		}
		if total > maxQuotaEntities {
			return nil, fmt.Errorf("a cluster holds quotas for at most %d entities; a default covers many: %w", maxQuotaEntities, protocol.ErrPolicyViolation)
		}
		return ops, nil
	})
}
