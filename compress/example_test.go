package compress_test

import (
	"fmt"
	"log"

	"github.com/ottla/ottla/compress"
)

func Example() {
	codec, err := compress.Parse("zstd") // or compress.Zstd
	if err != nil {
		log.Fatal(err)
	}
	compressor, err := compress.NewCompressor(codec, 0)
	if err != nil {
		log.Fatal(err)
	}
	packed, err := compressor.Compress(nil, []byte("2 teas"))
	if err != nil {
		log.Fatal(err)
	}
	plain, err := codec.Decompress(nil, packed)
	if err != nil {
		log.Fatal(err)
	}
	fmt.Printf("%s\n", plain)
	// Output: 2 teas
}
