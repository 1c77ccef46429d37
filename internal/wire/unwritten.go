package wire

import (
	"strings"
	"unsafe"
)

// unwritten is make([]byte, size) without the clearing, which is a sixth of the cost of reading small records.
// It is for ReadFrameBody alone, which returns the bytes only once all of them, and so all of the capacity, have been read over.
func unwritten(size int) []byte {
	// A strings.Builder grows without clearing. Its string only gives the address, and is never read.
	var b strings.Builder
	b.Grow(size)
	b.WriteByte(0) // an empty string need not point at the buffer
	return unsafe.Slice(unsafe.StringData(b.String()), size)
}
