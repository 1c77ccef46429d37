package controller

// Who may log in, and what they may do. Keys are digests, since names can hold any text.

import (
	"context"
	"crypto/sha256"
	"fmt"
	"iter"
	"maps"
	"slices"

	"github.com/ottla/ottla/broker/internal/acl"
	"github.com/ottla/ottla/broker/internal/auth"
	"github.com/ottla/ottla/broker/internal/quota"
	"github.com/ottla/ottla/broker/internal/store"
	"github.com/ottla/ottla/protocol"
)

const (
	aclsDir  = "acls"
	usersDir = "users"

	maxACLs  = 100_000
	maxUsers = 100_000
)

// User is a SCRAM user. One without credentials counts as deleted.
type User struct {
	Name string `json:"name"`
	// Credentials are by mechanism.
	Credentials map[string]auth.Credential `json:"credentials,omitempty"`
	// Initial marks a user from the settings. Its entry outlives a deletion, or the next start would undo that.
	Initial bool `json:"initial,omitempty"`
}

// Access is the ACLs, the users and the client quotas at one moment. It is never modified.
type Access struct {
	Rules  acl.Set
	Quotas quota.Set
	acls   map[string]versioned[acl.Binding]
	users  map[string]versioned[User]
	quotas map[string]versioned[quotaRecord]
}

type versioned[T any] struct {
	value   T
	version store.Version
}

// Access returns the cluster's ACLs, users and client quotas.
func (v *View) Access() *Access { return v.nodeState().access }

// ACLs returns every ACL, in no order.
func (a *Access) ACLs() iter.Seq[acl.Binding] { return valuesOf(a.acls) }

// Users returns every user, in no order.
func (a *Access) Users() iter.Seq[User] { return valuesOf(a.users) }

// User returns the zero value for a name that is not known.
func (a *Access) User(name string) User { return a.users[userKey(name)].value }

func valuesOf[T any](entries map[string]versioned[T]) iter.Seq[T] {
	return func(yield func(T) bool) {
		for _, e := range entries {
			if !yield(e.value) {
				return
			}
		}
	}
}

func digestKey(dir string, content []byte) string {
	sum := sha256.Sum256(content)
	return fmt.Sprintf("%s/%x", dir, sum[:20])
}

func userKey(name string) string { return digestKey(usersDir, []byte(name)) }

func aclKey(b acl.Binding) string {
	return digestKey(aclsDir, fmt.Appendf(nil, "%d %q %d %q %q %d %d", b.Kind, b.Name, b.Pattern, b.Principal, b.Host, b.Operation, b.Permission))
}

// applyAccess takes all the entries of a change, so that the maps are copied and indexed once.
func (d *draft) applyAccess(entries []store.Entry) (err error) {
	next := *d.nodes.access
	var usersChanged bool
	next.acls, d.ACLsChanged, err = withEntries(next.acls, aclsDir, entries)
	if err != nil {
		return err
	}
	next.users, usersChanged, err = withEntries(next.users, usersDir, entries)
	if err != nil {
		return err
	}
	quotasChanged, err := next.applyQuotas(entries)
	if err != nil {
		return err
	}
	if d.ACLsChanged {
		next.Rules = acl.NewSet(next.ACLs())
	}
	if d.ACLsChanged || usersChanged || quotasChanged {
		d.nodes.access = &next
	}
	return nil
}

func withEntries[T any](known map[string]versioned[T], dir string, entries []store.Entry) (_ map[string]versioned[T], changed bool, _ error) {
	for _, e := range entries {
		if in, _ := store.Split(e.Key); in != dir {
			continue
		}
		if !changed {
			own := make(map[string]versioned[T], len(known))
			maps.Copy(own, known)
			known, changed = own, true
		}
		value, err := decode[T](e)
		if err != nil {
			return nil, false, err
		}
		known[e.Key] = (versioned[T]{value, e.Version})
		if e.Version == store.Absent {
			delete(known, e.Key)
		}
	}
	return known, changed, nil
}

func putSecret(key string, version store.Version, value any) store.Op {
	op := put(key, version, value)
	op.Secret = true
	return op
}

// CreateACLs stores those of the bindings that are new. The caller has checked them.
func (e *Editor) CreateACLs(ctx context.Context, bindings []acl.Binding) error {
	return e.decide(ctx, func() ([]store.Op, error) {
		known, added := e.view.Access().acls, map[string]store.Op{}
		for _, b := range bindings {
			if key := aclKey(b); known[key].version == store.Absent {
				added[key] = putSecret(key, store.Absent, b)
			}
		}
		if len(added) > 0 && len(known)+len(added) > maxACLs {
			return nil, fmt.Errorf("a cluster holds at most %d ACLs; prefixed ones cover many resources: %w", maxACLs, protocol.ErrPolicyViolation)
		}
		return slices.Collect(maps.Values(added)), nil
	})
}

// DeleteACLs returns, for each filter, the deleted ACLs that it was the first to match.
func (e *Editor) DeleteACLs(ctx context.Context, filters []acl.Filter) (deleted [][]acl.Binding, err error) {
	err = e.decide(ctx, func() (ops []store.Op, _ error) {
		deleted = make([][]acl.Binding, len(filters))
		for key, entry := range e.view.Access().acls {
			if i := slices.IndexFunc(filters, func(f acl.Filter) bool { return f.Matches(entry.value) }); i >= 0 {
				deleted[i] = append(deleted[i], entry.value)
				ops = append(ops, store.Op{Key: key, Version: entry.version, Delete: true})
			}
		}
		return ops, nil
	})
	return deleted, err
}

// AlterUser lets edit change a copy of a user, who may be new.
func (e *Editor) AlterUser(ctx context.Context, name string, edit func(*User) error) error {
	return e.decide(ctx, func() ([]store.Op, error) {
		users, key := e.view.Access().users, userKey(name)
		old := users[key]
		user := User{Name: name, Credentials: map[string]auth.Credential{}, Initial: old.value.Initial}
		maps.Copy(user.Credentials, old.value.Credentials)
		switch err := edit(&user); {
		case err != nil:
			return nil, err
		case len(user.Credentials) == 0 && !user.Initial:
			return []store.Op{{Key: key, Version: old.version, Delete: true}}, nil
		case old.version == store.Absent && len(users) >= maxUsers:
			return nil, fmt.Errorf("a cluster holds at most %d users: %w", maxUsers, protocol.ErrPolicyViolation)
		}
		return []store.Op{putSecret(key, old.version, user)}, nil
	})
}
