package producer

import "math/bits"

const (
	smallestBufferBits = 8
	// What a batch and a callback cost beside the bytes of the records.
	batchOverhead    = 256
	callbackOverhead = 40
)

// memory accounts for Config.BufferBytes, and keeps spare buffers within it: a
// sync.Pool would hold them outside the bound.
type memory struct {
	limit  int
	used   int // by records that have no answer, or whose callback has not run
	stuck  int // the part of used that belongs to partitions in trouble
	spare  int
	spares [2 * 32][][]byte // by size class

	// Room is set aside for the caller that has waited longest, whom smaller records would otherwise starve.
	reserved             int
	reservedFor, tickets uint64
}

// sizeClass rounds up to a power of two, or to three quarters of one.
func sizeClass(size int) (class, rounded int) {
	power := max(bits.Len(uint(size-1)), smallestBufferBits)
	if threeQuarters := 3 << (power - 2); size <= threeQuarters {
		return 2 * power, threeQuarters
	}
	return 2*power + 1, 1 << power
}

// capacityFor is the capacity that take gives. A record close to the limit is not rounded past it.
func (m *memory) capacityFor(size int) int {
	if _, rounded := sizeClass(size); rounded <= m.limit/2 {
		return rounded
	}
	return size
}

// take returns an empty buffer, which the caller has already added to used.
func (m *memory) take(capacity int) []byte {
	class, rounded := sizeClass(capacity)
	if rounded == capacity && len(m.spares[class]) > 0 {
		return m.pop(class)
	}
	m.shed(m.limit - m.used)
	return make([]byte, 0, capacity)
}

// give takes back a buffer, which the caller has already removed from used.
func (m *memory) give(buf []byte) {
	if class, rounded := sizeClass(max(cap(buf), 1)); rounded == cap(buf) && m.used+m.spare+rounded <= m.limit {
		m.spares[class] = append(m.spares[class], buf[:0])
		m.spare += rounded
	}
}

// shed drops spare buffers until they hold at most keep bytes.
func (m *memory) shed(keep int) {
	for class := len(m.spares) - 1; class >= 0 && m.spare > keep; class-- {
		for len(m.spares[class]) > 0 && m.spare > keep {
			m.pop(class)
		}
	}
}

func (m *memory) pop(class int) []byte {
	last := len(m.spares[class]) - 1
	buf := m.spares[class][last]
	m.spares[class][last] = nil
	m.spares[class] = m.spares[class][:last]
	m.spare -= cap(buf)
	return buf
}
