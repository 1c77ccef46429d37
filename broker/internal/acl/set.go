package acl

import (
	"iter"
	"net/netip"
	"slices"

	"github.com/twmb/franz-go/pkg/kmsg"
)

// Set is some bindings, indexed so that a decision costs a few look-ups and no
// allocation however many there are. It is never modified. The zero value is empty.
type Set struct {
	rules         map[pattern][]rule
	prefixLengths []int // They ascend.
}

type pattern struct {
	kind     kmsg.ACLResourceType
	prefixed bool
	name     string
}

type rule struct {
	principal string
	hosts     netip.Prefix
	anyHost   bool
	operation kmsg.ACLOperation
	allow     bool
}

// Subject is who asks, and from where.
type Subject struct {
	Principal string
	Address   netip.Addr
}

// Verdict is what the bindings say about a request.
type Verdict int

// A resource that no binding names is Unruled, whoever asks.
const (
	Unruled Verdict = iota
	Denied
	Allowed
)

// NewSet indexes bindings.
func NewSet(bindings iter.Seq[Binding]) Set {
	s := Set{rules: map[pattern][]rule{}}
	for b := range bindings {
		p := pattern{b.Kind, b.Pattern == kmsg.ACLResourcePatternTypePrefixed, b.Name}
		hosts, _ := parseHost(b.Host)
		s.rules[p] = append(s.rules[p], rule{b.Principal, hosts, b.Host == wildcard, b.Operation, b.Permission == kmsg.ACLPermissionTypeAllow})
		if p.prefixed {
			s.prefixLengths = append(s.prefixLengths, len(b.Name))
		}
	}
	slices.Sort(s.prefixLengths)
	s.prefixLengths = slices.Compact(s.prefixLengths)
	return s
}

// Decide lets any DENY win over every ALLOW.
func (s Set) Decide(who Subject, op kmsg.ACLOperation, kind kmsg.ACLResourceType, name string) Verdict {
	t := tally{who: who, op: op}
	t.count(s.rules[pattern{kind, false, name}])
	s.countWider(&t, kind, name)
	return t.verdict()
}

// countWider counts the wildcard and the prefixes of name.
func (s Set) countWider(t *tally, kind kmsg.ACLResourceType, name string) {
	t.count(s.rules[pattern{kind, false, wildcard}])
	for _, length := range s.prefixLengths {
		if length > len(name) {
			break
		}
		t.count(s.rules[pattern{kind, true, name[:length]}])
	}
}

// AllowsSome reports whether the operation is allowed on any resource of a kind, existing or not.
func (s Set) AllowsSome(who Subject, op kmsg.ACLOperation, kind kmsg.ACLResourceType) bool {
	for p, rules := range s.rules {
		if p.kind != kind {
			continue
		}
		t := tally{who: who, op: op}
		t.count(rules)
		if t.allowed {
			s.countWider(&t, kind, p.name)
			if !t.denied {
				return true
			}
		}
	}
	return false
}

type tally struct {
	who                    Subject
	op                     kmsg.ACLOperation
	ruled, allowed, denied bool
}

func (t *tally) count(rules []rule) {
	t.ruled = t.ruled || len(rules) > 0
	for i := range rules {
		r := &rules[i]
		if r.principal != t.who.Principal && r.principal != anyUser || !r.anyHost && !r.hosts.Contains(t.who.Address) {
			continue
		}
		named := r.operation == t.op || r.operation == kmsg.ACLOperationAll
		t.allowed = t.allowed || r.allow && (named || implies(r.operation, t.op))
		t.denied = t.denied || !r.allow && named
	}
}

func (t *tally) verdict() Verdict {
	switch {
	case !t.ruled:
		return Unruled
	case t.allowed && !t.denied:
		return Allowed
	}
	return Denied
}

// implies holds for ALLOW only: whoever may use a thing may see it.
func implies(granted, wanted kmsg.ACLOperation) bool {
	switch granted {
	case kmsg.ACLOperationRead, kmsg.ACLOperationWrite, kmsg.ACLOperationDelete, kmsg.ACLOperationAlter:
		return wanted == kmsg.ACLOperationDescribe
	case kmsg.ACLOperationAlterConfigs:
		return wanted == kmsg.ACLOperationDescribeConfigs
	}
	return false
}
