package compat

import (
	"context"
	"strings"

	"google.golang.org/protobuf/reflect/protoreflect"

	"github.com/ottla/ottla/schema/internal/protoschema"
)

// The rules are those of Confluent's registry, with the writer as its original and the reader as its
// update. A comment marks each of the three changes which that lets through, although they lose data.

func (s *Schema) parseProtobuf(ctx context.Context) (canonical []byte, err error) {
	s.protobuf, err = protoschema.Parse(ctx, s.source)
	if err != nil {
		return nil, err
	}
	printed, err := protoschema.Text(s.protobuf)
	s.Text = s.source.Text
	if protoschema.IsSerialized(s.Text) {
		s.Text = printed
	}
	return []byte(printed), err
}

func (s *Schema) serialized() (string, error) { return protoschema.Serialized(s.protobuf) }

type protobufChecker struct {
	memo[protoreflect.MessageDescriptor]
	readerFile protoreflect.FileDescriptor
}

func checkProtobuf(work *budget, reader, writer protoreflect.FileDescriptor) problems {
	if reader.Package() != writer.Package() {
		return problemf("the reader's package is %.100q, and the writer's %.100q", reader.Package(), writer.Package())
	}
	c := protobufChecker{newMemo[protoreflect.MessageDescriptor](work), reader}
	return c.checkMessages(reader.Messages(), writer.Messages())
}

func (c protobufChecker) checkMessages(readers, writers protoreflect.MessageDescriptors) (found problems) {
	byName := map[protoreflect.Name]protoreflect.MessageDescriptor{}
	for _, reader := range listOf(readers) {
		byName[reader.Name()] = reader
	}
	for _, writer := range listOf(writers) {
		step := "." + string(writer.Name())
		switch reader := byName[writer.Name()]; {
		case writer.IsMapEntry():
		case reader == nil:
			found.add(step, problemf("the reader lacks the writer's message"))
		default:
			found.add(step, c.checkMessage(reader, writer))
		}
	}
	return found
}

func (c protobufChecker) checkMessage(reader, writer protoreflect.MessageDescriptor) problems {
	steps := reader.Fields().Len() + writer.Fields().Len() + reader.Messages().Len() + writer.Messages().Len()
	return c.once(reader, writer, steps, func() (found problems) {
		read, written := fieldsByNumber(reader), fieldsByNumber(writer)
		readOneofs := map[protoreflect.Name]bool{}
		for _, oneof := range listOf(reader.Oneofs()) {
			readOneofs[oneof.Name()] = !oneof.IsSynthetic()
			found.add("."+string(oneof.Name()), checkOneof(oneof, written))
		}
		for _, field := range listOf(reader.Fields()) {
			step := "." + string(field.Name())
			old := written[field.Number()]
			// Confluent's registry lets an optional string or message become required.
			if isRequired(field) && (old == nil || !isRequired(old)) {
				found.add(step, problemf("the reader requires field %d, and the writer does not", field.Number()))
			} else if old != nil { // Confluent's registry does not compare the types of a field that enters or leaves a oneof.
				found.add(step, c.checkField(field, old))
			}
		}
		for _, old := range listOf(writer.Fields()) {
			step := "." + string(old.Name())
			field := read[old.Number()]
			if oneof := oneofName(old); readOneofs[oneof] && (field == nil || oneofName(field) != oneof) {
				found.add(step, problemf("the reader's oneof %.100s lacks the writer's field %d", oneof, old.Number()))
			} else if field == nil && isRequired(old) {
				found.add(step, problemf("the reader lacks the writer's required field %d", old.Number()))
			}
		}
		found.add("", c.checkMessages(reader.Messages(), writer.Messages()))
		return found
	})
}

// checkOneof refuses a oneof of which the writer may have set two fields, unless those were in oneofs already.
func checkOneof(oneof protoreflect.OneofDescriptor, written map[protoreflect.FieldNumber]protoreflect.FieldDescriptor) problems {
	moved, known := 0, 0
	for _, field := range listOf(oneof.Fields()) {
		if old := written[field.Number()]; old != nil {
			known++
			if oneofName(old) == "" {
				moved++
			}
		}
	}
	if moved > 0 && known > 1 {
		return problemf("the reader's oneof joins fields that the writer may set together")
	}
	return nil
}

func (c protobufChecker) checkField(reader, writer protoreflect.FieldDescriptor) (found problems) {
	switch class := classOf(reader); {
	case class != classOf(writer):
		return problemf("the reader's %s cannot read the writer's %s", typeName(reader), typeName(writer))
	case class == "map":
		found.add("[]", c.checkField(reader.MapKey(), writer.MapKey()))
		found.add("[]", c.checkField(reader.MapValue(), writer.MapValue()))
	case class == "message" || class == "group":
		if localName(reader.Message()) != localName(writer.Message()) {
			return problemf("the reader's %s is not the writer's %s", typeName(reader), typeName(writer))
		}
		if reader.Message().ParentFile() != c.readerFile || writer.Message().ParentFile().Path() != c.readerFile.Path() {
			return c.checkMessage(reader.Message(), writer.Message()) // The file's own messages are compared where they are declared.
		}
	case class == "bytes" || reader.Cardinality() == writer.Cardinality():
	// Confluent's registry sees only labels that are written, so it lets a repeated number become a plain one.
	case writer.IsList() || hasLabel(reader) && hasLabel(writer):
		return problemf("the reader's number is %s, and the writer's %s", reader.Cardinality(), writer.Cardinality())
	}
	return found
}

// classOf groups the types that have the same encoding.
func classOf(field protoreflect.FieldDescriptor) string {
	if field.IsMap() {
		return "map"
	}
	switch kind := field.Kind(); kind {
	case protoreflect.Int32Kind, protoreflect.Int64Kind, protoreflect.Uint32Kind, protoreflect.Uint64Kind, protoreflect.BoolKind, protoreflect.EnumKind:
		return "varint"
	case protoreflect.Sint32Kind, protoreflect.Sint64Kind:
		return "zigzag"
	case protoreflect.StringKind:
		return "bytes"
	case protoreflect.Sfixed32Kind:
		return "fixed32"
	case protoreflect.Sfixed64Kind:
		return "fixed64"
	default:
		return kind.String()
	}
}

func typeName(field protoreflect.FieldDescriptor) string {
	switch {
	case field.IsMap():
		return "map"
	case field.Message() != nil:
		return "message " + string(field.Message().FullName())
	}
	return field.Kind().String()
}

// localName leaves out the package.
func localName(message protoreflect.MessageDescriptor) string {
	return strings.TrimPrefix(string(message.FullName()), string(message.ParentFile().Package())+".")
}

// oneofName is empty for a field in no oneof, and for one that is only marked optional.
func oneofName(field protoreflect.FieldDescriptor) protoreflect.Name {
	if oneof := field.ContainingOneof(); oneof != nil && !oneof.IsSynthetic() {
		return oneof.Name()
	}
	return ""
}

func isRequired(field protoreflect.FieldDescriptor) bool {
	return field.Cardinality() == protoreflect.Required
}

func hasLabel(field protoreflect.FieldDescriptor) bool {
	return field.Cardinality() != protoreflect.Optional || field.HasOptionalKeyword()
}

// fieldsByNumber makes an index, since the compiler's own look-ups go through the whole list.
func fieldsByNumber(message protoreflect.MessageDescriptor) map[protoreflect.FieldNumber]protoreflect.FieldDescriptor {
	fields := map[protoreflect.FieldNumber]protoreflect.FieldDescriptor{}
	for _, field := range listOf(message.Fields()) {
		fields[field.Number()] = field
	}
	return fields
}

type descriptors[D any] interface {
	Len() int
	Get(int) D
}

func listOf[D any](from descriptors[D]) []D {
	list := make([]D, from.Len())
	for i := range list {
		list[i] = from.Get(i)
	}
	return list
}
