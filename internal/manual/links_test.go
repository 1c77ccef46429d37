package manual_test

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
)

const root = "../.."

func read(t *testing.T, path string) string {
	t.Helper()
	text, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	return strings.ReplaceAll(string(text), "\r\n", "\n")
}

func pages(t *testing.T) []string {
	t.Helper()
	paths, err := filepath.Glob(filepath.Join(root, "docs", "*.md"))
	if err != nil || len(paths) == 0 {
		t.Fatalf("found no pages: %v", err)
	}
	return paths
}

func TestTheReadmeListsEveryPage(t *testing.T) {
	_, contents, _ := strings.Cut(read(t, filepath.Join(root, "README.md")), "\n## Manual\n")
	for _, page := range pages(t) {
		if !strings.Contains(contents, "(docs/"+filepath.Base(page)+")") {
			t.Errorf("the README's table of pages lacks %s", filepath.Base(page))
		}
	}
}
