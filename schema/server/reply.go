package server

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"

	"github.com/ottla/ottla/protocol"
	"github.com/ottla/ottla/schema"
	"github.com/ottla/ottla/schema/server/internal/store"
)

// These are Confluent's error codes. The first three digits of each are the HTTP status.
const (
	codeForbidden             = 40301
	codeSubjectNotFound       = 40401
	codeVersionNotFound       = 40402
	codeSchemaNotFound        = 40403
	codeSubjectSoftDeleted    = 40404
	codeSubjectNotSoftDeleted = 40405
	codeVersionSoftDeleted    = 40406
	codeVersionNotSoftDeleted = 40407
	codeNoSubjectConfig       = 40408
	codeNoSubjectMode         = 40409
	codeIncompatible          = 409
	codeInvalidSchema         = 42201
	codeInvalidVersion        = 42202
	codeInvalidLevel          = 42203
	codeInvalidMode           = 42204
	codeNotPermitted          = 42205
	codeReferenceExists       = 42206
	codeInvalidSubject        = 42208
	codeSchemaTooLarge        = 42209
	codeStoreError            = 50001
	codeTimeout               = 50002
)

// apiError is the body of a refusal.
type apiError struct {
	Code    int    `json:"error_code"`
	Message string `json:"message"`
}

func (e *apiError) Error() string { return e.Message }

func errorf(code int, format string, args ...any) error {
	return &apiError{code, fmt.Sprintf(format, args...)}
}

// asAPIError takes any error without a code for a failure of the store.
func asAPIError(err error) *apiError {
	if refusal, ok := errors.AsType[*apiError](err); ok {
		return refusal
	}
	switch {
	case errors.Is(err, protocol.ErrTopicAuthorizationFailed), errors.Is(err, protocol.ErrClusterAuthorizationFailed):
		return &apiError{codeForbidden, "The broker's ACLs refuse this. On the registry's topic, looking needs Read, a change also Write, and the first change Create: " + err.Error()}
	case errors.Is(err, store.ErrFull):
		return &apiError{codeNotPermitted, err.Error()}
	case errors.Is(err, context.DeadlineExceeded):
		return &apiError{codeTimeout, "The operation timed out, and a change may yet be stored: " + err.Error()}
	}
	return &apiError{codeStoreError, "The store failed: " + err.Error()}
}

func writeError(w http.ResponseWriter, err error) {
	refusal := asAPIError(err)
	status := refusal.Code
	if status >= 1000 {
		status /= 100
	}
	writeHeader(w, status)
	writeJSON(w, refusal)
}

// schemaText is a reply that is sent as it is.
type schemaText string

func writeReply(w http.ResponseWriter, reply any) {
	writeHeader(w, http.StatusOK)
	switch reply := reply.(type) {
	case schemaText:
		_, _ = io.WriteString(w, string(reply))
	case []schemaReply: // It can hold the whole registry, so it is encoded a schema at a time.
		_, _ = io.WriteString(w, "[")
		for i, one := range reply {
			if i > 0 {
				_, _ = io.WriteString(w, ",")
			}
			writeJSON(w, one)
		}
		_, _ = io.WriteString(w, "]")
	default:
		writeJSON(w, reply)
	}
}

func writeHeader(w http.ResponseWriter, status int) {
	w.Header().Set("Content-Type", contentType)
	w.Header().Set("X-Content-Type-Options", "nosniff")
	w.WriteHeader(status)
}

// writeJSON ignores errors, since every reply can be encoded and only a client that has left can make it fail.
func writeJSON(w io.Writer, value any) {
	text, _ := json.Marshal(value)
	_, _ = w.Write(text)
}

// schemaReply is a schema, with whichever of its names the endpoint gives.
type schemaReply struct {
	Subject    string            `json:"subject,omitempty"`
	Version    int               `json:"version,omitempty"`
	ID         int               `json:"id,omitempty"`
	GUID       string            `json:"guid,omitempty"`
	Type       string            `json:"schemaType,omitempty"` // Avro is left out, as older clients expect.
	References []store.Reference `json:"references,omitempty"`
	Metadata   json.RawMessage   `json:"metadata,omitempty"`
	RuleSet    json.RawMessage   `json:"ruleSet,omitempty"`
	Schema     string            `json:"schema"`
	Deleted    bool              `json:"deleted,omitempty"`
	MaxID      int               `json:"maxId,omitempty"`
}

// replyFor takes the zero Version for a schema by itself.
func replyFor(s store.Schema, v store.Version) schemaReply {
	reply := schemaReply{
		Subject: v.Subject, Version: v.Number, ID: v.ID, Deleted: v.Status == store.SoftDeleted,
		GUID: s.GUID, References: s.References, Metadata: s.Metadata, RuleSet: s.RuleSet, Schema: s.Text,
	}
	if s.Type != string(schema.Avro) {
		reply.Type = s.Type
	}
	return reply
}

// formattedReply is replyFor in the form that the parameter format asks for.
func formattedReply(ctx context.Context, c *call, s store.Schema, v store.Version) (any, error) {
	format := c.query.Get("format")
	if format == "" {
		return replyFor(s, v), nil
	}
	parsed, err := parse(ctx, c.state, s)
	if err != nil {
		return nil, err
	}
	s.Text, err = parsed.InForm(format)
	return replyFor(s, v), err
}

// textOf makes an endpoint that gives only the text of another's schema.
func textOf(serve endpoint) endpoint {
	return func(ctx context.Context, c *call) (any, error) {
		reply, err := serve(ctx, c)
		if err != nil {
			return nil, err
		}
		return schemaText(reply.(schemaReply).Schema), nil
	}
}
