package schema

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"strings"

	"github.com/ottla/ottla/schema/internal/cache"
)

// Client talks to a registry. It is safe for concurrent use, and a program needs only one.
type Client struct {
	transport *transport
	// byPath has the schemas that were fetched by id or GUID, which never change.
	byPath cache.Cache[string, Registered]
}

// NewClient checks the Config. It connects only when there is something to ask.
func NewClient(config Config) (*Client, error) {
	t, err := newTransport(config)
	err = cmp.Or(config.check(), err)
	if err != nil {
		return nil, fmt.Errorf("schema: %w", err)
	}
	return &Client{transport: t}, nil
}

// Close closes the connections that are not in use.
func (c *Client) Close() { c.transport.http.CloseIdleConnections() }

// Subjects returns the names of all subjects, sorted.
func (c *Client) Subjects(ctx context.Context) ([]string, error) {
	var subjects []string
	err := c.transport.do(ctx, http.MethodGet, "/subjects", nil, &subjects)
	slices.Sort(subjects)
	return subjects, failed(err, "list subjects")
}

// Versions returns the numbers of a subject's versions, oldest first.
func (c *Client) Versions(ctx context.Context, subject string) ([]int, error) {
	var versions []int
	err := c.onSubject(ctx, http.MethodGet, "/subjects/%s/versions", subject, nil, &versions)
	slices.Sort(versions)
	return versions, failed(err, "list the versions of %q", subject)
}

// Version returns one version of a subject, or its Latest.
func (c *Client) Version(ctx context.Context, subject string, version int) (Registered, error) {
	return c.version(ctx, subject, version, "")
}

// Referenced returns the schema that a reference points to, even if that was softly deleted.
func (c *Client) Referenced(ctx context.Context, reference Reference) (Schema, error) {
	query := "?deleted=true"
	if reference.Version == Latest {
		query = ""
	}
	found, err := c.version(ctx, reference.Subject, reference.Version, query)
	return found.Schema, err
}

func (c *Client) version(ctx context.Context, subject string, version int, query string) (Registered, error) {
	var answer schemaAnswer
	err := c.onSubject(ctx, http.MethodGet, "/subjects/%s/versions/"+versionName(version)+query, subject, nil, &answer)
	found, err := answer.registered(err)
	return found, failed(err, "get version %s of %q", versionName(version), subject)
}

// ByID returns the schema with an id. It is fetched once, and then kept in a bounded cache.
func (c *Client) ByID(ctx context.Context, id int) (Registered, error) {
	found, err := c.cached(ctx, "/schemas/ids/"+strconv.Itoa(id))
	found.ID = id
	return found, failed(err, "get schema %d", id)
}

// ByGUID is ByID for the GUID that a record's header carries.
func (c *Client) ByGUID(ctx context.Context, guid string) (Registered, error) {
	found, err := c.cached(ctx, "/schemas/guids/"+url.PathEscape(guid))
	found.GUID = guid
	return found, failed(err, "get schema %s", guid)
}

func (c *Client) cached(ctx context.Context, path string) (Registered, error) {
	found, err := c.byPath.Load(ctx, path, func() (cache.Item[Registered], error) {
		var answer schemaAnswer
		err := c.transport.do(ctx, http.MethodGet, path, nil, &answer)
		found, err := answer.registered(err)
		found.Subject, found.Version = "", 0
		return cache.Item[Registered]{Value: found, Size: len(found.Text)}, err
	})
	found.References = slices.Clone(found.References)
	return found, err
}

// LookUp returns the version of a subject that has the given schema.
func (c *Client) LookUp(ctx context.Context, subject string, s Schema) (Registered, error) {
	var answer schemaAnswer
	err := c.onSubject(ctx, http.MethodPost, "/subjects/%s", subject, s.request(), &answer)
	found, err := answer.registered(err)
	return found, failed(err, "look up a schema in %q", subject)
}

// Register adds a schema to a subject as its next version, unless the subject has it already.
func (c *Client) Register(ctx context.Context, subject string, s Schema) (Registered, error) {
	var answer schemaAnswer
	if err := c.onSubject(ctx, http.MethodPost, "/subjects/%s/versions", subject, s.request(), &answer); err != nil {
		return Registered{}, failed(err, "register a schema in %q", subject)
	}
	if answer.Version == 0 || answer.Text == "" { // Older registries answer with the id alone.
		return c.LookUp(ctx, subject, s)
	}
	answer.Subject = subject
	return answer.registered(nil)
}

// Check returns the reasons why the subject's compatibility level forbids a
// schema, and none if it could be registered. It registers nothing.
func (c *Client) Check(ctx context.Context, subject string, s Schema) (reasons []string, err error) {
	var answer struct {
		Compatible bool     `json:"is_compatible"`
		Messages   []string `json:"messages"`
	}
	err = c.onSubject(ctx, http.MethodPost, "/compatibility/subjects/%s/versions?verbose=true", subject, s.request(), &answer)
	switch {
	case hasCode(err, codeNoSubject):
		return nil, nil
	case err != nil || answer.Compatible:
		return nil, failed(err, "check a schema against %q", subject)
	case len(answer.Messages) == 0:
		return []string{"the registry gives no reason"}, nil
	}
	return answer.Messages, nil
}

// Compatibility returns the level that holds for a subject, such as BACKWARD
// or FULL_TRANSITIVE. For the empty subject it returns the registry's default.
func (c *Client) Compatibility(ctx context.Context, subject string) (string, error) {
	var answer struct {
		Level string `json:"compatibilityLevel"`
	}
	err := c.onConfig(ctx, http.MethodGet, subject, nil, &answer)
	if subject != "" && errors.Is(err, ErrNotFound) {
		return c.Compatibility(ctx, "")
	}
	return answer.Level, failed(err, "get the compatibility level of %q", subject)
}

// SetCompatibility sets a subject's level, or for the empty subject the registry's default.
func (c *Client) SetCompatibility(ctx context.Context, subject, level string) error {
	err := c.onConfig(ctx, http.MethodPut, subject, map[string]string{"compatibility": level}, nil)
	return failed(err, "set the compatibility level of %q", subject)
}

// DeleteSubject deletes all versions of a subject, and returns their numbers.
func (c *Client) DeleteSubject(ctx context.Context, subject string, how Deletion) ([]int, error) {
	var versions []int
	err := c.onSubject(ctx, http.MethodDelete, "/subjects/%s", subject, nil, &versions)
	if how == Permanent && (err == nil || hasCode(err, codeSubjectSoftlyDeleted, codeNoSubject)) {
		err = c.onSubject(ctx, http.MethodDelete, "/subjects/%s?permanent=true", subject, nil, &versions)
	}
	slices.Sort(versions)
	return versions, failed(err, "delete %q", subject)
}

// DeleteVersion deletes one version of a subject, or its Latest, and returns its number.
func (c *Client) DeleteVersion(ctx context.Context, subject string, version int, how Deletion) (int, error) {
	deleted := version
	err := c.onSubject(ctx, http.MethodDelete, "/subjects/%s/versions/"+versionName(version), subject, nil, &deleted)
	// The second request names the number, since by then another version is the latest.
	if how == Permanent && deleted != Latest && (err == nil || hasCode(err, codeVersionSoftlyDeleted, codeNoSubject, codeNoVersion)) {
		err = c.onSubject(ctx, http.MethodDelete, "/subjects/%s/versions/"+versionName(deleted)+"?permanent=true", subject, nil, nil)
	}
	return deleted, failed(err, "delete version %s of %q", versionName(version), subject)
}

func (c *Client) onConfig(ctx context.Context, method, subject string, body, into any) error {
	if subject == "" {
		return c.transport.do(ctx, method, "/config", body, into)
	}
	return c.onSubject(ctx, method, "/config/%s", subject, body, into)
}

// onSubject sends a request to a path in which %s stands for the subject.
func (c *Client) onSubject(ctx context.Context, method, path, subject string, body, into any) error {
	if subject == "" || subject == "." || subject == ".." {
		return errors.New(`a subject's name cannot be empty, "." or ".."`)
	}
	return c.transport.do(ctx, method, fmt.Sprintf(path, url.PathEscape(subject)), body, into)
}

const (
	codeNoSubject            = 40401
	codeNoVersion            = 40402
	codeSubjectSoftlyDeleted = 40404
	codeVersionSoftlyDeleted = 40406
)

func hasCode(err error, codes ...int) bool {
	refusal, ok := errors.AsType[*Error](err)
	return ok && slices.Contains(codes, refusal.Code)
}

func failed(err error, format string, args ...any) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("schema: %s: %w", fmt.Sprintf(format, args...), err)
}

func versionName(version int) string {
	if version == Latest {
		return "latest"
	}
	return strconv.Itoa(version)
}

// request leaves out the format for Avro, which registries from before the other formats require,
// and the byte order mark that some editors save.
func (s Schema) request() Schema {
	if s.Format == Avro {
		s.Format = ""
	}
	s.Text = strings.TrimPrefix(s.Text, "\ufeff")
	return s
}

// schemaAnswer is a schema as the registry sends it.
type schemaAnswer struct {
	Registered
	RuleSet struct {
		DomainRules, EncodingRules []struct {
			Type     string
			Disabled bool
		}
	}
}

// registered returns the schema, unless its request failed with err.
func (a *schemaAnswer) registered(err error) (Registered, error) {
	switch {
	case err != nil:
		return Registered{}, err
	case a.Text == "":
		return Registered{}, fmt.Errorf("%w: its answer has no schema in it", ErrUnavailable)
	}
	a.Format = cmp.Or(a.Format, Avro)
	for _, rule := range slices.Concat(a.RuleSet.DomainRules, a.RuleSet.EncodingRules) {
		a.Encrypted = a.Encrypted || !rule.Disabled && strings.HasPrefix(rule.Type, "ENCRYPT")
	}
	return a.Registered, nil
}
