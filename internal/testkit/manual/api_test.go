package manual_test

import (
	"flag"
	"fmt"
	"go/ast"
	"go/parser"
	"go/printer"
	"go/token"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
)

var update = flag.Bool("update", false, "rewrite testdata/api.txt from the code")

func TestTheExportedAPIIsTheOneListed(t *testing.T) {
	const list = "testdata/api.txt"
	exported := exportedNames(t)
	if *update {
		if err := os.WriteFile(list, []byte(strings.Join(exported, "\n")+"\n"), 0o644); err != nil {
			t.Fatal(err)
		}
	}
	listed := strings.Split(strings.TrimSpace(read(t, list)), "\n")
	for _, line := range listed {
		if !slices.Contains(exported, line) {
			t.Errorf("gone, which breaks users: %s", line)
		}
	}
	for _, line := range exported {
		if !slices.Contains(listed, line) {
			t.Errorf("new: %s", line)
		}
	}
	if t.Failed() {
		t.Log("if that is meant, run: go test ./internal/testkit/manual -update")
	}
}

func TestTheManualNamesOnlyWhatIsExported(t *testing.T) {
	known := map[string]bool{}
	for _, line := range exportedNames(t) {
		name := strings.Fields(line)[0]
		pkg, _, _ := strings.Cut(name, ".")
		known[pkg], known[pkg+name[strings.LastIndexByte(name, '.'):]] = true, true // admin.ListTopics is short for the method
	}
	reference := regexp.MustCompile(`[^\w.]((\w+)\.[A-Z]\w*)`)
	for _, page := range append(pages(t), filepath.Join(root, "README.md")) {
		for _, match := range reference.FindAllStringSubmatch(read(t, page), -1) {
			if known[match[2]] && !known[match[1]] {
				t.Errorf("%s names %s, which does not exist", page, match[1])
			}
		}
	}
}

// exportedNames returns a sorted line for each name that another module can use.
func exportedNames(t *testing.T) (lines []string) {
	t.Helper()
	err := filepath.WalkDir(root, func(path string, entry fs.DirEntry, err error) error {
		switch name := filepath.Base(path); {
		case err != nil || path == root:
			return err
		case entry.IsDir() && (name[0] == '.' || slices.Contains([]string{"internal", "testdata", "interop", "bench"}, name)):
			return filepath.SkipDir
		case !strings.HasSuffix(name, ".go") || strings.HasSuffix(name, "_test.go"):
			return nil
		}
		file, err := parser.ParseFile(token.NewFileSet(), path, nil, parser.SkipObjectResolution)
		if err != nil || file.Name.Name == "main" {
			return err
		}
		ast.FileExports(file)
		for _, decl := range file.Decls {
			for _, line := range describe(decl) {
				lines = append(lines, file.Name.Name+"."+line)
			}
		}
		return nil
	})
	if err != nil {
		t.Fatal(err)
	}
	slices.Sort(lines)
	return slices.Compact(lines)
}

func describe(decl ast.Decl) (lines []string) {
	if f, ok := decl.(*ast.FuncDecl); ok {
		if f.Recv == nil {
			return []string{f.Name.Name + " " + signature(f.Type)}
		}
		receiver := source(f.Recv.List[0].Type)
		if name := strings.TrimPrefix(receiver, "*"); ast.IsExported(name) {
			return []string{fmt.Sprintf("%s.%s (%s) %s", name, f.Name, receiver, signature(f.Type))}
		}
		return nil
	}
	group := decl.(*ast.GenDecl)
	var last *ast.ValueSpec // the one that a bare constant repeats
	for i, spec := range group.Specs {
		switch spec := spec.(type) {
		case *ast.TypeSpec:
			lines = append(lines, describeType(spec)...)
		case *ast.ValueSpec:
			if spec.Type != nil || spec.Values != nil || last == nil {
				last = spec
			}
			for _, name := range spec.Names {
				line := name.Name + " " + group.Tok.String()
				if last.Type != nil {
					line += " " + source(last.Type)
				}
				if group.Tok == token.CONST && last.Values != nil {
					line += " = " + strings.ReplaceAll(source(last.Values[0]), "iota", fmt.Sprint(i))
				}
				lines = append(lines, line)
			}
		}
	}
	return lines
}

func describeType(spec *ast.TypeSpec) []string {
	var kind string
	members := &ast.FieldList{}
	switch t := spec.Type.(type) {
	case *ast.StructType:
		kind, members = "struct", t.Fields
	case *ast.InterfaceType:
		kind, members = "interface", t.Methods
	default:
		kind = typeText(t)
	}
	if spec.Assign.IsValid() {
		kind = "= " + kind
	}
	lines := []string{spec.Name.Name + " type " + kind}
	for _, member := range members.List {
		if member.Names == nil {
			lines = append(lines, spec.Name.Name+" embeds "+typeText(member.Type))
		}
		for _, name := range member.Names {
			lines = append(lines, spec.Name.Name+"."+name.Name+" "+typeText(member.Type))
		}
	}
	return lines
}

func typeText(t ast.Expr) string {
	if f, ok := t.(*ast.FuncType); ok {
		return signature(f)
	}
	return source(t)
}

// signature leaves out the names of parameters, which no caller depends on.
func signature(f *ast.FuncType) string {
	list := func(fields *ast.FieldList) string {
		var each []string
		for _, field := range fields.List {
			each = append(each, slices.Repeat([]string{typeText(field.Type)}, max(1, len(field.Names)))...)
		}
		return strings.Join(each, ", ")
	}
	text := "func"
	if f.TypeParams != nil {
		text += "[" + list(f.TypeParams) + "]"
	}
	text += "(" + list(f.Params) + ")"
	if f.Results != nil {
		text += " (" + list(f.Results) + ")"
	}
	return text
}

// source prints an expression. go/types could too, but takes seconds to compile.
func source(e ast.Expr) string {
	var text strings.Builder
	_ = printer.Fprint(&text, token.NewFileSet(), e) // a Builder never fails
	return text.String()
}
