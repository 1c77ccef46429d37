//go:build !cgo

package main

// confluent-kafka-go needs a C compiler.
func confluentSerializers(string) ([]serializer, error) { return nil, nil }
