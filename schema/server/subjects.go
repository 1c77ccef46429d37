package server

import (
	"context"
	"encoding/json"
	"slices"
	"strconv"
	"strings"

	"github.com/ottla/ottla/schema/server/internal/store"
)

// This file has the endpoints under /subjects that only look.

// latest stands for a subject's newest version, in a path or a reference.
const latest = -1

func errNoSubject(subject string) error {
	return errorf(codeSubjectNotFound, "Subject '%s' not found.", subject)
}

// subjectsWithPrefix heeds the parameter subjectPrefix, which may begin with the default context or with any.
func subjectsWithPrefix(c *call) []string {
	prefix := strings.TrimPrefix(strings.TrimPrefix(c.query.Get("subjectPrefix"), ":*:"), ":.:")
	return slices.DeleteFunc(c.state.Subjects(), func(subject string) bool { return !strings.HasPrefix(subject, prefix) })
}

func listSubjects(_ context.Context, c *call) (any, error) {
	hidden := func(subject string) bool {
		if slices.ContainsFunc(c.state.Versions(subject), isLive) {
			return c.flag("deletedOnly")
		}
		return !c.flag("deleted") && !c.flag("deletedOnly")
	}
	return page(c, slices.DeleteFunc(subjectsWithPrefix(c), hidden)), nil
}

func listVersions(_ context.Context, c *call) (any, error) {
	versions := c.state.Versions(c.subject)
	if !slices.ContainsFunc(versions, isLive) && !slices.ContainsFunc(versions, c.shows) {
		return nil, errNoSubject(c.subject)
	}
	return page(c, numbersOf(filter(versions, c.shows))), nil
}

func numbersOf(versions []store.Version) (numbers []int) {
	for _, v := range versions {
		numbers = append(numbers, v.Number)
	}
	return numbers
}

func numberInPath(c *call) (int, error) {
	text := strings.TrimSpace(c.request.PathValue("version"))
	if strings.EqualFold(text, "latest") {
		return latest, nil
	}
	number, err := strconv.ParseInt(text, 10, 32)
	if err != nil || number < 1 && number != latest {
		return 0, errorf(codeInvalidVersion, `The version %.40q is not valid: give a number from 1 to 2147483647, or "latest".`, text)
	}
	return int(number), nil
}

// findVersion returns one of a subject's versions, among those that shown accepts.
func findVersion(state *store.State, subject string, number int, shown func(store.Version) bool) (store.Version, error) {
	if v, found := state.Version(subject, number); found && shown(v) {
		return v, nil
	}
	versions := filter(state.Versions(subject), shown)
	switch {
	case len(versions) == 0:
		return store.Version{}, errNoSubject(subject)
	case number == latest:
		return versions[len(versions)-1], nil
	}
	return store.Version{}, errorf(codeVersionNotFound, "Version %d not found.", number)
}

func anyVersion(store.Version) bool { return true }

func versionInPath(c *call, shown func(store.Version) bool) (store.Version, error) {
	number, err := numberInPath(c)
	if err != nil {
		return store.Version{}, err
	}
	return findVersion(c.state, c.subject, number, shown)
}

func getVersion(ctx context.Context, c *call) (any, error) {
	v, err := versionInPath(c, c.shows)
	if err != nil {
		return nil, err
	}
	s, err := schemaWithID(c.state, v.ID)
	if err != nil {
		return nil, err
	}
	return formattedReply(ctx, c, s, v)
}

// getVersionWithMetadata finds the newest version whose metadata has each key with its value.
func getVersionWithMetadata(ctx context.Context, c *call) (any, error) {
	keys, values := c.query["key"], c.query["value"]
	versions := filter(c.state.Versions(c.subject), c.shows)
	if len(versions) == 0 {
		return nil, errNoSubject(c.subject)
	}
	for _, v := range slices.Backward(versions) {
		s, matches := c.state.Schema(v.ID)
		var metadata struct{ Properties map[string]string }
		_ = json.Unmarshal(s.Metadata, &metadata) // Metadata of another shape has no properties.
		for i, key := range keys {
			value, has := metadata.Properties[key]
			matches = matches && has && i < len(values) && value == values[i]
		}
		if matches {
			return formattedReply(ctx, c, s, v)
		}
	}
	return nil, errorf(codeSchemaNotFound, "Schema not found.")
}

func listReferrers(_ context.Context, c *call) (any, error) {
	v, err := versionInPath(c, anyVersion)
	if err != nil {
		return nil, err
	}
	var ids []int
	for _, referrer := range c.state.Referrers(v) {
		if slices.ContainsFunc(c.state.Uses(referrer.ID), isLive) {
			ids = append(ids, referrer.ID)
		}
	}
	return page(c, ids), nil
}

func lookUp(ctx context.Context, c *call) (any, error) {
	request, err := readSchemaRequest(c)
	if err != nil {
		return nil, err
	}
	if !slices.ContainsFunc(c.state.Versions(c.subject), c.shows) {
		return nil, errNoSubject(c.subject)
	}
	wanted, _, err := request.parse(ctx, c.state)
	if err != nil {
		return nil, err
	}
	s, v, found := findInSubject(c.state, c.subject, wanted, c.shows)
	if !found {
		return nil, errorf(codeSchemaNotFound, "Schema not found.")
	}
	return formattedReply(ctx, c, s, v)
}

// findInSubject returns the newest version that holds wanted. What wanted leaves out
// may be anything: serializers send no metadata, and Java's writes out the Avro types that were references.
func findInSubject(state *store.State, subject string, wanted store.Schema, shown func(store.Version) bool) (store.Schema, store.Version, bool) {
	for _, v := range slices.Backward(filter(state.Versions(subject), shown)) {
		s, _ := state.Schema(v.ID)
		filled := inherit(wanted, s)
		if len(filled.References) == 0 {
			filled.References = s.References
		}
		if isSame(filled, s) {
			return s, v, true
		}
	}
	return store.Schema{}, store.Version{}, false
}
