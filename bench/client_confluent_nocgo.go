//go:build !cgo

package main

// confluent-kafka-go needs a C compiler.
func confluentContenders() []contender { return nil }
