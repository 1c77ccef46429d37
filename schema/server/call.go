package server

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"io"
	"mime"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/ottla/ottla/schema/server/internal/store"
)

const (
	maxBodyBytes    = 4 << 20
	maxSubjectBytes = 1024
	contentType     = "application/vnd.schemaregistry.v1+json"
)

// bodyTypes are the media types of a request. No other site's form can send one of them.
var bodyTypes = []string{contentType, "application/vnd.schemaregistry+json", "application/json", "application/octet-stream"}

// call is one request.
type call struct {
	server *Server
	conn   *store.Conn
	state  *store.State

	request *http.Request
	query   url.Values
	subject string // It is empty if the path has none.
}

// run reads the topic before anything else, so that a user who may not read it learns nothing.
func (c *call) run(w http.ResponseWriter, r *http.Request, serve endpoint) (reply any, err error) {
	ctx := r.Context()
	if err := c.server.store.Sync(ctx, c.conn); err != nil {
		return nil, err
	}
	c.request = r
	if name := r.PathValue("subject"); name != "" {
		c.subject, err = subjectName(name)
		if err != nil {
			return nil, err
		}
	}
	if r.Method == http.MethodPost || r.Method == http.MethodPut || c.query.Has("format") {
		select {
		case c.server.working <- struct{}{}:
			defer func() { <-c.server.working }()
		case <-ctx.Done():
			return nil, errorf(codeTimeout, "The registry is busy with other requests; try again.")
		}
		r.Body = http.MaxBytesReader(w, r.Body, maxBodyBytes)
	}
	return serve(ctx, c)
}

// subjectName checks a name, and takes the default context off it.
func subjectName(name string) (string, error) {
	name = strings.TrimPrefix(name, ":.:")
	switch {
	case strings.HasPrefix(name, ":.") || strings.HasPrefix(name, ":*:"):
		return "", errorf(codeInvalidSubject, "The subject %.200q names a context, and this registry has only the default one.", name)
	case name == "" || name == "__GLOBAL" || len(name) > maxSubjectBytes || !utf8.ValidString(name) || strings.ContainsFunc(name, unicode.IsControl):
		return "", errorf(codeInvalidSubject, "The subject %.200q is not valid: a name has 1 to %d bytes of UTF-8 and no control characters.", name, maxSubjectBytes)
	}
	return name, nil
}

// update stores the change that decide returns. It may call decide several times.
func (c *call) update(ctx context.Context, decide func() (store.Change, error)) error {
	return c.server.store.Update(ctx, c.conn, decide)
}

// decode reads the body. It ignores unknown fields, as Confluent's server does.
func (c *call) decode(into any) error {
	if kind, _, _ := mime.ParseMediaType(c.request.Header.Get("Content-Type")); !slices.Contains(bodyTypes, kind) {
		return errorf(http.StatusUnsupportedMediaType, "Send the header Content-Type: %s.", contentType)
	}
	body, err := io.ReadAll(c.request.Body)
	if _, ok := errors.AsType[*http.MaxBytesError](err); ok {
		return errorf(codeSchemaTooLarge, "The request is over %d MiB.", maxBodyBytes>>20)
	}
	if err == nil && !utf8.Valid(body) {
		err = errors.New("it is not UTF-8")
	}
	if err == nil {
		err = json.Unmarshal(bytes.TrimPrefix(body, []byte("\ufeff")), into)
	}
	if wrong, ok := errors.AsType[*json.UnmarshalTypeError](err); ok && wrong.Field == "schema" {
		return errorf(http.StatusBadRequest, `The field "schema" must be a string that holds the schema's text.`)
	} else if err != nil {
		return errorf(http.StatusBadRequest, "The request is malformed: %.200s.", err.Error())
	}
	return nil
}

// flag reports whether a query parameter is true.
func (c *call) flag(name string) bool { return strings.EqualFold(c.query.Get(name), "true") }

// shows reports whether the parameters deleted and deletedOnly let a version be seen.
func (c *call) shows(v store.Version) bool {
	if c.flag("deletedOnly") {
		return !isLive(v)
	}
	return isLive(v) || c.flag("deleted")
}

func isLive(v store.Version) bool { return v.Status == store.Live }

// filter returns the versions to keep, in place.
func filter(versions []store.Version, keep func(store.Version) bool) []store.Version {
	return slices.DeleteFunc(versions, func(v store.Version) bool { return !keep(v) })
}

// page returns the part of a list that the parameters offset and limit ask for. It is never nil, which JSON would show as null.
func page[T any](c *call, list []T) []T {
	offset, _ := strconv.Atoi(c.query.Get("offset"))
	list = list[min(max(offset, 0), len(list)):]
	if limit, _ := strconv.Atoi(c.query.Get("limit")); limit > 0 {
		list = list[:min(limit, len(list))]
	}
	if list == nil {
		return []T{}
	}
	return list
}
