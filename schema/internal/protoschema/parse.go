// Package protoschema parses and prints Protobuf schemas for the codecs and the server.
//
// A registry takes a schema in two forms: the text of a .proto file, or a
// FileDescriptorProto in base64, which Confluent's Python and .NET clients send,
// and ask for with ?format=serialized.
package protoschema

import (
	"context"
	"encoding/base64"
	"fmt"
	"strings"

	"github.com/bufbuild/protocompile"
	"github.com/bufbuild/protocompile/parser"
	"github.com/bufbuild/protocompile/reporter"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protodesc"
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/types/descriptorpb"

	"github.com/ottla/ottla/schema/internal/source"
)

// rootPath names the schema itself, which has no path in a registry.
const rootPath = "(schema)"

// Parse compiles a schema, in either form, that source.Resolve has gathered.
// An import is one of its references or is built in; no file is read.
func Parse(ctx context.Context, src source.Source) (protoreflect.FileDescriptor, error) {
	texts := map[string]string{}
	for _, imported := range src.Imports {
		texts[imported.Name] = imported.Text
	}
	texts[rootPath] = src.Text
	find := func(path string) (protocompile.SearchResult, error) {
		text, ok := texts[path]
		if !ok {
			text, ok = builtIn[path]
		}
		if !ok {
			return protocompile.SearchResult{}, fmt.Errorf("the import %.200q is not among the schema's references", path)
		}
		if file := deserialize(text); file != nil {
			if longestName(file) > source.MaxName {
				return protocompile.SearchResult{}, source.ErrLongName
			}
			file.Name = &path
			return protocompile.SearchResult{Proto: file}, nil
		}
		if strings.Contains(text, "map_entry") {
			return withMapEntries(path, text)
		}
		return protocompile.SearchResult{Source: strings.NewReader(text)}, nil
	}
	compiler := protocompile.Compiler{Resolver: protocompile.WithStandardImports(protocompile.ResolverFunc(find)), MaxParallelism: 1}
	files, err := compiler.Compile(ctx, rootPath)
	if err != nil {
		return nil, err
	}
	// The compiler trusts a descriptor that comes without text, so those are checked by printing them.
	if IsSerialized(src.Text) {
		src.Text, err = Text(files[0])
		if err != nil {
			return nil, err
		}
		return Parse(ctx, src)
	}
	return files[0], nil
}

// withMapEntries reads text that declares its maps' entries as messages. The compiler
// refuses that, but Confluent's registry wrote it for what Java registered until late 2024.
func withMapEntries(path, text string) (protocompile.SearchResult, error) {
	handler := reporter.NewHandler(reporter.NewReporter(func(err reporter.ErrorWithPos) error {
		if strings.Contains(err.Error(), "map_entry option should not be set explicitly") {
			return nil
		}
		return err
	}, nil))
	tree, err := parser.Parse(path, strings.NewReader(text), handler)
	if err != nil {
		return protocompile.SearchResult{}, err
	}
	parsed, _ := parser.ResultFromAST(tree, true, handler) // The handler has the errors that count.
	if err := handler.ReporterError(); err != nil {
		return protocompile.SearchResult{}, err
	}
	return protocompile.SearchResult{Proto: parsed.FileDescriptorProto()}, nil
}

// IsSerialized reports whether a schema is a descriptor in base64, and not text.
func IsSerialized(text string) bool { return deserialize(text) != nil }

func deserialize(text string) *descriptorpb.FileDescriptorProto {
	data, err := base64.StdEncoding.DecodeString(text)
	file := new(descriptorpb.FileDescriptorProto)
	if err != nil || len(data) == 0 || (proto.UnmarshalOptions{RecursionLimit: source.MaxDepth}).Unmarshal(data, file) != nil {
		return nil
	}
	file.SourceCodeInfo = nil
	return file
}

// longestName is source's measure of names, for a descriptor.
func longestName(file *descriptorpb.FileDescriptorProto) int {
	longest := max(len(file.GetPackage()), longestMessageName(file.MessageType))
	for _, enum := range file.EnumType {
		longest = max(longest, len(enum.GetName()))
	}
	for _, service := range file.Service {
		longest = max(longest, len(service.GetName()))
	}
	return longest
}

func longestMessageName(messages []*descriptorpb.DescriptorProto) (longest int) {
	for _, m := range messages {
		inside := longestMessageName(m.NestedType)
		for _, enum := range m.EnumType {
			inside = max(inside, len(enum.GetName()))
		}
		longest = max(longest, len(m.GetName())+inside)
	}
	return longest
}

// Serialized returns a file as a descriptor in base64.
func Serialized(file protoreflect.FileDescriptor) (string, error) {
	descriptor := protodesc.ToFileDescriptorProto(file)
	if file.Path() == rootPath {
		descriptor.Name = proto.String("default") // This is the name that Confluent's registry gives.
	}
	data, err := proto.MarshalOptions{Deterministic: true}.Marshal(descriptor)
	return base64.StdEncoding.EncodeToString(data), err
}
