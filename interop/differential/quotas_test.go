package differential_test

import "github.com/twmb/franz-go/pkg/kmsg"

// ample is a rate that throttles no case.
const ample = 1e12

func quotaCases() map[kmsg.Key]func(*probe) {
	return map[kmsg.Key]func(*probe){kmsg.DescribeClientQuotas: describeClientQuotas, kmsg.AlterClientQuotas: alterClientQuotas}
}

// entity takes a name, or nil for the default.
func entity(entityType string, name any) with {
	return with{"Entries.Entity.Type": entityType, "Entries.Entity.Name": name}
}

func quota(key string, value float64) with {
	return with{"Entries.Ops.Key": key, "Entries.Ops.Value": value}
}

func removal(key string) with { return with{"Entries.Ops.Key": key, "Entries.Ops.Remove": true} }

// awaitQuotas waits until the broker has so many values in all.
func (p *probe) awaitQuotas(count int) {
	p.await(func(resp kmsg.Response) bool {
		values := 0
		for _, entry := range resp.(*kmsg.DescribeClientQuotasResponse).Entries {
			values += len(entry.Values)
		}
		return values == count
	}, kmsg.DescribeClientQuotas)
}

func describeClientQuotas(p *probe) {
	p.ask("none")
	ann, app := p.name("ann"), p.name("app")
	withApp := with{"Entries.Entity[1].Type": "client-id", "Entries.Entity[1].Name": app}
	entities := [][]with{{entity("user", ann)}, {entity("user", nil)}, {entity("client-id", app)}, {entity("user", ann), withApp}, {entity("user", nil), withApp}}
	for i, e := range entities {
		p.setUp(kmsg.AlterClientQuotas, append(e, quota("producer_byte_rate", ample+float64(i)))...)
	}
	p.setUp(kmsg.AlterClientQuotas, entity("ip", "127.0.0.2"), quota("connection_creation_rate", 100))
	p.awaitQuotas(len(entities) + 1)

	const exact, byDefault, anyName = 0, 1, 2
	filter := func(entityType string, match int, name any) with {
		return with{"Components.EntityType": entityType, "Components.MatchType": match, "Components.Match": name}
	}
	anyClient := with{"Components[1].EntityType": "client-id", "Components[1].MatchType": anyName}
	for _, strict := range []string{"", ", strictly"} {
		ask := func(label string, fields ...with) {
			p.ask(label+strict, append(fields, with{"Strict": strict != ""})...)
		}
		ask("all")
		ask("a user", filter("user", exact, ann))
		ask("a user without quotas", filter("user", exact, "alice"))
		ask("an empty name", filter("user", exact, ""))
		ask("the default user", filter("user", byDefault, nil))
		ask("every client", filter("client-id", anyName, nil))
		ask("a user's clients", filter("user", exact, ann), anyClient)
		ask("every address", filter("ip", anyName, nil))
	}
	p.ask("an unknown kind", filter("pet", anyName, nil))
	p.ask("an empty kind", filter("", anyName, nil))
	p.ask("a kind twice", filter("client-id", anyName, nil), anyClient)
	p.ask("an address and a client", filter("ip", anyName, nil), anyClient)
	p.ask("an exact match of nothing", filter("user", exact, nil))
	p.ask("a default with a name", filter("user", byDefault, ann))
	p.ask("an unknown match", filter("user", 3, nil))

	for _, e := range entities {
		p.setUp(kmsg.AlterClientQuotas, append(e, removal("producer_byte_rate"))...)
	}
	p.setUp(kmsg.AlterClientQuotas, entity("ip", "127.0.0.2"), removal("connection_creation_rate"))
	p.awaitQuotas(0)
}

func alterClientQuotas(p *probe) {
	user, good := entity("user", p.name("ann")), quota("producer_byte_rate", ample)
	p.ask("nothing")
	p.ask("only validated", user, good, with{"ValidateOnly": true})
	p.ask("no change", user)
	p.ask("removing what is not there", user, removal("pet_rate"))
	p.ask("no entity", good)
	p.ask("an unknown kind", entity("pet", "cat"), good)
	p.ask("an empty name", entity("user", ""), good)
	p.ask("an address and a user", user, good, with{"Entries.Entity[1].Type": "ip", "Entries.Entity[1].Name": "127.0.0.2"})
	p.ask("a user's quota for an address", entity("ip", nil), good)
	p.ask("an address's quota for a user", user, quota("connection_creation_rate", 1))
	p.ask("too many connections", entity("ip", nil), quota("connection_creation_rate", ample))
	p.ask("an unknown quota", user, quota("pet_rate", 1))
	p.ask("zero", user, quota("consumer_byte_rate", 0))
	p.ask("a negative rate", user, quota("request_percentage", -1))
	p.ask("part of a byte", user, quota("consumer_byte_rate", 1.5))
	p.ask("too many bytes", user, quota("consumer_byte_rate", 1e30))
	p.ask("a quota twice", user, good, with{"Entries.Ops[1].Key": "producer_byte_rate", "Entries.Ops[1].Value": 1})
	p.ask("an entity twice", user, good, with{"Entries[1].Entity.Type": "user", "Entries[1].Entity.Name": p.name("ann"), "ValidateOnly": true})

	p.ask("good", user, good, with{"Entries.Ops[1].Key": "request_percentage", "Entries.Ops[1].Value": 99.5})
	p.awaitQuotas(2)
	p.observe("after good", kmsg.DescribeClientQuotas)
	p.ask("one set and one removed", user, removal("request_percentage"), with{
		"Entries.Ops[1].Key": "controller_mutation_rate", "Entries.Ops[1].Value": 0.5, "Entries.Ops[2].Key": "producer_byte_rate", "Entries.Ops[2].Remove": true,
	})
	p.awaitQuotas(1)
	p.observe("after the change", kmsg.DescribeClientQuotas)
	p.ask("the last removed", user, removal("controller_mutation_rate"))
	p.awaitQuotas(0)
	p.observe("after the removal", kmsg.DescribeClientQuotas)
}
