package protoschema

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/ottla/ottla/schema/internal/source"
)

func TestBothFormsOfASchemaPrintAlike(t *testing.T) {
	text := `syntax = "proto3"; package shop;`
	for path := range builtIn {
		if path != "confluent/types/decimal.proto" {
			text += `import "` + path + `";`
		}
	}
	text += `message Zebra { optional string a = 2 [(confluent.field_meta).doc = "x"]; map<string, google.type.Money> m = 1; oneof o { int32 i = 3; } }
		enum E { Z = 0; } message Ant { message In {} }`
	file, err := Parse(t.Context(), source.Source{Text: text})
	if err != nil {
		t.Fatal(err)
	}
	serialized, err := Serialized(file)
	if err != nil {
		t.Fatal(err)
	}
	again, err := Parse(t.Context(), source.Source{Text: serialized})
	if err != nil {
		t.Fatal(err)
	}
	want, _ := Text(file)
	got, _ := Text(again)
	if got != want || !strings.Contains(got, "field_meta") || again.Messages().Get(0).Name() != "Zebra" {
		t.Errorf("from the descriptor:\n%s\nfrom the text:\n%s", got, want)
	}
}

func TestAnImportReadsNoFile(t *testing.T) {
	t.Chdir(t.TempDir())
	if err := os.WriteFile("near.proto", []byte(`syntax = "proto3";`), 0o600); err != nil {
		t.Fatal(err)
	}
	absolute, _ := filepath.Abs("near.proto")
	for _, path := range []string{"near.proto", filepath.ToSlash(absolute)} {
		_, err := Parse(t.Context(), source.Source{Text: `syntax = "proto3"; import "` + path + `";`})
		if err == nil || !strings.Contains(err.Error(), "not among the schema's references") {
			t.Errorf("importing %s: %v", path, err)
		}
	}
}
