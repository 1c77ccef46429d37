// Package acl decides what a principal may do, by the rules of Kafka's
// StandardAuthorizer. It does no I/O.
package acl

import (
	"errors"
	"fmt"
	"net/netip"
	"strings"
	"unicode/utf8"

	"github.com/twmb/franz-go/pkg/kmsg"
)

const (
	// ClusterName is the name of the one resource of the kind Cluster.
	ClusterName = "kafka-cluster"

	wildcard = "*"
	anyUser  = "User:*"
	maxText  = 4096
)

// Binding is one ACL: a rule for the resources that a pattern names.
type Binding struct {
	Kind       kmsg.ACLResourceType        `json:"kind"`
	Name       string                      `json:"name"`
	Pattern    kmsg.ACLResourcePatternType `json:"pattern"`
	Principal  string                      `json:"principal"`
	Host       string                      `json:"host"`
	Operation  kmsg.ACLOperation           `json:"operation"`
	Permission kmsg.ACLPermissionType      `json:"permission"`
}

// Check says why a binding cannot be stored.
func (b Binding) Check() error {
	_, hostIsAddress := parseHost(b.Host)
	switch {
	case b.Kind < kmsg.ACLResourceTypeTopic || b.Kind > kmsg.ACLResourceTypeUser:
		return fmt.Errorf("an ACL cannot have the resource type %s", b.Kind)
	case b.Pattern != kmsg.ACLResourcePatternTypeLiteral && b.Pattern != kmsg.ACLResourcePatternTypePrefixed:
		return fmt.Errorf("an ACL's pattern is LITERAL or PREFIXED, not %s", b.Pattern)
	case b.Operation < kmsg.ACLOperationAll || b.Operation > lastOperation:
		return fmt.Errorf("an ACL cannot have the operation %s", b.Operation)
	case b.Permission != kmsg.ACLPermissionTypeAllow && b.Permission != kmsg.ACLPermissionTypeDeny:
		return fmt.Errorf("an ACL's permission is ALLOW or DENY, not %s", b.Permission)
	case b.Name == "" || max(len(b.Name), len(b.Principal)) > maxText || !utf8.ValidString(b.Name) || !utf8.ValidString(b.Principal):
		return fmt.Errorf("an ACL's resource name and principal are UTF-8 text of 1 to %d bytes", maxText)
	case b.Kind == kmsg.ACLResourceTypeCluster && b.Name != ClusterName:
		return errors.New("the cluster's resource name is " + ClusterName)
	case !strings.Contains(b.Principal, ":"):
		return fmt.Errorf("the principal %.200q lacks its type: write User:NAME", b.Principal)
	case b.Host != wildcard && !hostIsAddress:
		// A name would match no client, and so a DENY would deny nothing.
		return fmt.Errorf("an ACL's host is *, an IP address or a CIDR range, not %.200q", b.Host)
	}
	return nil
}

// lastOperation is TWO_PHASE_COMMIT, which kmsg has no name for.
const lastOperation kmsg.ACLOperation = 15

func parseHost(host string) (netip.Prefix, bool) {
	if ip, err := netip.ParseAddr(host); err == nil {
		ip = ip.Unmap()
		return netip.PrefixFrom(ip, ip.BitLen()), ip.Zone() == ""
	}
	prefix, err := netip.ParsePrefix(host)
	return prefix, err == nil
}

// covers reports whether the binding's pattern takes in a resource's name.
func (b Binding) covers(name string) bool {
	if b.Pattern == kmsg.ACLResourcePatternTypePrefixed {
		return strings.HasPrefix(name, b.Name)
	}
	return b.Name == name || b.Name == wildcard
}

// Filter selects bindings. A nil text matches any.
type Filter struct {
	Kind       kmsg.ACLResourceType
	Name       *string
	Pattern    kmsg.ACLResourcePatternType
	Principal  *string
	Host       *string
	Operation  kmsg.ACLOperation
	Permission kmsg.ACLPermissionType
}

// Check says why a filter cannot be applied.
func (f Filter) Check() error {
	if f.Kind < kmsg.ACLResourceTypeAny || f.Kind > kmsg.ACLResourceTypeUser ||
		f.Pattern < kmsg.ACLResourcePatternTypeAny || f.Pattern > kmsg.ACLResourcePatternTypePrefixed ||
		f.Operation < kmsg.ACLOperationAny || f.Operation > lastOperation ||
		f.Permission < kmsg.ACLPermissionTypeAny || f.Permission > kmsg.ACLPermissionTypeAllow {
		return errors.New("the filter has an unknown resource type, pattern type, operation or permission; ANY matches all")
	}
	return nil
}

// Matches reports whether the filter selects b.
func (f Filter) Matches(b Binding) bool {
	is := func(want *string, got string) bool { return want == nil || *want == got }
	named := is(f.Name, b.Name) && (f.Pattern == kmsg.ACLResourcePatternTypeAny || f.Pattern == b.Pattern)
	if f.Pattern == kmsg.ACLResourcePatternTypeMatch {
		named = f.Name == nil || b.covers(*f.Name)
	}
	return named && is(f.Principal, b.Principal) && is(f.Host, b.Host) &&
		(f.Kind == kmsg.ACLResourceTypeAny || f.Kind == b.Kind) &&
		(f.Operation == kmsg.ACLOperationAny || f.Operation == b.Operation) &&
		(f.Permission == kmsg.ACLPermissionTypeAny || f.Permission == b.Permission)
}
