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

func TestPrintingKeepsTheIndexesOfNestedMessages(t *testing.T) {
	for _, body := range []string{
		`message A {} oneof o { int32 i = 3; } map<string, A> m = 1; message B {} map<int32, int32> n = 2; message C {}`,
		// This is how Confluent's registry used to write a map.
		`repeated .M.MEntry m = 1; repeated NEntry n = 2; message A {}
		message MEntry { option map_entry = true; string key = 1; A value = 2; } message B {}
		message NEntry { option map_entry = true; int32 key = 1; int32 value = 2; } message C {}`,
	} {
		text := `syntax = "proto3"; message M { ` + body + ` }`
		for range 2 {
			file, err := Parse(t.Context(), source.Source{Text: text})
			if err != nil {
				t.Fatalf("%v in\n%s", err, text)
			}
			for index, want := range map[int]string{0: "M.A", 2: "M.B", 4: "M.C"} {
				got, err := MessageAt(file, []int{0, index}, "")
				if err != nil || string(got.FullName()) != want || !file.Messages().Get(0).Fields().ByNumber(1).IsMap() {
					t.Fatalf("index %d is not %s (%v) in\n%s", index, want, err, text)
				}
			}
			if got, _ := MessageAt(file, []int{0, 2}, "M.C"); got.FullName() != "M.C" {
				t.Errorf("for a writer that counts no entries, index 2 is %s", got.FullName())
			}
			text, err = Text(file)
			if err != nil {
				t.Fatal(err)
			}
		}
	}
}
