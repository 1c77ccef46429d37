package main

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/google/go-cmp/cmp"
)

func TestSettingsFilesAreReadAsEditorsSaveThem(t *testing.T) {
	want := map[string]string{"a.b": "é,${x}", "c": "2"}
	utf16 := "\xff\xfe"
	for _, r := range "a.b=é,${x}\r\nc=2\r\n" {
		utf16 += string([]byte{byte(r), 0})
	}
	for name, text := range map[string]string{
		"plain":               "# comment\na.b=é,${x}\n\nc=2\n",
		"mark and CRLF":       "\xef\xbb\xbfa.b=é,${x}\r\nc=2",
		"CR":                  "a.b=é,${x}\rc=2\r",
		"UTF-16":              utf16,
		"Latin-1":             "a.b=\xe9,${x}\nc=2\n",
		"escape":              "a.b=\\u00e9,${x}\nc=2\n",
		"spaces and colon":    "  a.b = é,${x} \t\n! comment\nc: 2\u00a0\n",
		"continued":           "a.b=é,\\\r\n   ${x}\r\nc=2\r\n",
		"the last value wins": "c=1\na.b=é,${x}\nc=2\n",
	} {
		t.Run(name, func(t *testing.T) {
			file := filepath.Join(t.TempDir(), "server.properties")
			if err := os.WriteFile(file, []byte(text), 0o644); err != nil {
				t.Fatal(err)
			}
			got, err := loadSettings(file, nil)
			if err != nil {
				t.Fatal(err)
			}
			if diff := cmp.Diff(want, got); diff != "" {
				t.Errorf("settings (-want +got):\n%s", diff)
			}
		})
	}
}
