package api

// This file has what handlers and guards do with the lists in requests and responses.

import "slices"

// each answers every item of a list.
func each[T, A any](items []T, answer func(T) A) []A {
	answers := make([]A, len(items))
	for i, item := range items {
		answers[i] = answer(item)
	}
	return answers
}

// keep lets wanted edit each item, and drops in place those that it refuses.
func keep[T any](items []T, wanted func(*T) bool) []T {
	kept := items[:0]
	for i := range items {
		if wanted(&items[i]) {
			kept = append(kept, items[i])
		}
	}
	return kept
}

// repeated returns the keys that occur more than once among items.
func repeated[T any, K comparable](items []T, key func(T) K) map[K]bool {
	seen, again := make(map[K]bool, len(items)), map[K]bool{}
	for _, item := range items {
		if k := key(item); seen[k] {
			again[k] = true
		} else {
			seen[k] = true
		}
	}
	return again
}

// distinct returns the first of the items that share a key, since Kafka answers those once.
func distinct[T any, K comparable](items []T, key func(T) K) []T {
	seen := make(map[K]bool, len(items))
	return slices.DeleteFunc(slices.Clone(items), func(item T) bool {
		k := key(item)
		again := seen[k]
		seen[k] = true
		return again
	})
}
