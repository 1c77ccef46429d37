package server

import (
	"bytes"
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/json"
	"math"
	"slices"
	"strings"

	"github.com/google/uuid"

	"github.com/ottla/ottla/schema/server/internal/compat"
	"github.com/ottla/ottla/schema/server/internal/store"
)

func register(ctx context.Context, c *call) (any, error) {
	request, err := readSchemaRequest(c)
	if err != nil {
		return nil, err
	}
	s, parsed, err := request.parse(ctx, c.state)
	if err != nil {
		return nil, err
	}
	// Serializers register at every start what is there already, and need not queue behind changes for that.
	reply, found := alreadyRegistered(c, request, s)
	if found {
		return reply, nil
	}
	err = c.update(ctx, func() (change store.Change, err error) {
		if len(request.References) > 0 { // What they lead to may have changed since.
			s, parsed, err = request.parse(ctx, c.state)
			if err != nil {
				return change, err
			}
		}
		reply, found = alreadyRegistered(c, request, s)
		if !found {
			reply, change, err = newVersion(ctx, c, request, s, parsed)
		}
		return change, err
	})
	return reply, err
}

func alreadyRegistered(c *call, request schemaRequest, s store.Schema) (schemaReply, bool) {
	old, at, found := findInSubject(c.state, c.subject, s, isLive)
	return replyFor(old, at), found && cmp.Or(request.ID, at.ID) == at.ID && cmp.Or(request.Version, at.Number) == at.Number
}

// newVersion returns the change that adds s to the subject.
func newVersion(ctx context.Context, c *call, request schemaRequest, s store.Schema, parsed *compat.Schema) (reply schemaReply, change store.Change, err error) {
	if err := checkMode(c, request); err != nil {
		return reply, change, err
	}
	if live := filter(c.state.Versions(c.subject), isLive); len(live) > 0 && !request.isImport() {
		messages, err := incompatibilities(ctx, c, parsed, live)
		if err != nil {
			return reply, change, err
		}
		if len(messages) > 0 {
			return reply, change, errorf(codeIncompatible, "The schema is incompatible with an earlier schema of subject '%s', whose level is %s: %s",
				c.subject, settingsInForce(c.state, c.subject).Compatibility, strings.Join(messages, "; "))
		}
		previous, _ := c.state.Schema(live[len(live)-1].ID)
		s = inherit(s, previous)
	}
	s, isNew, err := withID(c.state, s, request)
	if err != nil {
		return reply, change, err
	}
	if isNew {
		change.Schemas = append(change.Schemas, s)
	}
	change.Versions, err = versionEntries(c, s.ID, request)
	if err != nil {
		return reply, change, err
	}
	return replyFor(s, change.Versions[0]), change, nil
}

func checkMode(c *call, request schemaRequest) error {
	switch importing := settingsInForce(c.state, c.subject).Mode == modeImport; {
	case request.isImport() && !importing:
		return errorf(codeNotPermitted, "Subject '%s' is not in import mode, so the registry chooses the id.", c.subject)
	case !request.isImport() && importing:
		return errorf(codeNotPermitted, "Subject '%s' is in import mode, so a schema must come with its id.", c.subject)
	}
	return checkWritable(c.state, c.subject)
}

// withID returns s as it is stored already, under any subject, or else with a new id and GUID.
func withID(state *store.State, s store.Schema, request schemaRequest) (_ store.Schema, isNew bool, err error) {
	for _, old := range state.WithDigest(s.Digest) {
		if isSame(old, s) && cmp.Or(request.ID, old.ID) == old.ID {
			return old, false, nil
		}
	}
	s.ID, s.GUID = request.ID, guidOf(s)
	if !request.isImport() {
		if state.LastID() == math.MaxInt32 {
			return s, false, errorf(codeNotPermitted, "The highest id is taken, so further schemas can only be imported.")
		}
		s.ID = state.LastID() + 1
		return s, true, nil
	}
	// Records may still carry a removed id, so only the schema that had it can have it again.
	if old, found := state.Schema(s.ID); found || old.Removed && old.Digest != s.Digest {
		return s, false, errorf(codeNotPermitted, "The id %d has been given to another schema.", s.ID)
	}
	if request.GUID == "" {
		return s, true, nil
	}
	guid, err := uuid.Parse(request.GUID)
	if err != nil {
		return s, false, errorf(codeInvalidSchema, "The guid %.40q is not a UUID.", request.GUID)
	}
	s.GUID = guid.String()
	if slices.ContainsFunc(state.WithGUID(s.GUID), func(old store.Schema) bool { return !isSame(old, s) }) {
		return s, false, errorf(codeNotPermitted, "The guid %s has been given to another schema.", s.GUID)
	}
	return s, true, nil
}

// versionEntries returns the subject's new version, and then any that it replaces.
func versionEntries(c *call, id int, request schemaRequest) ([]store.Version, error) {
	versions := c.state.Versions(c.subject)
	last := 0
	if len(versions) > 0 {
		last = versions[len(versions)-1].Number
	}
	if request.Version == 0 && last == math.MaxInt32 {
		return nil, errorf(codeNotPermitted, "Subject '%s' has reached the highest version.", c.subject)
	}
	number := cmp.Or(request.Version, last+1)
	if number != last+1 && !request.isImport() {
		return nil, errorf(codeInvalidSchema, "The next version of subject '%s' is %d, not %d.", c.subject, last+1, number)
	}
	if old, found := c.state.Version(c.subject, number); found && old.ID != id {
		return nil, errorf(codeNotPermitted, "Version %d of subject '%s' holds another schema.", number, c.subject)
	}
	entries := []store.Version{{Subject: c.subject, Number: number, ID: id, Status: store.Live}}
	for _, v := range versions {
		// A schema that comes back takes the place of its soft-deleted self, as in Confluent's registry.
		if v.ID == id && !isLive(v) && v.Number < number && len(c.state.Referrers(v)) == 0 {
			v.Status = store.Removed
			entries = append(entries, v)
		}
	}
	return entries, nil
}

// inherit gives s the metadata and the rules of another, where it has none of its own.
func inherit(s, from store.Schema) store.Schema {
	if s.Metadata == nil {
		s.Metadata = from.Metadata
	}
	if s.RuleSet == nil {
		s.RuleSet = from.RuleSet
	}
	return s
}

// isSame reports whether two schemas may share an id. Equal texts count even
// if their digests differ, as they would if a later release computed those otherwise.
func isSame(a, b store.Schema) bool {
	return (a.Digest == b.Digest || a.Type == b.Type && a.Text == b.Text) &&
		slices.Equal(sortedReferences(a), sortedReferences(b)) && bytes.Equal(a.Metadata, b.Metadata) && bytes.Equal(a.RuleSet, b.RuleSet)
}

func sortedReferences(s store.Schema) []store.Reference {
	return slices.SortedFunc(slices.Values(s.References), func(a, b store.Reference) int { return cmp.Compare(a.Name, b.Name) })
}

// guidOf depends on nothing but what isSame compares, so a schema has the same GUID in every Ottla registry.
func guidOf(s store.Schema) string {
	identity, _ := json.Marshal([]any{s.Digest, sortedReferences(s), s.Metadata, s.RuleSet}) // Its parts have been decoded from JSON.
	const customVersion = 8
	return uuid.NewHash(sha256.New(), uuid.Nil, identity, customVersion).String()
}
