package producer

import "math/bits"

const smallestBufferBits = 8

// bufferPool keeps spare buffers in the part of a budget that is free. A sync.Pool
// would hold them outside the bound.
type bufferPool struct {
	budget *budget
	bytes  int
	spares [2 * 32][][]byte // The index is the size class.
}

// sizeClass rounds up to a power of two, or to three quarters of one.
func sizeClass(size int) (class, rounded int) {
	power := max(bits.Len(uint(size-1)), smallestBufferBits)
	if threeQuarters := 3 << (power - 2); size <= threeQuarters {
		return 2 * power, threeQuarters
	}
	return 2*power + 1, 1 << power
}

// capacityFor returns the capacity to take for a size. A record close to the limit is not rounded past it.
func (p *bufferPool) capacityFor(size int) int {
	if _, rounded := sizeClass(size); rounded <= p.budget.limit/2 {
		return rounded
	}
	return size
}

// get returns an empty buffer, which the caller has already charged to the budget.
func (p *bufferPool) get(capacity int) []byte {
	class, rounded := sizeClass(capacity)
	if rounded == capacity && len(p.spares[class]) > 0 {
		return p.pop(class)
	}
	p.shrink(p.budget.limit - p.budget.used)
	return make([]byte, 0, capacity)
}

// put takes back a buffer, which the caller has already released from the budget.
func (p *bufferPool) put(buf []byte) {
	class, rounded := sizeClass(max(cap(buf), 1))
	if rounded == cap(buf) && p.budget.used+p.bytes+rounded <= p.budget.limit {
		p.spares[class] = append(p.spares[class], buf[:0])
		p.bytes += rounded
	}
}

// shrink drops spare buffers until they hold at most keep bytes.
func (p *bufferPool) shrink(keep int) {
	for class := len(p.spares) - 1; class >= 0 && p.bytes > keep; class-- {
		for len(p.spares[class]) > 0 && p.bytes > keep {
			p.pop(class)
		}
	}
}

func (p *bufferPool) pop(class int) []byte {
	last := len(p.spares[class]) - 1
	buf := p.spares[class][last]
	p.spares[class][last] = nil
	p.spares[class] = p.spares[class][:last]
	p.bytes -= cap(buf)
	return buf
}
