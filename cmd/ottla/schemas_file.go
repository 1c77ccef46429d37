package main

import (
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"unicode/utf8"

	"github.com/spf13/cobra"

	"github.com/ottla/ottla/cmd/ottla/internal/format"
	"github.com/ottla/ottla/schema"
)

// maxSchemaFileSize bounds memory. A registry's own limit is lower.
const maxSchemaFileSize = 4 << 20

// schemaFile has the flags that say what a file with a schema holds.
type schemaFile struct {
	format     string
	references []string
}

func schemaFileFlags(cmd *cobra.Command) *schemaFile {
	f := new(schemaFile)
	cmd.Flags().StringVar(&f.format, "format", "", "the schema's `format`: avro, protobuf or json (default: by a name ending in .avsc or .proto, or else the subject's)")
	cmd.Flags().StringArrayVar(&f.references, "reference", nil, "a registered schema that this one uses, as `NAME=SUBJECT[:VERSION]`; may be repeated")
	completeWith(cmd, "format", "avro", "protobuf", "json")
	return f
}

func (f *schemaFile) read(inv *invocation, registry *schema.Client, subject, name string) (s schema.Schema, err error) {
	s.Text, err = interruptibly(inv.cmd.Context(), func() (string, error) { return readSchemaText(inv.cmd.InOrStdin(), name) })
	if err != nil {
		return s, err
	}
	inv.resetTimeout()
	s.Format, err = f.formatOf(inv, registry, subject, name)
	if err != nil {
		return s, err
	}
	for _, text := range f.references {
		reference, err := parseReference(text)
		if err != nil {
			return s, err
		}
		found, err := registry.Version(inv.ctx, reference.Subject, reference.Version)
		if err != nil {
			return s, fmt.Errorf("--reference %s: %w", text, err)
		}
		reference.Version = found.Version
		s.References = append(s.References, reference)
	}
	return s, nil
}

func readSchemaText(input io.Reader, name string) (string, error) {
	if name != stdinName {
		file, err := os.Open(name)
		if err != nil {
			return "", err
		}
		defer file.Close()
		input = file
	}
	text, err := io.ReadAll(io.LimitReader(format.WithoutBOM(input), maxSchemaFileSize+1))
	switch {
	case err != nil:
		return "", err
	case len(text) > maxSchemaFileSize:
		return "", fmt.Errorf("%s is over %d MiB, which is too large for a schema", name, maxSchemaFileSize>>20)
	case !utf8.Valid(text):
		return "", fmt.Errorf("%s is not UTF-8; save it as UTF-8", name)
	case strings.TrimSpace(string(text)) == "":
		return "", fmt.Errorf("%s is empty", name)
	}
	return strings.ReplaceAll(string(text), "\r\n", "\n"), nil
}

// formatOf does not go by the text, since some, such as {"type":"string"}, are both Avro and JSON Schema.
func (f *schemaFile) formatOf(inv *invocation, registry *schema.Client, subject, name string) (schema.Format, error) {
	if f.format != "" {
		named, ok := map[string]schema.Format{"avro": schema.Avro, "protobuf": schema.Protobuf, "json": schema.JSONSchema}[strings.ToLower(f.format)]
		if !ok {
			return "", fmt.Errorf("--format is %q; give avro, protobuf or json", f.format)
		}
		return named, nil
	}
	if byName, ok := map[string]schema.Format{".avsc": schema.Avro, ".proto": schema.Protobuf}[strings.ToLower(filepath.Ext(name))]; ok {
		return byName, nil
	}
	newest, err := registry.Version(inv.ctx, subject, schema.Latest)
	if errors.Is(err, schema.ErrNotFound) {
		return "", fmt.Errorf("%s is a new subject, and the name %s does not tell the format; give --format avro, protobuf or json", subject, name)
	}
	return newest.Format, err
}

// parseReference takes the last = and the last :, since a name may be a URL and a subject may have a context.
func parseReference(text string) (schema.Reference, error) {
	equals := strings.LastIndexByte(text, '=')
	if equals < 1 || equals == len(text)-1 {
		return schema.Reference{}, fmt.Errorf("--reference %q is not NAME=SUBJECT or NAME=SUBJECT:VERSION", text)
	}
	r := schema.Reference{Name: text[:equals], Subject: text[equals+1:], Version: schema.Latest}
	if colon := strings.LastIndexByte(r.Subject, ':'); colon > 0 {
		if version, err := strconv.Atoi(r.Subject[colon+1:]); err == nil {
			r.Subject, r.Version = r.Subject[:colon], version
		}
	}
	return r, nil
}
