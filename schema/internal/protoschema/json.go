package protoschema

import (
	"bytes"
	"encoding/json"

	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/reflect/protoregistry"
	"google.golang.org/protobuf/types/dynamicpb"

	"github.com/ottla/ottla/schema/internal/source"
)

// JSON turns the messages of one file into Protobuf's JSON, with the fields' declared names, and back.
type JSON struct{ types resolver }

// NewJSON finds the types that an Any may hold in the file and its imports.
func NewJSON(file protoreflect.FileDescriptor) JSON {
	files := new(protoregistry.Files)
	_ = files.RegisterFile(file) // Nothing is there yet to clash with.
	addImports(files, file)
	return JSON{dynamicpb.NewTypes(files)}
}

// From returns a record as JSON on one line.
func (j JSON) From(descriptor protoreflect.MessageDescriptor, data []byte) ([]byte, error) {
	s := scanner{types: j.types, longestSymbol: map[protoreflect.EnumDescriptor]int{}}
	if err := s.message(descriptor, data, 0); err != nil {
		return nil, err
	}
	message := dynamicpb.NewMessage(descriptor)
	if err := (proto.UnmarshalOptions{Resolver: j.types}).Unmarshal(data, message); err != nil {
		return nil, err
	}
	text, err := protojson.MarshalOptions{UseProtoNames: true, Resolver: j.types}.Marshal(message)
	if err != nil {
		return nil, err
	}
	var compact bytes.Buffer // The library varies its spaces on purpose.
	err = json.Compact(&compact, text)
	return compact.Bytes(), err
}

// Append encodes a message that is given as JSON.
func (j JSON) Append(dst []byte, descriptor protoreflect.MessageDescriptor, text []byte) ([]byte, error) {
	message := dynamicpb.NewMessage(descriptor)
	if err := (protojson.UnmarshalOptions{Resolver: j.types, RecursionLimit: source.MaxDepth}).Unmarshal(text, message); err != nil {
		return nil, err
	}
	return proto.MarshalOptions{Deterministic: true}.MarshalAppend(dst, message)
}
