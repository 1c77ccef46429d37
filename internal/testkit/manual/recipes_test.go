package manual_test

import (
	"path/filepath"
	"regexp"
	"strings"
	"testing"
)

func TestEachRecipeQuotesTheProgramThatItLinksTo(t *testing.T) {
	link, block := regexp.MustCompile(`\]\(\.\./(examples/[^)]*\.go)\)`), regexp.MustCompile("(?s)```go\n(.*?)```")
	for _, recipe := range strings.Split(read(t, filepath.Join(root, "docs", "recipes.md")), "\n## ")[1:] {
		title, _, _ := strings.Cut(recipe, "\n")
		file, quotes := link.FindStringSubmatch(recipe), block.FindAllStringSubmatch(recipe, -1)
		if file == nil || quotes == nil {
			t.Fatalf("%q must link to a program and quote it", title)
		}
		for _, quote := range quotes {
			if !strings.Contains(read(t, filepath.Join(root, file[1])), quote[1]) {
				t.Errorf("%q quotes what %s does not have:\n%s", title, file[1], quote[1])
			}
		}
	}
}
