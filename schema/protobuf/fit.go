package protobuf

import (
	"errors"
	"fmt"

	"google.golang.org/protobuf/reflect/protoreflect"

	"github.com/ottla/ottla/schema/internal/source"
)

// comparison checks a Go type's message against a registered one.
type comparison struct {
	// writing demands that the registered message describes all of the Go type's. A reader needs only that they do not clash.
	writing bool
	visited map[[2]protoreflect.FullName]bool
}

func compare(ours, registered protoreflect.MessageDescriptor, writing bool) error {
	return comparison{writing, map[[2]protoreflect.FullName]bool{}}.messages(ours, registered)
}

func (c comparison) messages(ours, registered protoreflect.MessageDescriptor) error {
	pair := [2]protoreflect.FullName{ours.FullName(), registered.FullName()}
	if c.visited[pair] {
		return nil
	}
	c.visited[pair] = true
	for i := range ours.Fields().Len() {
		field := ours.Fields().Get(i)
		if err := c.fields(field, registered.Fields().ByNumber(field.Number())); err != nil {
			return source.InField(string(field.Name()), err)
		}
	}
	for i := range registered.RequiredNumbers().Len() {
		number := registered.RequiredNumbers().Get(i)
		if c.writing && !ours.RequiredNumbers().Has(number) {
			return source.InField(string(registered.Fields().ByNumber(number).Name()), errors.New("the schema requires it, and the Go type does not"))
		}
	}
	return nil
}

func (c comparison) fields(ours, registered protoreflect.FieldDescriptor) error {
	switch {
	case registered == nil && c.writing:
		return errors.New("the schema lacks it")
	case registered == nil:
		return nil
	case encodingOf(ours.Kind()) != encodingOf(registered.Kind()) && !isBytesAndMessage(ours, registered),
		c.writing && (ours.Kind() != registered.Kind() || ours.IsList() != registered.IsList() || ours.IsMap() != registered.IsMap()),
		registered.IsPacked() && !ours.IsList():
		return fmt.Errorf("number %d is %s in the Go type, and %s in the schema", ours.Number(), describe(ours), describe(registered))
	case ours.Message() != nil && registered.Message() != nil:
		return c.messages(ours.Message(), registered.Message())
	case ours.Enum() != nil && c.writing:
		for i := range ours.Enum().Values().Len() {
			if value := ours.Enum().Values().Get(i); registered.Enum().Values().ByNumber(value.Number()) == nil {
				return fmt.Errorf("the schema's enum lacks %s", value.Name())
			}
		}
	}
	return nil
}

// encodingOf returns one kind for all those that can read each other's values. The library
// would take a value of another encoding for an unknown field, and leave the Go field zero.
func encodingOf(kind protoreflect.Kind) protoreflect.Kind {
	switch kind {
	case protoreflect.Int32Kind, protoreflect.Uint32Kind, protoreflect.Uint64Kind, protoreflect.BoolKind, protoreflect.EnumKind:
		return protoreflect.Int64Kind
	case protoreflect.Sint32Kind:
		return protoreflect.Sint64Kind
	case protoreflect.Sfixed32Kind:
		return protoreflect.Fixed32Kind
	case protoreflect.Sfixed64Kind:
		return protoreflect.Fixed64Kind
	case protoreflect.StringKind:
		return protoreflect.BytesKind
	}
	return kind
}

func isBytesAndMessage(a, b protoreflect.FieldDescriptor) bool {
	kinds := [2]protoreflect.Kind{min(a.Kind(), b.Kind()), max(a.Kind(), b.Kind())}
	return kinds == [2]protoreflect.Kind{protoreflect.MessageKind, protoreflect.BytesKind}
}

func describe(field protoreflect.FieldDescriptor) string {
	switch {
	case field.IsMap():
		return "a map"
	case field.IsList():
		return "repeated " + field.Kind().String()
	}
	return field.Kind().String()
}
