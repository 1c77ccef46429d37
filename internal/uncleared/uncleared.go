// Package uncleared allocates bytes that are about to be overwritten. Clearing
// a fetch reply costs as much as reading it.
package uncleared

import (
	"strings"
	"unsafe"
)

// Make is make([]byte, size) with any contents. The caller must show nobody a byte that it has not written.
func Make(size int) []byte {
	// A strings.Builder grows without clearing, and this one is never used again, so nothing sees its string change.
	var b strings.Builder
	b.Grow(size)
	b.WriteByte(0) // an empty string need not point at the buffer
	return unsafe.Slice(unsafe.StringData(b.String()), size)
}

// Grow is slices.Grow, but gives an empty slice just the room that is asked for, uncleared.
func Grow(buf []byte, room int) []byte {
	switch {
	case cap(buf)-len(buf) >= room:
		return buf
	case len(buf) == 0:
		return Make(room)[:0]
	}
	return append(buf[:cap(buf)], make([]byte, room-(cap(buf)-len(buf)))...)[:len(buf)]
}
