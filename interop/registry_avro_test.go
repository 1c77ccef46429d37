package interop_test

import (
	"encoding/json"
	"flag"
	"fmt"
	"hash/fnv"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/ottla/ottla/interop/kafkatest"
	"github.com/ottla/ottla/schema"
	"github.com/ottla/ottla/schema/schematest"
)

var avroSeeds = flag.Int("avro-seeds", 1000, "how many schemas to compare with five of their variants")

func TestAvroVerdictsEqualApacheAvros(t *testing.T) {
	const variants = 5
	registry := schematest.Start(t, schematest.Config{InMemory: true})
	client := registry.Client()
	var pairs []string
	var ours [][]string
	for seed := range *avroSeeds {
		subject, writer := fmt.Sprint(seed), randomAvro(seed, 1)
		if _, err := client.Register(t.Context(), subject, schema.Schema{Text: writer}); err != nil {
			t.Fatalf("%s: %v", writer, err)
		}
		for variant := range variants {
			reader := randomAvro(seed, 2+variant)
			if reader == writer {
				continue
			}
			reasons, err := client.Check(t.Context(), subject, schema.Schema{Text: reader})
			if err != nil {
				t.Fatalf("%s: %v", reader, err)
			}
			pairs, ours = append(pairs, reader+"\n"+writer+"\n"), append(ours, reasons)
		}
	}
	out, err := kafkatest.RunWithAvro(testContext(t), strings.Join(pairs, ""), "testdata/AvroVerdicts.java")
	theirs := strings.Fields(out)
	if err != nil || len(theirs) != len(pairs) {
		t.Fatalf("Java judged %d of %d pairs: %v", len(theirs), len(pairs), err)
	}
	counts, differing := map[string]int{}, 0
	// Java also tries a union's records that have another name than the writer's, and can throw on the fields of one.
	passedOver := 0
	for i, verdict := range theirs {
		counts[verdict]++
		if verdict == "AMBIGUOUS" && len(ours[i]) == 0 {
			passedOver++
		} else if (verdict == "COMPATIBLE") != (len(ours[i]) == 0) {
			differing++
			if differing <= 5 {
				t.Errorf("for this reader and writer, Java says %s and the registry %q:\n%s", verdict, ours[i], pairs[i])
			}
		}
	}
	t.Logf("%d of %d verdicts differ, and %d pairs pass on which Java throws; Java's were %v", differing, len(pairs), passedOver, counts)
	if passedOver > counts["AMBIGUOUS"]/100 {
		t.Error("too many pairs pass on which Java throws")
	}
	for _, verdict := range []string{
		"COMPATIBLE", "AMBIGUOUS", "NAME_MISMATCH", "TYPE_MISMATCH", "FIXED_SIZE_MISMATCH",
		"MISSING_ENUM_SYMBOLS", "MISSING_UNION_BRANCH", "READER_FIELD_MISSING_DEFAULT_VALUE",
	} {
		if counts[verdict] == 0 {
			t.Errorf("no pair was %s, so the generator has become too tame", verdict)
		}
	}
}

// avroGenerator makes each choice from its place in the schema, so a variant differs from its siblings in only a few.
type avroGenerator struct {
	seed, variant int
	defined       map[string]bool
}

func randomAvro(seed, variant int) string {
	g := avroGenerator{seed, variant, map[string]bool{}}
	root, _, _ := g.anyType("", "", 0, nil)
	text, _ := json.Marshal(root) // It holds only what JSON can.
	return string(text)
}

func (g avroGenerator) choose(place string, n int) int {
	hash := fnv.New64a()
	fmt.Fprint(hash, g.seed, " ", place)
	if own := rand.New(rand.NewPCG(hash.Sum64(), uint64(g.variant))); own.IntN(16) == 0 {
		return own.IntN(n)
	}
	return rand.New(rand.NewPCG(hash.Sum64(), 0)).IntN(n)
}

func (g avroGenerator) oneOf(place string, choices ...string) string {
	return choices[g.choose(place, len(choices))]
}

// anyType returns a type, what a union knows it by, and a default for it as JSON or "". Siblings are
// the branches before it, if it is in a union; the type is nil if it would clash with one.
func (g avroGenerator) anyType(place, namespace string, depth int, siblings []string) (t any, key, value string) {
	kinds := []string{"null", "boolean", "int", "long", "float", "double", "bytes", "string", "decimal", "date", "enum", "fixed"}
	if depth < 3 {
		kinds = append(kinds, "record", "record", "record", "array", "map", "union", "union", "union")
	}
	if depth == 0 {
		kinds = []string{"record", "record", "record", "union"}
	}
	kind := g.oneOf(place+"/kind", kinds...)
	key = strings.NewReplacer("decimal", "bytes", "date", "int").Replace(kind)
	if slices.Contains(siblings, key) {
		return nil, "", ""
	}
	switch kind {
	case "record", "enum", "fixed":
		return g.named(kind, place, namespace, depth, siblings)
	case "array", "map":
		inner, _, _ := g.anyType(place+"/inner", namespace, depth+1, nil)
		member := map[string]string{"array": "items", "map": "values"}[kind]
		return map[string]any{"type": kind, member: inner}, key, map[string]string{"array": "[]", "map": "{}"}[kind]
	case "union":
		return g.union(place, namespace, depth)
	case "decimal":
		return map[string]any{"type": "bytes", "logicalType": kind, "precision": 8 + g.choose(place+"/precision", 2), "scale": g.choose(place+"/scale", 2)}, key, ""
	case "date":
		return map[string]any{"type": "int", "logicalType": kind}, key, "0"
	case "null":
		return kind, key, "null"
	case "boolean":
		return kind, key, "true"
	case "bytes", "string":
		return kind, key, `""`
	}
	return kind, key, "0"
}

func (g avroGenerator) union(place, namespace string, depth int) (t any, key, value string) {
	branches, keys := []any{}, []string{"union"}
	for i := range 1 + g.choose(place+"/branches", 4) {
		branch, key, first := g.anyType(fmt.Sprint(place, "/", i), namespace, depth+1, keys)
		if branch == nil {
			continue
		}
		if len(branches) == 0 {
			value = first
		}
		branches, keys = append(branches, branch), append(keys, key)
	}
	return branches, "union", value
}

func (g avroGenerator) named(kind, place, namespace string, depth int, siblings []string) (t any, key, value string) {
	names := []string{"A", "B", "C"}
	name, own := g.oneOf(place+"/name", names...), g.oneOf(place+"/namespace", "a", "a", "b")
	key = own + "." + name
	switch {
	case slices.Contains(siblings, key):
		return nil, "", ""
	case g.defined[key] && own == namespace:
		return name, key, ""
	case g.defined[key]:
		return key, key, ""
	}
	g.defined[key] = true
	object := map[string]any{"type": kind, "name": name}
	if own != namespace {
		object["namespace"] = own
	}
	if g.choose(place+"/aliased", 2) == 0 {
		object["aliases"] = []string{g.oneOf(place+"/alias space", "", "a.", "b.") + g.oneOf(place+"/alias", names...)}
	}
	switch kind {
	case "fixed":
		object["size"] = 1 + g.choose(place+"/size", 3)
	case "enum":
		object["symbols"], value = []string{"X", "Y", "Z"}[:1+g.choose(place+"/symbols", 3)], `"X"`
		if g.choose(place+"/default", 3) == 0 {
			object["default"] = "X"
		}
	case "record":
		object["fields"] = g.fields(place, own, depth)
	}
	return object, key, value
}

func (g avroGenerator) fields(place, namespace string, depth int) []any {
	var present, absent []string
	for _, name := range []string{"w", "x", "y", "z"} {
		if g.choose(place+"/"+name, 5) < 2 {
			absent = append(absent, name)
		} else {
			present = append(present, name)
		}
	}
	fields := []any{}
	for _, name := range present {
		at := place + "/" + name
		t, _, value := g.anyType(at, namespace, depth+1, nil)
		field := map[string]any{"name": name, "type": t}
		if value != "" && g.choose(at+"/has default", 3) > 0 {
			field["default"] = json.RawMessage(value)
		}
		if len(absent) > 0 && g.choose(at+"/has alias", 4) == 0 {
			field["aliases"], absent = absent[:1], absent[1:]
		}
		fields = append(fields, field)
	}
	return fields
}
