package server

import (
	"context"
	"slices"

	"github.com/ottla/ottla/schema/server/internal/store"
)

func deleteSubject(ctx context.Context, c *call) (any, error) {
	var versions []store.Version
	err := c.update(ctx, func() (store.Change, error) {
		versions = c.state.Versions(c.subject)
		hasLive := slices.ContainsFunc(versions, isLive)
		switch permanent := c.flag("permanent"); {
		case len(versions) == 0:
			return store.Change{}, errNoSubject(c.subject)
		case permanent && hasLive:
			return store.Change{}, errorf(codeSubjectNotSoftDeleted, "Subject '%s' must be deleted before it can be deleted permanently.", c.subject)
		case permanent:
			return deletion(c, versions, store.Removed)
		case !hasLive:
			return store.Change{}, errorf(codeSubjectSoftDeleted, "Subject '%s' is already soft-deleted. Add permanent=true to remove it.", c.subject)
		}
		versions = filter(versions, isLive)
		return deletion(c, versions, store.SoftDeleted)
	})
	return numbersOf(versions), err
}

func deleteVersion(ctx context.Context, c *call) (any, error) {
	number, err := numberInPath(c)
	if err != nil {
		return nil, err
	}
	permanent := c.flag("permanent")
	shown := anyVersion
	if number == latest && !permanent {
		shown = isLive
	}
	var v store.Version
	err = c.update(ctx, func() (change store.Change, err error) {
		v, err = findVersion(c.state, c.subject, number, shown)
		switch {
		case err != nil:
			return change, err
		case permanent && isLive(v):
			return change, errorf(codeVersionNotSoftDeleted, "Version %d of subject '%s' must be deleted before it can be deleted permanently.", v.Number, c.subject)
		case permanent:
			return deletion(c, []store.Version{v}, store.Removed)
		case !isLive(v):
			return change, errorf(codeVersionSoftDeleted, "Version %d of subject '%s' is already soft-deleted. Add permanent=true to remove it.", v.Number, c.subject)
		}
		return deletion(c, []store.Version{v}, store.SoftDeleted)
	})
	return v.Number, err
}

// deletion returns the change that gives some of the subject's versions a status.
func deletion(c *call, versions []store.Version, status store.Status) (change store.Change, err error) {
	if err := checkWritable(c.state, c.subject); err != nil {
		return change, err
	}
	going := map[store.Version]bool{}
	for _, v := range versions {
		going[v] = true
	}
	// A soft-deleted schema still reads its records, so it keeps what it refers to from being removed.
	remains := func(v store.Version) bool { return !going[v] && (isLive(v) || status == store.Removed) }
	for _, v := range versions {
		for _, referrer := range c.state.Referrers(v) {
			if uses := filter(c.state.Uses(referrer.ID), remains); len(uses) > 0 {
				return change, errorf(codeReferenceExists, "Version %d of subject '%s' is referred to by version %d of subject '%s', which must go first.",
					v.Number, v.Subject, uses[0].Number, uses[0].Subject)
			}
		}
		if status == store.Removed && !slices.ContainsFunc(c.state.Uses(v.ID), remains) {
			s, _ := c.state.Schema(v.ID)
			change.Schemas = append(change.Schemas, store.Schema{ID: v.ID, Digest: s.Digest, Removed: true})
		}
		v.Status = status
		change.Versions = append(change.Versions, v)
	}
	// As in Confluent's registry, a subject's settings go with its last version.
	unset := store.Settings{Subject: c.subject}
	if status == store.SoftDeleted && !slices.ContainsFunc(c.state.Versions(c.subject), remains) && c.state.Settings(c.subject) != unset {
		change.Settings = append(change.Settings, unset)
	}
	return change, nil
}
