package layers_test

import (
	"slices"
	"strings"
	"testing"
)

func TestAServiceLinksOnlyTheCodecThatItImports(t *testing.T) {
	const avro, protobuf, jsonSchema = "github.com/twmb/avro", "google.golang.org/protobuf", "github.com/santhosh-tekuri"
	for packages, want := range map[string]string{
		"./producer ./consumer ./admin ./clientconfig ./schema": "",
		"./examples/schemas":  avro,
		"./schema/protobuf":   protobuf,
		"./schema/jsonschema": jsonSchema,
	} {
		linked := goList(t, append([]string{"-deps"}, strings.Fields(packages)...)...)
		for _, library := range []string{avro, protobuf, jsonSchema, module + "/broker"} {
			got := slices.ContainsFunc(linked, func(path string) bool { return under(path, library) })
			if got != (library == want) {
				t.Errorf("%s: links %s is %t", packages, library, got)
			}
		}
	}
}
