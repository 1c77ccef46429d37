// Package varint reads the zigzag varints of Kafka's records.
package varint

// At returns the value at a position and the position after it, or -1 for that.
// A negative position fails too, so a run of reads needs one check at its end.
// Unlike encoding/binary's reader it is small enough to be inlined.
func At(data []byte, at int) (value int64, next int) {
	var u uint64
	for weight := uint64(1); uint(at) < uint(len(data)) && weight != 0; weight <<= 7 {
		b := uint64(data[at])
		at++
		if b < 0x80 {
			u += b * weight
			return int64(u>>1) ^ -int64(u&1), at
		}
		u += (b - 0x80) * weight
	}
	return 0, -1
}
