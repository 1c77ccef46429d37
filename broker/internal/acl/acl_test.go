package acl_test

import (
	"net/netip"
	"slices"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ottla/ottla/broker/internal/acl"
)

// setOf reads topic ACLs such as "allow ann 10.0.0.1 read orders". A name that ends in "..." is a prefix.
func setOf(t *testing.T, text string) acl.Set {
	var all []acl.Binding
	for line := range strings.SplitSeq(text, ";") {
		f := strings.Fields(line)
		b := acl.Binding{Kind: kmsg.ACLResourceTypeTopic, Pattern: kmsg.ACLResourcePatternTypeLiteral, Principal: "User:" + f[1], Host: f[2]}
		b.Permission, _ = kmsg.ParseACLPermissionType(f[0])
		b.Operation, _ = kmsg.ParseACLOperation(f[3])
		var prefixed bool
		if b.Name, prefixed = strings.CutSuffix(f[4], "..."); prefixed {
			b.Pattern = kmsg.ACLResourcePatternTypePrefixed
		}
		if err := b.Check(); err != nil {
			t.Fatal(err)
		}
		all = append(all, b)
	}
	return acl.NewSet(slices.Values(all))
}

func ann() acl.Subject {
	return acl.Subject{Principal: "User:ann", Address: netip.MustParseAddr("10.0.0.1")}
}

func TestWhetherAnnMayDescribeOrders(t *testing.T) {
	for rules, want := range map[string]acl.Verdict{
		"allow ann * describe orders":                        acl.Allowed,
		"allow ann * write orders":                           acl.Allowed,
		"allow * * all *":                                    acl.Allowed,
		"allow ann * read ord...":                            acl.Allowed,
		"allow ann * read orders...":                         acl.Allowed,
		"allow ann 10.0.0.0/24 read orders":                  acl.Allowed,
		"allow ann ::ffff:10.0.0.1 read orders":              acl.Allowed,
		"allow ann * read orders; deny ann * read orders":    acl.Allowed, // a DENY implies nothing
		"allow ann * read orders; deny ann 10.0.0.2 all *":   acl.Allowed,
		"allow ann * read orders; deny * * describe o...":    acl.Denied,
		"allow ann * read orders; deny ann 10.0.0.1 all *":   acl.Denied,
		"allow ann * create orders":                          acl.Denied,
		"allow ann * alterconfigs orders":                    acl.Denied,
		"allow Ann * read orders":                            acl.Denied,
		"allow ann 10.0.0.2 read orders":                     acl.Denied,
		"allow ann * read ord; allow ann * read orders2...":  acl.Unruled,
		"allow ann * read *...; allow ann * describe Orders": acl.Unruled,
	} {
		if got := setOf(t, rules).Decide(ann(), kmsg.ACLOperationDescribe, kmsg.ACLResourceTypeTopic, "orders"); got != want {
			t.Errorf("%s: the verdict is %d, want %d", rules, got, want)
		}
	}
}

func TestWhetherAnnMayWriteToSomeTopic(t *testing.T) {
	for rules, want := range map[string]bool{
		"allow ann * write a":                            true,
		"allow ann * all a...; deny ann * write a":       true,
		"allow ann * write *; deny ann * write a...":     true,
		"allow ann * write ab...; deny ann * write a...": false,
		"allow ann * write a; deny ann * write a":        false,
		"allow ann * write a; deny * * all *":            false,
		"allow ann * read a; allow bob * write a":        false,
	} {
		if got := setOf(t, rules).AllowsSome(ann(), kmsg.ACLOperationWrite, kmsg.ACLResourceTypeTopic); got != want {
			t.Errorf("%s: got %t", rules, got)
		}
	}
}

func TestADecisionAllocatesNothing(t *testing.T) {
	set, who := setOf(t, "allow ann * read o...; deny bob * all *"), ann()
	if n := testing.AllocsPerRun(100, func() { set.Decide(who, kmsg.ACLOperationRead, kmsg.ACLResourceTypeTopic, "orders") }); n != 0 {
		t.Errorf("%v allocations", n)
	}
}
