package admin

import (
	"cmp"
	"context"
	"math"
	"slices"
	"strings"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ottla/ottla/protocol"
)

// DefaultEntity is the name in a QuotaEntity that stands for each user, client id or address that has no quota of its own.
const DefaultEntity = "<default>"

// QuotaEntity is whom a quota limits: a user, a client id, one user's client id, or an IP address.
type QuotaEntity struct {
	User, ClientID, IP string
}

// quotaPart is one field of an entity, with Kafka's name for its type.
type quotaPart struct {
	kind string
	name *string
}

func (e *QuotaEntity) parts() []quotaPart {
	return []quotaPart{{"user", &e.User}, {"client-id", &e.ClientID}, {"ip", &e.IP}}
}

// String returns the entity in words, such as "user ann, client-id billing".
func (e QuotaEntity) String() string {
	var words []string
	for _, part := range e.parts() {
		if *part.name != "" {
			words = append(words, part.kind+" "+*part.name)
		}
	}
	return strings.Join(words, ", ")
}

func (e QuotaEntity) wire() (parts []kmsg.AlterClientQuotasRequestEntryEntity) {
	for _, part := range e.parts() {
		switch *part.name {
		case "":
		case DefaultEntity:
			parts = append(parts, kmsg.AlterClientQuotasRequestEntryEntity{Type: part.kind})
		default:
			parts = append(parts, kmsg.AlterClientQuotasRequestEntryEntity{Type: part.kind, Name: part.name})
		}
	}
	return parts
}

// add takes one part of an entity in a response, where a nil name is the default.
func (e *QuotaEntity) add(kind string, name *string) {
	for _, part := range e.parts() {
		if part.kind == kind {
			*part.name = *cmp.Or(name, new(DefaultEntity))
		}
	}
}

// Quota is the limits of one entity, which each node applies by itself.
type Quota struct {
	Entity QuotaEntity
	// Limits are under Kafka's names: "producer_byte_rate", "consumer_byte_rate", "request_percentage"
	// and "controller_mutation_rate", or for an address "connection_creation_rate".
	Limits map[string]float64
}

// QuotaChange edits some of an entity's limits, and leaves the others as they are.
type QuotaChange struct {
	Entity QuotaEntity
	Set    map[string]float64
	Unset  []string
}

func (c QuotaChange) check() error {
	if c.Entity == (QuotaEntity{}) {
		return messageError{protocol.ErrInvalidRequest, "a quota needs a User, a ClientID or an IP"}
	}
	for name, limit := range c.Set {
		if math.IsNaN(limit) || math.IsInf(limit, 0) {
			return messageError{protocol.ErrInvalidRequest, name + " must be a finite number; to lift a limit, unset it"}
		}
	}
	return nil
}

func listQuotas(ctx context.Context, x *exchange[none, []Quota]) (quotas []Quota, _ error) {
	resp, err := send[*kmsg.DescribeClientQuotasResponse](ctx, x, kmsg.NewPtrDescribeClientQuotasRequest())
	if err != nil {
		return nil, err
	}
	for _, entry := range resp.Entries {
		quota := Quota{Limits: map[string]float64{}}
		for _, part := range entry.Entity {
			quota.Entity.add(part.Type, part.Name)
		}
		for _, value := range entry.Values {
			quota.Limits[value.Key] = value.Value
		}
		quotas = append(quotas, quota)
	}
	slices.SortFunc(quotas, func(a, b Quota) int { return cmp.Compare(a.Entity.String(), b.Entity.String()) })
	return quotas, brokerError(resp.ErrorCode, resp.ErrorMessage)
}

func alterQuotas(ctx context.Context, a *Admin, changes []QuotaChange, how effect) error {
	type edit = kmsg.AlterClientQuotasRequestEntryOp
	var entities []QuotaEntity
	edits, invalid := map[QuotaEntity][]edit{}, map[QuotaEntity]error{}
	for _, c := range changes {
		entities = append(entities, c.Entity)
		invalid[c.Entity] = cmp.Or(invalid[c.Entity], c.check())
		for name, limit := range c.Set {
			edits[c.Entity] = append(edits[c.Entity], edit{Key: name, Value: limit})
		}
		for _, name := range c.Unset {
			edits[c.Entity] = append(edits[c.Entity], edit{Key: name, Remove: true})
		}
	}
	route := rejecting(func(e QuotaEntity) error { return invalid[e] }, toController[QuotaEntity])
	return call[QuotaEntity, none]{route: route, ask: func(ctx context.Context, x *exchange[QuotaEntity, none]) error {
		req := &kmsg.AlterClientQuotasRequest{ValidateOnly: how == validate}
		for _, entity := range x.keys {
			req.Entries = append(req.Entries, kmsg.AlterClientQuotasRequestEntry{Entity: entity.wire(), Ops: edits[entity]})
		}
		resp, err := send[*kmsg.AlterClientQuotasResponse](ctx, x, req)
		if err != nil {
			return err
		}
		for _, entry := range resp.Entries {
			var entity QuotaEntity
			for _, part := range entry.Entity {
				entity.add(part.Type, part.Name)
			}
			x.setResult(entity, none{}, brokerError(entry.ErrorCode, entry.ErrorMessage))
		}
		return nil
	}}.change(ctx, a, "alter quotas", entities)
}
