package keystore

import (
	"bytes"
	"crypto/pbkdf2"
	"crypto/sha1"
	"crypto/sha256"
	"crypto/sha512"
	"encoding/binary"
	"fmt"
	"hash"
	"slices"
	"unicode/utf16"

	"golang.org/x/crypto/scrypt"
)

const (
	// maxIterations keeps a damaged file from taking hours. Java's limit is half of it.
	maxIterations = 10_000_000
	// maxScryptBlocks bounds scrypt's memory to 256 MiB, in blocks of 128 bytes.
	maxScryptBlocks = 1 << 21
)

// digests has the hashes by their own identifiers and by those of their HMACs.
var digests = map[string]func() hash.Hash{
	"1.3.14.3.2.26":          sha1.New,
	"2.16.840.1.101.3.4.2.1": sha256.New,
	"2.16.840.1.101.3.4.2.2": sha512.New384,
	"2.16.840.1.101.3.4.2.3": sha512.New,
	"2.16.840.1.101.3.4.2.4": sha256.New224,
	"2.16.840.1.101.3.4.2.5": sha512.New512_224,
	"2.16.840.1.101.3.4.2.6": sha512.New512_256,
	"1.2.840.113549.2.7":     sha1.New,
	"1.2.840.113549.2.8":     sha256.New224,
	"1.2.840.113549.2.9":     sha256.New,
	"1.2.840.113549.2.10":    sha512.New384,
	"1.2.840.113549.2.11":    sha512.New,
	"1.2.840.113549.2.12":    sha512.New512_224,
	"1.2.840.113549.2.13":    sha512.New512_256,
}

func unknownAlgorithm(oid string) error {
	if oid == "" {
		return errDamaged
	}
	return fmt.Errorf("it is protected with the algorithm %.60s, which Ottla lacks: export it again with AES, the default of openssl and keytool", oid)
}

func digestOf(algorithm element) (func() hash.Hash, error) {
	if digest := digests[algorithm.at(0).oid()]; digest != nil {
		return digest, nil
	}
	return nil, unknownAlgorithm(algorithm.at(0).oid())
}

func iterationsOf(e element) (int, error) {
	if n := e.integer(); n >= 1 && n <= maxIterations {
		return n, nil
	}
	return 0, fmt.Errorf("its count of iterations is not from 1 to %d", maxIterations)
}

// utf16BE returns a password as Java holds it.
func utf16BE(password string) (encoded []byte) {
	for _, unit := range utf16.Encode([]rune(password)) {
		encoded = binary.BigEndian.AppendUint16(encoded, unit)
	}
	return encoded
}

// pkcs12Passwords returns the forms of a password for pkcs12Key. Tools disagree on whether an empty one has its terminator.
func pkcs12Passwords(password string) [][]byte {
	forms := [][]byte{append(utf16BE(password), 0, 0)}
	if password == "" {
		forms = append(forms, nil)
	}
	return forms
}

// These say what pkcs12Key's result is for.
const (
	purposeKey = 1
	purposeIV  = 2
	purposeMAC = 3
)

// pkcs12Key is the key derivation of RFC 7292, appendix B.2.
func pkcs12Key(newHash func() hash.Hash, purpose byte, password, salt []byte, iterations, size int) []byte {
	h := newHash()
	block := h.BlockSize()
	input := slices.Concat(fillBlocks(salt, block), fillBlocks(password, block))
	var key []byte
	for len(key) < size {
		sum := slices.Concat(bytes.Repeat([]byte{purpose}, block), input)
		for range iterations {
			h.Reset()
			h.Write(sum)
			sum = h.Sum(sum[:0])
		}
		key = append(key, sum...)
		addend := fillBlocks(sum, block)
		for number := range slices.Chunk(input, block) {
			carry := 1
			for i := block - 1; i >= 0; i-- {
				carry += int(number[i]) + int(addend[i])
				number[i] = byte(carry)
				carry >>= 8
			}
		}
	}
	return key[:size]
}

// fillBlocks repeats data up to a whole number of blocks.
func fillBlocks(data []byte, block int) []byte {
	filled := make([]byte, (len(data)+block-1)/block*block)
	for i := range filled {
		filled[i] = data[i%len(data)]
	}
	return filled
}

// pkcs5Key derives a key by the function that a PBES2 or PBMAC1 identifier names (RFC 8018, RFC 7914).
func pkcs5Key(function element, password string, size int) ([]byte, error) {
	const (
		oidPBKDF2 = "1.2.840.113549.1.5.12"
		oidScrypt = "1.3.6.1.4.1.11591.4.11"
	)
	params := function.at(1)
	salt := params.at(0).octets()
	switch oid := function.at(0).oid(); oid {
	case oidPBKDF2:
		iterations, err := iterationsOf(params.at(1))
		newHash := sha1.New
		if last := params.at(max(len(params.children)-1, 0)); err == nil && last.tag == tagSequence {
			newHash, err = digestOf(last)
		}
		if err != nil {
			return nil, err
		}
		return pbkdf2.Key(newHash, password, salt, iterations, size)
	case oidScrypt:
		cost := params.at(1).integer()
		blockSize := params.at(2).integer()
		lanes := params.at(3).integer()
		if blocks := float64(cost) * float64(blockSize) * float64(lanes); blocks < 1 || blocks > maxScryptBlocks {
			return nil, fmt.Errorf("its scrypt parameters must multiply to a number from 1 to %d", maxScryptBlocks)
		}
		return scrypt.Key([]byte(password), salt, cost, blockSize, lanes, size)
	default:
		return nil, unknownAlgorithm(oid)
	}
}
