package layers_test

import (
	"go/ast"
	"go/parser"
	"go/token"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
)

// eachSourceFile visits every Go file that is not a test. It covers the interop
// and bench modules too, and files for every platform.
func eachSourceFile(t *testing.T, visit func(name string, file *ast.File, positions *token.FileSet)) {
	t.Helper()
	files := token.NewFileSet()
	checked := 0
	err := filepath.WalkDir(root, func(path string, entry os.DirEntry, err error) error {
		if err != nil || path == root {
			return err
		}
		name := strings.TrimPrefix(filepath.ToSlash(path), root+"/")
		if entry.IsDir() && slices.Contains([]string{".git", "node_modules", "testdata"}, entry.Name()) {
			return filepath.SkipDir
		}
		if !strings.HasSuffix(name, ".go") || strings.HasSuffix(name, "_test.go") {
			return nil
		}
		file, err := parser.ParseFile(files, path, nil, parser.SkipObjectResolution)
		if err != nil {
			return err
		}
		checked++
		visit(name, file, files)
		return nil
	})
	if err != nil || checked == 0 {
		t.Fatalf("checked %d files: %v", checked, err)
	}
}

func TestAStatementDoesOneThing(t *testing.T) {
	eachSourceFile(t, func(name string, file *ast.File, positions *token.FileSet) {
		for node := range ast.Preorder(file) {
			if advice := unpackAdvice(node); advice != "" {
				t.Errorf("%s:%d: %s", name, positions.Position(node.Pos()).Line, advice)
			}
		}
	})
}

func TestATypeHasMethodsInFewFiles(t *testing.T) {
	const maxFiles = 6
	filesOf := map[string][]string{}
	eachSourceFile(t, func(name string, file *ast.File, _ *token.FileSet) {
		for _, decl := range file.Decls {
			if method, ok := decl.(*ast.FuncDecl); ok && method.Recv != nil {
				owner := filepath.Dir(name) + "." + receiverType(method)
				filesOf[owner] = append(filesOf[owner], filepath.Base(name))
			}
		}
	})
	for _, owner := range slices.Sorted(maps.Keys(filesOf)) {
		if names := slices.Compact(filesOf[owner]); len(names) > maxFiles {
			t.Errorf("%s has methods in %d files, and the limit is %d: give one of its jobs a type of its own %v", owner, len(names), maxFiles, names)
		}
	}
}

// receiverType returns the name of a method's type, without a star or type parameters.
func receiverType(method *ast.FuncDecl) string {
	for node := range ast.Preorder(method.Recv.List[0].Type) {
		if name, ok := node.(*ast.Ident); ok {
			return name.Name
		}
	}
	return ""
}

func TestPackedStatementsAreRecognised(t *testing.T) {
	for statement, want := range map[string]bool{
		"if err = f(); err != nil {}":      true,
		"if n++; n > 1 {}":                 true,
		"if ok {} else if f(); done {}":    true,
		"switch x = f(); x {}":             true,
		"switch f(); x.(type) {}":          true,
		"for f(); ok; {}":                  true,
		"for x = f(); ok; {}":              true,
		"a, b, c = x, y, z":                true,
		"a, b, c := x, y, z":               true,
		"var a, b, c = x, y, z":            true,
		"if a, b, c := x, y, z; a {}":      true,
		"if err := f(); err != nil {}":     false,
		"switch x := f(); x {}":            false,
		"for i = 0; i < n; i++ {}":         false,
		"for ; i < n; i++ {}":              false,
		"a, b = b, a":                      false,
		"a, b, c = f()":                    false,
		"var a, b, c int":                  false,
		"for a, b := range each(x, y) { }": false,
	} {
		body, err := parser.ParseExpr("func() {" + statement + "}")
		if err != nil {
			t.Fatal(err)
		}
		got := false
		for node := range ast.Preorder(body) {
			got = got || unpackAdvice(node) != ""
		}
		if got != want {
			t.Errorf("%s: packed is %v, want %v", statement, got, want)
		}
	}
}

// unpackAdvice says what to do about a packed statement, and is empty for any other node.
func unpackAdvice(node ast.Node) string {
	var init ast.Stmt
	var values []ast.Expr
	switch s := node.(type) {
	case *ast.IfStmt:
		init = s.Init
	case *ast.SwitchStmt:
		init = s.Init
	case *ast.TypeSwitchStmt:
		init = s.Init
	case *ast.ForStmt:
		if _, assigns := s.Init.(*ast.AssignStmt); !assigns || s.Post == nil {
			init = s.Init
		}
	case *ast.AssignStmt:
		values = s.Rhs
	case *ast.ValueSpec:
		values = s.Values
	}
	assignment, assigns := init.(*ast.AssignStmt)
	declares := assigns && assignment.Tok == token.DEFINE
	switch {
	case init != nil && !declares:
		return "the header has a side effect: move it to a line of its own"
	case len(values) >= 3:
		return "three or more values are assigned at once: give each a line"
	}
	return ""
}
