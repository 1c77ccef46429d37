package web

import (
	"cmp"
	"context"
	"errors"
	"net/http"

	"github.com/ottla/ottla/schema"
	"github.com/ottla/ottla/schema/transcode"
)

var errNoRegistry = httpErrorf(http.StatusNotFound, "this page has no schema registry; start it with --registry")

func listSubjects(ctx context.Context, v *userClient) ([]string, error) {
	if v.schemas == nil {
		return nil, errNoRegistry
	}
	subjects, err := v.schemas.Subjects(ctx)
	return append([]string{}, subjects...), explainedByRegistry(err)
}

type subjectRequest struct {
	Subject string `json:"subject"`
	Version int    `json:"version"` // Zero means the newest.
}

type subjectReply struct {
	Versions []int `json:"versions"`
	// Compatibility is "" if the registry does not tell this user.
	Compatibility string            `json:"compatibility"`
	Shown         schema.Registered `json:"shown"`
}

func showSubject(ctx context.Context, v *userClient, req subjectRequest) (subjectReply, error) {
	shown, err := v.version(ctx, req)
	if err != nil {
		return subjectReply{}, err
	}
	versions, err := v.schemas.Versions(ctx, req.Subject)
	if err != nil {
		return subjectReply{}, explainedByRegistry(err)
	}
	level, _ := v.schemas.Compatibility(ctx, req.Subject) // Reading it may need a permission of its own.
	return subjectReply{Versions: versions, Compatibility: level, Shown: shown}, nil
}

func (v *userClient) version(ctx context.Context, req subjectRequest) (schema.Registered, error) {
	if v.schemas == nil {
		return schema.Registered{}, errNoRegistry
	}
	registered, err := v.schemas.Version(ctx, req.Subject, cmp.Or(req.Version, schema.Latest))
	registered.Format = cmp.Or(registered.Format, schema.Avro)
	return registered, explainedByRegistry(err)
}

// schemaChoice says in which schema to write a key or a value that is given as JSON.
type schemaChoice struct {
	subjectRequest
	Message string `json:"message"` // It names a Protobuf message, and "" means the first.
}

// encode returns data as it is if there is no choice, and leaves a null a null.
func (v *userClient) encode(ctx context.Context, part string, choice *schemaChoice, data []byte) ([]byte, error) {
	if choice == nil || data == nil {
		return data, nil
	}
	registered, err := v.version(ctx, choice.subjectRequest)
	if err != nil {
		return nil, err
	}
	encoder, err := transcode.NewEncoder(ctx, v.schemas, registered, choice.Message)
	if err == nil {
		data, err = encoder.Encode(data)
	}
	if err != nil {
		return nil, httpErrorf(http.StatusUnprocessableEntity, "the %s cannot be written in version %d of %s: %w",
			part, registered.Version, registered.Subject, cmp.Or(errors.Unwrap(err), err))
	}
	return data, nil
}

// explainedByRegistry is explained for the registry's errors. It never gives the
// status 401, for which the browser would ask its user to sign in again.
func explainedByRegistry(err error) error {
	refusal, refused := errors.AsType[*schema.Error](err)
	switch {
	case err == nil:
		return nil
	case refused && !errors.Is(err, schema.ErrUnavailable):
		return httpError{refusal.Status, explanation{refusal.Message, err}}
	case refused:
		return httpError{http.StatusBadGateway, explanation{refusal.Error(), err}}
	}
	return httpError{http.StatusBadGateway, explanation{cmp.Or(errors.Unwrap(err), err).Error(), err}}
}
