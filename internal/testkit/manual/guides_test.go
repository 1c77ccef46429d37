package manual_test

import (
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
)

// guides are the pages whose code must compile, each with the variables that it takes for granted.
var guides = map[string]string{
	"README.md":            "",
	"docs/client.md":       "",
	"docs/producing.md":    "p *producer.Producer",
	"docs/consuming.md":    "p *producer.Producer",
	"docs/retries.md":      "p *producer.Producer",
	"docs/transactions.md": "p *producer.Transactional",
}

// A block that a program under examples has already compiles there. Each other one becomes the body of a function.
func TestTheCodeInTheGuidesCompiles(t *testing.T) {
	examples := exampleSources(t)
	program := read(t, "testdata/guides.go.txt")
	for page, variables := range guides {
		text := read(t, filepath.Join(root, page))
		for _, at := range regexp.MustCompile("(?s)\n```go\n(.*?)```").FindAllStringSubmatchIndex(text, -1) {
			block, line := text[at[2]:at[3]], 1+strings.Count(text[:at[2]], "\n")
			if !slices.ContainsFunc(examples, func(source string) bool { return strings.Contains(source, squeezed(block)) }) {
				program += fmt.Sprintf("\nfunc _(%s) (err error) {{\n//line %s:%d\n%s}\nreturn\n}\n", variables, page, line, block)
			}
		}
	}
	file := filepath.Join(t.TempDir(), "guides.go")
	if err := os.WriteFile(file, []byte(program+"\nvar _ int = `checked to the end`\n"), 0o644); err != nil {
		t.Fatal(err)
	}
	// A fragment may leave a variable unused, so the build fails in any case, and its complaints are the result.
	output, _ := exec.CommandContext(t.Context(), "go", "build", "-gcflags=-e", file).CombinedOutput()
	expected := regexp.MustCompile(`^# |declared and not used|checked to the end`)
	complaints := slices.DeleteFunc(slices.Collect(strings.Lines(string(output))), expected.MatchString)
	if len(complaints) > 0 || !strings.Contains(string(output), "checked to the end") {
		t.Errorf("the compiler says:\n%s", strings.Join(complaints, ""))
	}
}

func squeezed(code string) string { return strings.Join(strings.Fields(code), " ") }

func exampleSources(t *testing.T) (sources []string) {
	t.Helper()
	err := filepath.WalkDir(filepath.Join(root, "examples"), func(path string, _ fs.DirEntry, err error) error {
		if strings.HasSuffix(path, ".go") {
			sources = append(sources, squeezed(read(t, path)))
		}
		return err
	})
	if err != nil {
		t.Fatal(err)
	}
	return sources
}
