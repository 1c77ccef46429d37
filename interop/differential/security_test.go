package differential_test

import (
	"bytes"

	"github.com/twmb/franz-go/pkg/kmsg"
)

func securityCases() map[kmsg.Key]func(*probe) {
	return map[kmsg.Key]func(*probe){
		kmsg.SASLHandshake: saslHandshake, kmsg.SASLAuthenticate: saslAuthenticate,
		kmsg.CreateACLs: createACLs, kmsg.DescribeACLs: filterACLs, kmsg.DeleteACLs: filterACLs,
		kmsg.DescribeUserSCRAMCredentials: describeUsers, kmsg.AlterUserSCRAMCredentials: alterUsers,
	}
}

// connectForLogin makes the next request the first on a connection to the listener with SASL.
func (p *probe) connectForLogin() {
	p.hangUp()
	p.addr = p.on.saslAddr
}

func saslHandshake(p *probe) {
	plain := with{"Mechanism": "PLAIN"}
	p.ask("on a listener without SASL", plain)
	for label, mechanism := range inOrder(map[string]string{"good": "PLAIN", "one that is off": "SCRAM-SHA-256", "lower case": "plain", "none": ""}) {
		p.connectForLogin()
		p.ask(label, with{"Mechanism": mechanism})
		if p.version > 0 {
			p.observe("a request after "+label, kmsg.Metadata)
		}
	}
}

func saslAuthenticate(p *probe) {
	message := func(text string) with { return with{"SASLAuthBytes": text} }
	good := message("\x00alice\x00secret")
	p.ask("on a listener without SASL", good)
	p.connectForLogin()
	p.ask("before the handshake", good)
	for label, text := range inOrder(map[string]string{
		"good": "\x00alice\x00secret", "as itself": "alice\x00alice\x00secret", "as another": "bob\x00alice\x00secret",
		"a wrong password": "\x00alice\x00guess", "unknown user": "\x00bob\x00secret", "no password": "\x00alice\x00", "one part": "alice",
	}) {
		p.connectForLogin()
		p.setUp(kmsg.SASLHandshake, with{"Mechanism": "PLAIN"})
		p.ask(label, message(text))
		p.observe("a request after "+label, kmsg.DescribeCluster)
	}
}

func (p *probe) acl(prefix string) with {
	return with{
		prefix + "ResourceType": kmsg.ACLResourceTypeTopic, prefix + "ResourceName": p.name("a"), prefix + "ResourcePatternType": kmsg.ACLResourcePatternTypeLiteral,
		prefix + "Principal": "User:" + p.name("user"), prefix + "Host": "*",
		prefix + "Operation": kmsg.ACLOperationRead, prefix + "PermissionType": kmsg.ACLPermissionTypeAllow,
	}
}

// anyACL matches all of this run's ACLs.
func (p *probe) anyACL(prefix string) with {
	return with{
		prefix + "ResourceType": kmsg.ACLResourceTypeAny, prefix + "ResourcePatternType": kmsg.ACLResourcePatternTypeAny, prefix + "Principal": "User:" + p.name("user"),
		prefix + "Operation": kmsg.ACLOperationAny, prefix + "PermissionType": kmsg.ACLPermissionTypeAny,
	}
}

func (p *probe) awaitACLs(count int) {
	p.await(func(resp kmsg.Response) bool {
		found := 0
		for _, r := range resp.(*kmsg.DescribeACLsResponse).Resources {
			found += len(r.ACLs)
		}
		return found == count
	}, kmsg.DescribeACLs, p.anyACL(""))
}

func createACLs(p *probe) {
	good := p.acl("Creations.")
	for label, fields := range inOrder(map[string]with{
		"any resource":             {"Creations.ResourceType": kmsg.ACLResourceTypeAny},
		"an unknown resource type": {"Creations.ResourceType": 0},
		"an empty name":            {"Creations.ResourceName": ""},
		"another cluster":          {"Creations.ResourceType": kmsg.ACLResourceTypeCluster},
		"a pattern to match":       {"Creations.ResourcePatternType": kmsg.ACLResourcePatternTypeMatch},
		"a principal with no type": {"Creations.Principal": "alice"},
		"any operation":            {"Creations.Operation": kmsg.ACLOperationAny},
		"any permission":           {"Creations.PermissionType": kmsg.ACLPermissionTypeAny},
		"none":                     {"Creations": nil},
	}) {
		p.ask(label, good, fields)
	}
	p.ask("good", good)
	p.ask("again", good)
	p.ask("a prefix", good, with{"Creations.ResourceName": p.name(""), "Creations.ResourcePatternType": kmsg.ACLResourcePatternTypePrefixed})
	p.awaitACLs(2)
	p.observe("what was created", kmsg.DescribeACLs, p.anyACL(""))
}

// filterACLs suits both APIs that take a filter.
func filterACLs(p *probe) {
	prefix := ""
	if p.key == kmsg.DeleteACLs {
		prefix = "Filters."
	}
	for label, change := range inOrder(map[string]with{
		"all":                  {},
		"by name":              {"ResourceName": p.name("a")},
		"by what applies":      {"ResourceName": p.name("a"), "ResourcePatternType": kmsg.ACLResourcePatternTypeMatch},
		"by prefix":            {"ResourcePatternType": kmsg.ACLResourcePatternTypePrefixed},
		"by operation":         {"Operation": kmsg.ACLOperationWrite},
		"by host":              {"Host": "127.0.0.1"},
		"by type":              {"ResourceType": kmsg.ACLResourceTypeGroup},
		"an unknown type":      {"ResourceType": 0},
		"an unknown operation": {"Operation": 0},
	}) {
		p.setUp(kmsg.CreateACLs, p.acl("Creations."))
		p.setUp(kmsg.CreateACLs, p.acl("Creations."), with{
			"Creations.ResourceName": p.name(""), "Creations.ResourcePatternType": kmsg.ACLResourcePatternTypePrefixed, "Creations.Operation": kmsg.ACLOperationWrite,
		})
		p.awaitACLs(2)
		filter := p.anyACL(prefix)
		for name, value := range change {
			filter[prefix+name] = value
		}
		deleted := 0
		if resp, ok := p.ask(label, filter).(*kmsg.DeleteACLsResponse); ok && len(resp.Results) > 0 {
			deleted = len(resp.Results[0].MatchingACLs)
		}
		p.awaitACLs(2 - deleted)
	}
}

func (p *probe) upserting(user string) with {
	return with{
		"Upsertions.Name": p.name(user), "Upsertions.Mechanism": 1, "Upsertions.Iterations": 4096,
		"Upsertions.Salt": "sixteen bytes...", "Upsertions.SaltedPassword": bytes.Repeat([]byte{1}, 32),
	}
}

func describeUsers(p *probe) {
	alice := with{"Users.Name": p.name("alice")}
	p.setUp(kmsg.AlterUserSCRAMCredentials, p.upserting("alice"))
	p.await(succeeded, p.key, alice)
	p.ask("good", alice)
	p.ask("null for users")
	p.ask("no users", with{"Users": empty{}})
	p.ask("unknown user", with{"Users.Name": p.name("missing")})
	p.ask("twice", alice, with{"Users[1].Name": p.name("alice")})
}

func alterUsers(p *probe) {
	good, deletion := p.upserting("alice"), with{"Deletions.Name": p.name("alice"), "Deletions.Mechanism": 1}
	for label, fields := range inOrder(map[string]with{
		"an empty name":        {"Upsertions.Name": ""},
		"an unknown mechanism": {"Upsertions.Mechanism": 0},
		"few iterations":       {"Upsertions.Iterations": 4095},
		"many iterations":      {"Upsertions.Iterations": 16385},
		"nothing":              {"Upsertions": nil},
	}) {
		p.ask(label, good, fields)
	}
	p.ask("deleting an unknown user", deletion)
	p.ask("good", good)
	p.await(succeeded, kmsg.DescribeUserSCRAMCredentials, with{"Users.Name": p.name("alice")})
	p.observe("the user", kmsg.DescribeUserSCRAMCredentials, with{"Users.Name": p.name("alice")})
	p.ask("changing and deleting at once", good, deletion)
	p.ask("deleting another mechanism", deletion, with{"Deletions.Mechanism": 2})
	p.ask("deleting", deletion)
	p.await(failed, kmsg.DescribeUserSCRAMCredentials, with{"Users.Name": p.name("alice")})
}
