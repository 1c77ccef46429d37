package avroschema

import (
	"errors"
	"slices"

	"github.com/twmb/avro"
)

// narrow resolves a writer's schema that has symbols or branches which the reader's lacks.
// Avro's specification fails only the records that use one, but the library refuses the
// whole schema. So those are left out of the writer's schema, and renumber is set in its
// layout, by which the scanner refuses such a record and rewrites any other. A type that
// the scanner converts becomes the reader's. All has the writer's types, as compareTypes marked them.
func narrow(writer, reader *Schema, all []*layout) (*avro.Schema, error) {
	// A second copy is cut, since the first still has to describe the records.
	cutRoot, cut := layoutOf(writer.compiled)
	for i, l := range slices.Backward(all) {
		if to := l.convertTo; to != nil {
			cut[i].Type, cut[i].LogicalType = to.Type, to.LogicalType
			cut[i].Precision, cut[i].Scale = to.Precision, to.Scale
		}
		if l.renumber == nil {
			continue
		}
		next := 0
		for j, number := range l.renumber {
			if number >= 0 {
				l.renumber[j] = next
				next++
			}
		}
		cut[i].Symbols = kept(cut[i].Symbols, l.renumber)
		cut[i].Branches = kept(cut[i].Branches, l.renumber)
		cut[i].EnumDefault, cut[i].HasEnumDefault = "", false
	}
	for _, l := range cut {
		for i := range l.Fields { // A writer's defaults play no part, and may be of a branch that is gone.
			l.Fields[i] = avro.SchemaField{Name: l.Fields[i].Name, Type: l.Fields[i].Type, Props: l.Fields[i].Props}
		}
	}
	narrowed, err := cutRoot.Schema()
	if err != nil {
		return nil, err
	}
	return avro.Resolve(narrowed, reader.compiled)
}

// compareTypes returns a new layout of the writer, which says what the reader lacks or has in another unit.
func compareTypes(writer, reader *Schema) (root *layout, all []*layout, err error) {
	root, all = layoutOf(writer.compiled)
	n := narrower{}
	n.visit(root, reader.layout)
	for pair := range n {
		written, read := pair[0], match(pair[0], pair[1])
		if written.convertTo != nil && read != nil && read.unit() != written.convertTo.unit() {
			return nil, nil, errors.New("one of its records is read as two, which differ in a field's logical type")
		}
	}
	return root, all, nil
}

func kept[T any](all []T, renumber []int) (rest []T) {
	for i, each := range all {
		if i >= len(renumber) || renumber[i] >= 0 {
			rest = append(rest, each)
		}
	}
	return rest
}

// narrower has the pairs of a writer's and a reader's type that have been visited.
type narrower map[[2]*layout]bool

func (n narrower) visit(writer, reader *layout) {
	if n[[2]*layout{writer, reader}] {
		return
	}
	n[[2]*layout{writer, reader}] = true
	if writer.Type == "union" {
		for i, branch := range writer.parts {
			if match(branch, reader) == nil {
				writer.refuse(i, len(writer.parts))
			}
			n.visit(branch, reader)
		}
		return
	}
	reader = match(writer, reader)
	switch {
	case reader == nil:
	case needsConversion(writer, reader):
		writer.convertTo = reader
	case writer.Type == "array" || writer.Type == "map":
		n.visit(writer.parts[0], reader.parts[0])
	case writer.Type == "enum" && !reader.HasEnumDefault:
		for i, symbol := range writer.Symbols {
			if !slices.Contains(reader.Symbols, symbol) {
				writer.refuse(i, len(writer.Symbols))
			}
		}
	case writer.Type == "record":
		for i, written := range writer.Fields {
			for j, read := range reader.Fields {
				if read.Name == written.Name || slices.Contains(read.Aliases, written.Name) {
					n.visit(writer.parts[i], reader.parts[j])
				}
			}
		}
	}
}

func (l *layout) refuse(index, count int) {
	if l.renumber == nil {
		l.renumber = make([]int, count)
	}
	l.renumber[index] = -1
}

var promotions = map[string][]string{
	"int": {"long", "float", "double"}, "long": {"float", "double"}, "float": {"double"}, "string": {"bytes"}, "bytes": {"string"},
}

// match returns the reader's type, or the branch of it, that reads a writer's type which is not a union.
func match(writer, reader *layout) *layout {
	candidates := []*layout{reader}
	if reader.Type == "union" {
		candidates = reader.parts
	}
	var found *layout
	isAlias := func(alias string) bool { return shortName(alias) == shortName(writer.name) }
	for _, c := range candidates {
		sameType := c.Type == writer.Type
		switch {
		case sameType && c.name == writer.name:
			return c
		case found != nil:
		case sameType && (isAlias(c.name) || slices.ContainsFunc(c.Aliases, isAlias)), slices.Contains(promotions[writer.Type], c.Type):
			found = c
		}
	}
	return found
}
