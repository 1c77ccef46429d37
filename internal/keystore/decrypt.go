package keystore

// This file undoes the password-based encryption of keys and stores. Most of
// these schemes are weak, and are here only because Java and OpenSSL still open
// files that use them. Nothing is ever encrypted with one.

import (
	"bytes"
	"crypto/aes"
	"crypto/cipher"
	"crypto/des"
	"crypto/md5"
	"crypto/rc4"
	"crypto/sha1"
	"crypto/subtle"
	"errors"
	"hash"
	"slices"
)

const (
	oidPBES2    = "1.2.840.113549.1.5.13"
	oidJKSKey   = "1.3.6.1.4.1.42.2.17.1.1"
	oidJCEKSKey = "1.3.6.1.4.1.42.2.19.1"
)

// errWrongPassword is replaced by an error that says which password is meant.
var errWrongPassword = errors.New("wrong password")

// A suite is a cipher with the size of its key.
type suite struct {
	keySize int
	// newBlock is nil for RC4, which has no blocks.
	newBlock func(key []byte) (cipher.Block, error)
}

var (
	pbes2Suites = map[string]suite{
		"2.16.840.1.101.3.4.1.2":  {16, aes.NewCipher},
		"2.16.840.1.101.3.4.1.22": {24, aes.NewCipher},
		"2.16.840.1.101.3.4.1.42": {32, aes.NewCipher},
		"1.2.840.113549.3.7":      {24, des.NewTripleDESCipher},
	}
	pkcs12Suites = map[string]suite{
		"1.2.840.113549.1.12.1.1": {16, nil},
		"1.2.840.113549.1.12.1.2": {5, nil},
		"1.2.840.113549.1.12.1.3": {24, des.NewTripleDESCipher},
		"1.2.840.113549.1.12.1.4": {16, newTwoKeyDES},
		"1.2.840.113549.1.12.1.5": {16, newRC2},
		"1.2.840.113549.1.12.1.6": {5, newRC2},
	}
	pbes1Suites = map[string]struct {
		suite
		newHash func() hash.Hash
	}{
		"1.2.840.113549.1.5.3":  {suite{8, des.NewCipher}, md5.New},
		"1.2.840.113549.1.5.6":  {suite{8, newRC2}, md5.New},
		"1.2.840.113549.1.5.10": {suite{8, des.NewCipher}, sha1.New},
		"1.2.840.113549.1.5.11": {suite{8, newRC2}, sha1.New},
	}
)

func newTwoKeyDES(key []byte) (cipher.Block, error) {
	return des.NewTripleDESCipher(slices.Concat(key, key[:8]))
}

// decrypt returns the ASN.1 value in encrypted, given the AlgorithmIdentifier that comes with it.
func decrypt(algorithm element, encrypted []byte, password string) ([]byte, error) {
	oid, params := algorithm.at(0).oid(), algorithm.at(1)
	switch {
	case oid == oidPBES2:
		return decryptPBES2(params, encrypted, password)
	case oid == oidJKSKey:
		return decryptJKS(encrypted, password)
	case oid != oidJCEKSKey && pkcs12Suites[oid].keySize == 0 && pbes1Suites[oid].keySize == 0:
		return nil, unknownAlgorithm(oid)
	}
	salt := params.at(0).octets()
	iterations, err := iterationsOf(params.at(1))
	if err != nil {
		return nil, err
	}
	if oid == oidJCEKSKey {
		return decryptJCEKS(salt, iterations, encrypted, password)
	}
	if s, ok := pbes1Suites[oid]; ok {
		derived := hashRepeatedly(s.newHash(), slices.Concat([]byte(password), salt), nil, iterations)
		return s.open(derived[:8], derived[8:16], encrypted)
	}
	return decryptPKCS12(pkcs12Suites[oid], salt, iterations, encrypted, password)
}

func decryptPBES2(params element, encrypted []byte, password string) ([]byte, error) {
	oid := params.at(1, 0).oid()
	s, ok := pbes2Suites[oid]
	if !ok {
		return nil, unknownAlgorithm(oid)
	}
	key, err := pkcs5Key(params.at(0), password, s.keySize)
	if err != nil {
		return nil, err
	}
	return s.open(key, params.at(1, 1).octets(), encrypted)
}

func decryptPKCS12(s suite, salt []byte, iterations int, encrypted []byte, password string) (plain []byte, err error) {
	for _, form := range pkcs12Passwords(password) {
		key := pkcs12Key(sha1.New, purposeKey, form, salt, iterations, s.keySize)
		iv := pkcs12Key(sha1.New, purposeIV, form, salt, iterations, des.BlockSize)
		plain, err = s.open(key, iv, encrypted)
		if err == nil {
			break
		}
	}
	return plain, err
}

// decryptJKS undoes the scheme of a JKS store's keys: a salt, the key masked with a chain of SHA-1 sums, and a checksum.
func decryptJKS(encrypted []byte, password string) ([]byte, error) {
	if len(encrypted) < 2*sha1.Size {
		return nil, errDamaged
	}
	secret := utf16BE(password)
	mask := [sha1.Size]byte(encrypted)
	plain := slices.Clone(encrypted[sha1.Size : len(encrypted)-sha1.Size])
	for piece := range slices.Chunk(plain, sha1.Size) {
		mask = sha1.Sum(slices.Concat(secret, mask[:]))
		subtle.XORBytes(piece, piece, mask[:])
	}
	if sum := sha1.Sum(slices.Concat(secret, plain)); !bytes.HasSuffix(encrypted, sum[:]) {
		return nil, errWrongPassword
	}
	return plain, nil
}

// decryptJCEKS undoes Java's PBEWithMD5AndTripleDES, which hashes each half of the salt apart.
func decryptJCEKS(salt []byte, iterations int, encrypted []byte, password string) ([]byte, error) {
	if len(salt) != 8 {
		return nil, errDamaged
	}
	derived := slices.Concat(
		hashRepeatedly(md5.New(), salt[:4], []byte(password), iterations),
		hashRepeatedly(md5.New(), salt[4:], []byte(password), iterations))
	return suite{24, des.NewTripleDESCipher}.open(derived[:24], derived[24:], encrypted)
}

// hashRepeatedly hashes data with suffix, then that sum with suffix, and so on.
func hashRepeatedly(h hash.Hash, data, suffix []byte, iterations int) []byte {
	sum := slices.Clone(data)
	for range iterations {
		h.Reset()
		h.Write(sum)
		h.Write(suffix)
		sum = h.Sum(sum[:0])
	}
	return sum
}

// open decrypts one ASN.1 sequence. These ciphers have no checksum, so a wrong password shows only as nonsense.
func (s suite) open(key, iv, encrypted []byte) ([]byte, error) {
	plain := make([]byte, len(encrypted))
	if s.newBlock == nil {
		stream, err := rc4.NewCipher(key)
		if err != nil {
			return nil, err
		}
		stream.XORKeyStream(plain, encrypted)
	} else {
		block, err := s.newBlock(key)
		if err != nil {
			return nil, err
		}
		if len(iv) != block.BlockSize() || len(encrypted)%block.BlockSize() != 0 {
			return nil, errDamaged
		}
		cipher.NewCBCDecrypter(block, iv).CryptBlocks(plain, encrypted)
	}
	value, padding, err := parseBER(plain)
	if err != nil || value.tag != tagSequence || bytes.Count(padding, []byte{byte(len(padding))}) != len(padding) {
		return nil, errWrongPassword
	}
	return plain[:len(plain)-len(padding)], nil
}
