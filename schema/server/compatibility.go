package server

import (
	"context"
	"fmt"
	"slices"

	"github.com/ottla/ottla/schema/server/internal/compat"
	"github.com/ottla/ottla/schema/server/internal/store"
)

// level says what a new schema is checked against.
type level struct {
	backward   bool // The new schema must read what the old one wrote.
	forward    bool // The old schema must read what the new one writes.
	transitive bool // That holds for every old schema, not only the newest.
}

const defaultLevel = "BACKWARD"

var levels = map[string]level{
	"NONE":                {},
	"BACKWARD":            {backward: true},
	"BACKWARD_TRANSITIVE": {backward: true, transitive: true},
	"FORWARD":             {forward: true},
	"FORWARD_TRANSITIVE":  {forward: true, transitive: true},
	"FULL":                {backward: true, forward: true},
	"FULL_TRANSITIVE":     {backward: true, forward: true, transitive: true},
}

// incompatibilities says why the subject's level does not let proposed follow versions, which
// are oldest first. It stops at the newest version that is in the way.
func incompatibilities(ctx context.Context, c *call, proposed *compat.Schema, versions []store.Version) (messages []string, err error) {
	rule := levels[settingsInForce(c.state, c.subject).Compatibility]
	if rule == (level{}) {
		return nil, nil
	}
	for _, v := range slices.Backward(versions) {
		stored, err := schemaWithID(c.state, v.ID)
		if err != nil {
			return nil, err
		}
		old, err := parse(ctx, c.state, stored)
		if err != nil {
			return nil, err
		}
		if rule.backward {
			for _, problem := range compat.Check(proposed, old) {
				messages = append(messages, fmt.Sprintf("reading version %d with the new schema: %s", v.Number, problem))
			}
		}
		if rule.forward {
			for _, problem := range compat.Check(old, proposed) {
				messages = append(messages, fmt.Sprintf("reading the new schema with version %d: %s", v.Number, problem))
			}
		}
		if len(messages) > 0 || !rule.transitive {
			break
		}
	}
	return messages, nil
}

func checkCompatibility(ctx context.Context, c *call) (any, error) {
	type verdict struct {
		Compatible bool     `json:"is_compatible"`
		Messages   []string `json:"messages,omitzero"`
	}
	request, err := readSchemaRequest(c)
	if err != nil {
		return nil, err
	}
	versions, err := versionsToCheck(c)
	if err != nil {
		return nil, err
	}
	_, proposed, err := request.parse(ctx, c.state)
	if err != nil {
		return nil, err
	}
	messages, err := incompatibilities(ctx, c, proposed, versions)
	reply := verdict{Compatible: len(messages) == 0}
	if c.flag("verbose") {
		reply.Messages = append([]string{}, messages...)
	}
	return reply, err
}

// versionsToCheck returns the version in the path, or else all. Anything may be a subject's first version.
func versionsToCheck(c *call) ([]store.Version, error) {
	live := filter(c.state.Versions(c.subject), isLive)
	if c.request.PathValue("version") == "" {
		return live, nil
	}
	number, err := numberInPath(c)
	if err != nil || number == latest && len(live) == 0 {
		return nil, err
	}
	v, err := findVersion(c.state, c.subject, number, isLive)
	return []store.Version{v}, err
}
