package protoschema

import (
	"errors"
	"fmt"
	"slices"
	"unicode/utf8"

	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/reflect/protoregistry"

	"github.com/ottla/ottla/schema/internal/source"
)

// MessageAt returns the message that a record's indexes lead to. Writers differ in whether they count maps' entries
// among nested messages. They are counted, unless that leads nowhere or the other way leads to the expected name.
func MessageAt(file protoreflect.FileDescriptor, indexes []int, expected protoreflect.FullName) (protoreflect.MessageDescriptor, error) {
	counted, skipped := follow(file, indexes, nth), follow(file, indexes, nthDeclared)
	switch {
	case skipped != nil && (counted == nil || skipped.FullName() == expected):
		return skipped, nil
	case counted == nil:
		return nil, fmt.Errorf("the schema has no message at the indexes %v", indexes)
	}
	return counted, nil
}

func follow(file protoreflect.FileDescriptor, indexes []int, pick func(protoreflect.MessageDescriptors, int) protoreflect.MessageDescriptor) (message protoreflect.MessageDescriptor) {
	list := file.Messages()
	for _, index := range indexes {
		message = pick(list, index)
		if message == nil {
			return nil
		}
		list = message.Messages()
	}
	return message
}

func nth(list protoreflect.MessageDescriptors, n int) protoreflect.MessageDescriptor {
	if n >= list.Len() || list.Get(n).IsMapEntry() {
		return nil
	}
	return list.Get(n)
}

func nthDeclared(list protoreflect.MessageDescriptors, n int) protoreflect.MessageDescriptor {
	for i := range list.Len() {
		if list.Get(i).IsMapEntry() {
			continue
		}
		if n == 0 {
			return list.Get(i)
		}
		n--
	}
	return nil
}

// IndexesOf returns the path to a message in its file.
func IndexesOf(message protoreflect.MessageDescriptor) []int {
	var indexes []int
	for ok := true; ok; message, ok = message.Parent().(protoreflect.MessageDescriptor) {
		indexes = append(indexes, message.Index())
	}
	slices.Reverse(indexes)
	return indexes
}

// Find returns the message of a file that has a full name, or nil.
func Find(list protoreflect.MessageDescriptors, name protoreflect.FullName) protoreflect.MessageDescriptor {
	for i := range list.Len() {
		message := list.Get(i)
		if message.FullName() == name {
			return message
		}
		if nested := Find(message.Messages(), name); nested != nil {
			return nested
		}
	}
	return nil
}

// Unmarshal decodes a record, within the limits on what it may decode to.
func Unmarshal(data []byte, into proto.Message) error {
	if len(data) > 2*source.MaxValues { // Each field takes at least two bytes.
		if err := new(scanner).message(into.ProtoReflect().Descriptor(), data, 0); err != nil {
			return err
		}
	}
	// Merge saves clearing a message that is new.
	err := proto.UnmarshalOptions{Merge: true, RecursionLimit: source.MaxDepth + 1}.Unmarshal(data, into)
	if err != nil {
		if damage := new(scanner).message(into.ProtoReflect().Descriptor(), data, 0); damage != nil {
			return damage
		}
	}
	return err
}

var errCutShort = errors.New("the record is cut short, or was not written in this schema")

// scanner steps over a record without building its values. It holds it to the
// limits, and finds the field that is damaged, which the library does not name.
type scanner struct {
	budget source.Budget
	// types, unless nil, has the messages that an Any or an extension is unpacked to.
	types resolver
	// longestSymbol is filled as enums are met, and only if types is set.
	longestSymbol map[protoreflect.EnumDescriptor]int
}

type resolver interface {
	protoregistry.MessageTypeResolver
	protoregistry.ExtensionTypeResolver
}

func (s *scanner) message(message protoreflect.MessageDescriptor, data []byte, depth int) error {
	var typeURL, packed []byte
	for len(data) > 0 {
		number, wireType, tagLength := protowire.ConsumeTag(data)
		if tagLength < 0 {
			return errCutShort
		}
		data = data[tagLength:]
		length := protowire.ConsumeFieldValue(number, wireType, data)
		field := s.fieldOf(message, number)
		switch {
		case length < 0 && field == nil:
			return source.InField(fmt.Sprint(number), errCutShort)
		case length < 0:
			return source.InField(string(field.Name()), errCutShort)
		}
		content := data[:length]
		data = data[length:]
		switch wireType {
		case protowire.BytesType:
			content, _ = protowire.ConsumeBytes(content)
		case protowire.StartGroupType:
			content, _ = protowire.ConsumeGroup(number, content)
		default:
			content = nil
		}
		if field == nil {
			continue
		}
		if err := s.field(field, content, depth+1); err != nil {
			return source.InField(string(field.Name()), err)
		}
		switch {
		case wireType == protowire.BytesType && number == 1:
			typeURL = content
		case wireType == protowire.BytesType && number == 2:
			packed = content
		}
	}
	if s.types != nil && message.FullName() == "google.protobuf.Any" {
		if inner, err := s.types.FindMessageByURL(string(typeURL)); err == nil {
			return s.message(inner.Descriptor(), packed, depth+1)
		}
	}
	return nil
}

func (s *scanner) fieldOf(message protoreflect.MessageDescriptor, number protowire.Number) protoreflect.FieldDescriptor {
	field := message.Fields().ByNumber(number)
	if field == nil && s.types != nil {
		if extension, err := s.types.FindExtensionByNumber(message.FullName(), number); err == nil {
			return extension.TypeDescriptor()
		}
	}
	return field
}

// field takes the content of a field that has a length, and nil for any other.
func (s *scanner) field(field protoreflect.FieldDescriptor, content []byte, depth int) error {
	if err := s.budget.Spend(depth, len(field.TextName())); err != nil {
		return err
	}
	switch kind := field.Kind(); {
	case field.Message() != nil:
		return s.message(field.Message(), content, depth)
	case kind == protoreflect.StringKind && field.Syntax() == protoreflect.Proto3 && !utf8.Valid(content):
		return errors.New("the string is not UTF-8")
	case kind == protoreflect.EnumKind && s.types != nil:
		return s.symbols(field.Enum(), max(1, len(content)))
	}
	return s.budget.Text(len(content))
}

// symbols counts the names that JSON has in place of an enum's numbers.
func (s *scanner) symbols(enum protoreflect.EnumDescriptor, count int) error {
	longest, ok := s.longestSymbol[enum]
	if !ok {
		for i := range enum.Values().Len() {
			longest = max(longest, len(enum.Values().Get(i).Name()))
		}
		s.longestSymbol[enum] = longest
	}
	return s.budget.Text(int(min(int64(count)*int64(longest), source.MaxText+1)))
}
