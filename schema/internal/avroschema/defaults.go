package avroschema

import (
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/ottla/ottla/schema/internal/source"
)

// hiddenDefault is the attribute in which the library leaves a default alone.
const hiddenDefault = "ottla.default"

// checkDefaults holds a schema's defaults, all together, to the limits of a record. The library fills
// in a record's default from those of its fields as it parses, and each level of that can double the
// work. So a copy with its defaults hidden is parsed first, and they are counted there.
func checkDefaults(src source.Source) error {
	var h hider
	src.Imports = slices.Clone(src.Imports)
	for i := range src.Imports {
		src.Imports[i].Text = h.hideIn(src.Imports[i].Text)
	}
	src.Text = h.hideIn(src.Text)
	if !h.foundObject {
		return nil
	}
	schemas, err := parseEach(src)
	if err != nil {
		return err
	}
	var budget source.Budget
	for _, s := range schemas {
		_, types := layoutOf(s)
		for _, l := range types {
			if l.Type != "record" {
				continue
			}
			if err := spendOnDefault(&budget, l, map[string]any{}, 0); err != nil {
				return fmt.Errorf("the defaults of %.200s are too large once they are filled in: %w", l.name, err)
			}
		}
	}
	return nil
}

type hider struct {
	// foundObject says that some default has an object in it, which may be a record.
	foundObject bool
}

// hideIn leaves text that is not JSON for the library to refuse.
func (h *hider) hideIn(text string) string {
	decoder := json.NewDecoder(strings.NewReader(text))
	decoder.UseNumber()
	var tree any
	if decoder.Decode(&tree) != nil {
		return text
	}
	h.hide(tree, false)
	hidden, err := json.Marshal(tree)
	if err != nil {
		return text
	}
	return string(hidden)
}

func (h *hider) hide(tree any, inDefault bool) {
	switch tree := tree.(type) {
	case []any:
		for _, item := range tree {
			h.hide(item, inDefault)
		}
	case map[string]any:
		if inDefault {
			h.foundObject = true
			return
		}
		for key, value := range tree {
			h.hide(value, key == "default")
		}
		if value, ok := tree["default"]; ok {
			tree[hiddenDefault] = value
			delete(tree, "default")
		}
	}
}

// spendOnDefault counts a union's branches up to one that is sure to fit, since the library tries them in turn.
func spendOnDefault(budget *source.Budget, l *layout, value any, depth int) error {
	text, _ := value.(string)
	err := budget.Spend(depth, len(text))
	object, isObject := value.(map[string]any)
	items, _ := value.([]any)
	for i := 0; i < len(l.parts) && err == nil; i++ {
		switch part := l.parts[i]; {
		case l.Type == "union" && part.Type == "map" && isObject && len(object) == 0:
			return nil
		case l.Type == "union":
			err = spendOnDefault(budget, part, value, depth)
		case l.Type == "record" && isObject:
			field, given := object[l.label(i)]
			if !given {
				field = l.Fields[i].Props[hiddenDefault]
			}
			err = spendOnDefault(budget, part, field, depth+1)
		case l.Type == "array":
			err = spendOnEach(budget, part, items, depth+1)
		case l.Type == "map":
			err = spendOnEach(budget, part, slices.Collect(maps.Values(object)), depth+1)
		default:
			return nil
		}
	}
	return err
}

func spendOnEach(budget *source.Budget, l *layout, values []any, depth int) error {
	for _, value := range values {
		if err := spendOnDefault(budget, l, value, depth); err != nil {
			return err
		}
	}
	return nil
}
