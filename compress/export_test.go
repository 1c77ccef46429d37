package compress

// DecompressUpTo lets tests reach the cap without a quarter of a gigabyte.
func (c Codec) DecompressUpTo(src []byte, limit int) ([]byte, error) {
	return c.decompress(nil, src, limit)
}
