// Package layers_test keeps imports pointing down the diagram in
// docs/architecture.md.
package layers_test

import (
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
)

const module = "github.com/ottla/ottla"

type side int

const (
	below side = iota // shared by the SDK and the broker
	sdk
	server
	above // may use both
)

type layer struct {
	side   side
	height int
}

// layers places every package. A package may import only lower ones, and never
// across from the SDK to the broker or back. A directory's entry covers the
// packages under it that have none, and those may import each other.
var layers = map[string]layer{
	"compress":                 {below, 0},
	"internal/assign":          {below, 0},
	"internal/backoff":         {below, 0},
	"internal/keystore":        {below, 0},
	"internal/properties":      {below, 0},
	"internal/testkit/manual":  {below, 0},
	"internal/testkit/shoppb":  {below, 0},
	"internal/testkit/distant": {below, 0},
	"internal/memnet":          {below, 0},
	"internal/varint":          {below, 0},
	"protocol":                 {below, 0},
	"internal/wire":            {below, 1},
	"metadata":                 {below, 2},
	"sasl":                     {below, 2},
	"internal/conn":            {below, 3},
	"internal/telemetry":       {below, 2},

	"internal/login":          {below, 3},
	"sasl/kerberos":           {below, 4},
	"sasl/mskiam":             {below, 4},
	"sasl/oauth":              {below, 4},
	"internal/testkit/testca": {below, 0},

	"internal/core": {sdk, 4},
	".":             {sdk, 5},
	"admin":         {sdk, 6},
	"group":         {sdk, 5},
	"producer":      {sdk, 6},
	"consumer":      {sdk, 7},

	"internal/membership": {sdk, 6},

	"schema": {sdk, 8},

	"clientconfig":                {sdk, 9},
	"cmd/ottla/internal/overview": {sdk, 7},
	"cmd/ottla/internal/output":   {below, 0},
	"cmd/ottla/internal/format":   {sdk, 6},
	"cmd/ottla/internal/offsets":  {sdk, 8},
	"cmd/ottla/internal/replay":   {sdk, 9},
	"cmd/ottla/internal/profile":  {sdk, 7},
	"cmd/ottla/internal/doctor":   {sdk, 8},

	"broker/internal": {server, 4},
	"broker":          {server, 5},

	"broker/brokertest":            {above, 8},
	"schema/schematest":            {above, 9},
	"cmd/ottla/internal/web":       {above, 10},
	"cmd/ottla/internal/image":     {above, 8},
	"internal/testkit/checker":     {above, 9},
	"internal/testkit/standin":     {above, 9},
	"internal/testkit/acltest":     {above, 9},
	"internal/testkit/banktest":    {above, 10},
	"internal/testkit/testcluster": {above, 9},
	"cmd":                          {above, 11},
	"examples":                     {above, 10},
	"internal/testkit/released":    {above, 10},
	"internal/testkit/layers":      {above, 10},
}

func TestImportsPointDown(t *testing.T) {
	for _, line := range goList(t, "-f", `{{.ImportPath}} {{join .Imports " "}}`, "./...") {
		paths := strings.Fields(line)
		fromEntry, from := place(t, paths[0])
		for _, imported := range paths[1:] {
			if !under(imported, module) {
				continue
			}
			toEntry, to := place(t, imported)
			switch {
			case fromEntry == toEntry:
			case to.height >= from.height:
				t.Errorf("%s imports %s, which is not below it", paths[0], imported)
			case from.side != to.side && from.side != above && to.side != below:
				t.Errorf("%s imports %s, across the line between the SDK and the broker", paths[0], imported)
			}
		}
	}
}

func TestAServiceLinksOnlyTheSDK(t *testing.T) {
	forbidden := []string{
		module + "/broker", module + "/cmd", module + "/internal/memnet",
		"github.com/spf13", "github.com/magiconair", "github.com/go-zookeeper",
		"github.com/pavlo-v-chernykh", "github.com/youmark", "golang.org/x/oauth2", "software.sslmate.com",
		"go.opentelemetry.io/otel/sdk", "go.opentelemetry.io/otel/exporters", "testing",
	}
	linked := goList(t, "-deps", "./producer", "./consumer")
	if !slices.Contains(linked, module+"/protocol") {
		t.Fatalf("go list missed the SDK's own packages: %v", linked)
	}
	for _, path := range linked {
		if slices.ContainsFunc(forbidden, func(dir string) bool { return under(path, dir) }) {
			t.Errorf("a service that imports producer and consumer links %s", path)
		}
	}
}

// Whatever the module's tests import ends up in its users' go.sum.
func TestNoOtherKafkaClientIsInTheModule(t *testing.T) {
	allowed := []string{"github.com/twmb/franz-go/pkg/kmsg", "github.com/twmb/franz-go/pkg/sr"}
	sums, err := os.ReadFile(filepath.Join(root, "go.sum"))
	if err != nil {
		t.Fatal(err)
	}
	for line := range strings.Lines(string(sums)) {
		path, _, _ := strings.Cut(line, " ")
		isPeer := func(name string) bool { return strings.Contains(path, name) }
		if !slices.Contains(allowed, path) && slices.ContainsFunc([]string{"franz-go", "sarama", "kafka"}, isPeer) {
			t.Errorf("go.sum has %s; other clients belong in the interop and bench modules", path)
		}
	}
}

// place returns the entry of layers that covers a package.
func place(t *testing.T, importPath string) (string, layer) {
	t.Helper()
	if importPath == module {
		return ".", layers["."]
	}
	for dir := strings.TrimPrefix(importPath, module+"/"); dir != "."; dir = filepath.ToSlash(filepath.Dir(dir)) {
		if l, ok := layers[dir]; ok {
			return dir, l
		}
	}
	t.Fatalf("%s has no layer; add it to the table in this test", importPath)
	return "", layer{}
}

func under(path, dir string) bool { return path == dir || strings.HasPrefix(path, dir+"/") }

const root = "../../.."

func goList(t *testing.T, args ...string) []string {
	t.Helper()
	touchSources(t)
	var stderr strings.Builder
	cmd := exec.Command("go", append([]string{"list"}, args...)...)
	cmd.Dir, cmd.Stderr = root, &stderr
	out, err := cmd.Output()
	if err != nil {
		t.Fatalf("go list: %v\n%s", err, &stderr)
	}
	return strings.Split(strings.TrimSpace(string(out)), "\n")
}

// touchSources lists every directory. `go test` notes what a test itself reads,
// and would otherwise go on reporting a cached pass after the imports change.
func touchSources(t *testing.T) {
	t.Helper()
	err := filepath.WalkDir(root, func(_ string, entry os.DirEntry, err error) error {
		if err == nil && entry.IsDir() && entry.Name() == ".git" {
			return filepath.SkipDir
		}
		return err
	})
	if err != nil {
		t.Fatal(err)
	}
}
