package server

import (
	"context"
	"slices"
	"strconv"
	"strings"

	"github.com/ottla/ottla/schema/server/internal/store"
)

// This file has the endpoints under /schemas.

func schemaWithID(state *store.State, id int) (store.Schema, error) {
	s, found := state.Schema(id)
	if !found {
		return s, errorf(codeSchemaNotFound, "Schema %d not found.", id)
	}
	return s, nil
}

func schemaInPath(c *call) (store.Schema, error) {
	text := c.request.PathValue("id")
	id, err := strconv.Atoi(text)
	if err != nil {
		return store.Schema{}, errorf(codeSchemaNotFound, "Schema %.40q not found: an id is a number.", text)
	}
	return schemaWithID(c.state, id)
}

// getSchema also finds a schema that is soft-deleted, so that its records stay readable.
func getSchema(ctx context.Context, c *call) (any, error) {
	s, err := schemaInPath(c)
	if err != nil {
		return nil, err
	}
	formatted, err := formattedReply(ctx, c, s, store.Version{})
	if err != nil || !c.flag("fetchMaxId") {
		return formatted, err
	}
	reply := formatted.(schemaReply)
	reply.MaxID = c.state.LastID()
	return reply, nil
}

func listSubjectsOfID(_ context.Context, c *call) (any, error) {
	s, err := schemaInPath(c)
	if err != nil {
		return nil, err
	}
	var subjects []string
	for _, v := range filter(c.state.Uses(s.ID), c.shows) {
		subjects = append(subjects, v.Subject)
	}
	return page(c, slices.Compact(subjects)), nil
}

func listVersionsOfID(_ context.Context, c *call) (any, error) {
	type use struct {
		Subject string `json:"subject"`
		Version int    `json:"version"`
	}
	s, err := schemaInPath(c)
	if err != nil {
		return nil, err
	}
	var uses []use
	for _, v := range filter(c.state.Uses(s.ID), c.shows) {
		uses = append(uses, use{v.Subject, v.Number})
	}
	return page(c, uses), nil
}

func schemasWithGUID(c *call) ([]store.Schema, error) {
	guid := c.request.PathValue("guid")
	schemas := c.state.WithGUID(strings.ToLower(guid))
	if len(schemas) == 0 {
		return nil, errorf(codeSchemaNotFound, "Schema %.40q not found.", guid)
	}
	return schemas, nil
}

func getSchemaByGUID(ctx context.Context, c *call) (any, error) {
	schemas, err := schemasWithGUID(c)
	if err != nil {
		return nil, err
	}
	return formattedReply(ctx, c, schemas[0], store.Version{})
}

func listIDsOfGUID(_ context.Context, c *call) (any, error) {
	type contextID struct {
		Context string `json:"context"`
		ID      int    `json:"id"`
	}
	schemas, err := schemasWithGUID(c)
	var ids []contextID
	for _, s := range schemas {
		ids = append(ids, contextID{".", s.ID})
	}
	return ids, err
}

func listSchemas(_ context.Context, c *call) (any, error) {
	var replies []schemaReply
	for _, subject := range subjectsWithPrefix(c) {
		versions := filter(c.state.Versions(subject), c.shows)
		if c.flag("latestOnly") && len(versions) > 0 {
			versions = versions[len(versions)-1:]
		}
		for _, v := range versions {
			if s, found := c.state.Schema(v.ID); found {
				replies = append(replies, replyFor(s, v))
			}
		}
	}
	return page(c, replies), nil
}
