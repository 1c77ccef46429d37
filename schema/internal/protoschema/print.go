package protoschema

import (
	"errors"
	"slices"
	"strings"

	"github.com/jhump/protoreflect/v2/protoprint"
	"google.golang.org/protobuf/reflect/protodesc"
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/reflect/protoregistry"
	"google.golang.org/protobuf/types/descriptorpb"
)

// Text prints a file without comments. Messages keep their order, which records rely on.
// Both forms of one schema, once parsed, print alike.
func Text(file protoreflect.FileDescriptor) (text string, err error) {
	defer func() {
		if recover() != nil { // The printer assumes a valid descriptor, and this may be a stranger's.
			err = errors.New("the descriptor is not valid")
		}
	}()
	file, err = keepingOrder(file)
	if err != nil {
		return "", err
	}
	printer := protoprint.Printer{OmitComments: protoprint.CommentsAll, Compact: true, ForceFullyQualifiedNames: true}
	var out strings.Builder
	err = printer.PrintProtoFile(file, &out)
	return out.String(), err
}

// keepingOrder gives positions to the fields and messages of each message that declares one before a map.
// The printer would put the fields first. A map's entry counts as a message, so that would change the others' indexes.
func keepingOrder(file protoreflect.FileDescriptor) (protoreflect.FileDescriptor, error) {
	const fileMessages = 4 // This is the number of a field in descriptor.proto, as are those in place.
	info := new(descriptorpb.SourceCodeInfo)
	for i := range file.Messages().Len() {
		place(info, file.Messages().Get(i), []int32{fileMessages, int32(i)})
	}
	if len(info.GetLocation()) == 0 && file.SourceLocations().Len() == 0 {
		return file, nil
	}
	descriptor := protodesc.ToFileDescriptorProto(file)
	descriptor.SourceCodeInfo = info
	imports := new(protoregistry.Files)
	addImports(imports, file)
	return protodesc.NewFile(descriptor, imports)
}

func place(info *descriptorpb.SourceCodeInfo, message protoreflect.MessageDescriptor, path []int32) {
	const fields, messages = 2, 3
	var order [][]int32
	next, needed := 0, false
	for i := range message.Fields().Len() {
		if field := message.Fields().Get(i); field.IsMap() {
			for ; next < field.Message().Index(); next++ {
				order = append(order, []int32{messages, int32(next)})
				needed = needed || !message.Messages().Get(next).IsMapEntry()
			}
		}
		order = append(order, []int32{fields, int32(i)})
	}
	for line := 0; needed && line < len(order); line++ {
		location := &descriptorpb.SourceCodeInfo_Location{Path: slices.Concat(path, order[line]), Span: []int32{int32(line + 1), 0, 1}}
		info.Location = append(info.Location, location)
	}
	for i := range message.Messages().Len() {
		place(info, message.Messages().Get(i), slices.Concat(path, []int32{messages, int32(i)}))
	}
}

// addImports adds all that a file imports, however indirectly.
func addImports(files *protoregistry.Files, file protoreflect.FileDescriptor) {
	for i := range file.Imports().Len() {
		imported := file.Imports().Get(i).FileDescriptor
		if files.RegisterFile(imported) == nil { // Otherwise it has been added through another import.
			addImports(files, imported)
		}
	}
}
