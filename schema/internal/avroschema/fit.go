package avroschema

import (
	"encoding"
	"errors"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strings"

	"github.com/ottla/ottla/schema/internal/source"
)

// Fit says how closely a struct's fields have to match a record's.
type Fit int

const (
	// Loose is for another program's schema, which may be older or newer. Only what looks like a mistake is refused.
	Loose Fit = iota
	// Within is for a reader's own schema: each field of the struct is in it.
	Within
	// Exact is for writing: each has all the fields of the other.
	Exact
)

// CheckType compares the fields of a Go type with the schema's. The library
// passes over a field that the schema lacks, which would lose data in silence.
func (s *Schema) CheckType(t reflect.Type, fit Fit) error {
	return (&typeChecker{fit: fit, visited: map[typePair]bool{}}).check(s.layout, t)
}

// IsOpen reports whether values of a type can have fields that CheckType does not see, so that each needs CheckKept.
func (s *Schema) IsOpen(t reflect.Type) bool {
	c := typeChecker{fit: Exact, visited: map[typePair]bool{}}
	return c.check(s.layout, t) != nil || c.open
}

func (l *layout) hasRecord() bool {
	return l.Type == "record" || slices.ContainsFunc(l.parts, (*layout).hasRecord)
}

type typePair struct {
	layout *layout
	goType reflect.Type
}

type typeChecker struct {
	fit     Fit
	visited map[typePair]bool
	// open is set once a record is met whose fields the Go type does not tell.
	open bool
}

func (c *typeChecker) check(l *layout, t reflect.Type) error {
	t = pointee(t)
	switch kind := t.Kind(); {
	case kind == reflect.Interface && l.hasRecord(), kind == reflect.Map && l.Type == "record":
		c.open = true
	case l.Type == "union":
		return c.checkUnion(l, t)
	case l.Type == "array" && (kind == reflect.Slice || kind == reflect.Array), l.Type == "map" && kind == reflect.Map:
		return c.check(l.parts[0], t.Elem())
	case l.Type == "record" && kind == reflect.Struct && !c.visited[typePair{l, t}]:
		c.visited[typePair{l, t}] = true
		return c.checkStruct(l, t)
	}
	return nil
}

// checkUnion can say which branch a type is for only if the union has at most one record.
func (c *typeChecker) checkUnion(l *layout, t reflect.Type) error {
	var records []*layout
	for _, branch := range l.parts {
		if branch.Type == "record" {
			records = append(records, branch)
		} else if err := c.check(branch, t); err != nil {
			return err
		}
	}
	c.open = c.open || len(records) > 1
	if len(records) != 1 || t.Implements(reflect.TypeFor[encoding.TextMarshaler]()) {
		return nil
	}
	return c.check(records[0], t)
}

func (c *typeChecker) checkStruct(l *layout, t reflect.Type) error {
	fields := structFields(t, map[reflect.Type]bool{})
	total := len(fields)
	for i, part := range l.parts {
		name := l.label(i)
		field, ok := fields[name]
		delete(fields, name)
		var err error
		if ok {
			err = c.check(part, field.Type)
		} else if c.fit == Exact {
			err = fmt.Errorf("%v has no field with the tag `avro:%.200q`", t, name)
		}
		if err != nil {
			return source.InField(name, err)
		}
	}
	for _, name := range slices.Sorted(maps.Keys(fields)) {
		for _, field := range l.Fields {
			if fold(field.Name) == fold(name) {
				return source.InField(field.Name, fmt.Errorf("%v.%s needs the tag `avro:%.200q`", t, fields[name].Name, field.Name))
			}
		}
		if c.fit != Loose {
			return source.InField(name, fmt.Errorf("the schema lacks it: add it there, or give %v.%s the tag `avro:\"-\"`", t, fields[name].Name))
		}
	}
	if total > 0 && len(fields) == total && len(l.parts) > 0 {
		return errors.New(l.name + " has no field in common with " + t.String())
	}
	return nil
}

func fold(name string) string { return strings.ToLower(strings.ReplaceAll(name, "_", "")) }

func pointee(t reflect.Type) reflect.Type {
	for t.Kind() == reflect.Pointer {
		t = t.Elem()
	}
	return t
}

// structFields returns a struct's fields by their Avro names, with those of embedded and inlined structs.
func structFields(t reflect.Type, visited map[reflect.Type]bool) map[string]reflect.StructField {
	visited[t] = true
	fields := map[string]reflect.StructField{}
	inlined := map[string]reflect.StructField{}
	for field := range t.Fields() {
		name, options, _ := strings.Cut(field.Tag.Get("avro"), ",")
		inner := pointee(field.Type)
		switch {
		case name == "-":
		case name == "" && inner.Kind() == reflect.Struct && (field.Anonymous || slices.Contains(strings.Split(options, ","), "inline")):
			if !visited[inner] {
				for name, nested := range structFields(inner, visited) {
					nested.Index = slices.Concat(field.Index, nested.Index)
					inlined[name] = nested
				}
			}
		case !field.IsExported():
		case name == "":
			fields[field.Name] = field
		default:
			fields[name] = field
		}
	}
	maps.Copy(inlined, fields)
	return inlined
}
