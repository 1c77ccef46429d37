// Package shoppb has generated Protobuf messages for the codecs' tests and benchmarks.
//
//	protoc --go_out=. --go_opt=module=github.com/ottla/ottla/internal/testkit/shoppb shop/*.proto
package shoppb
