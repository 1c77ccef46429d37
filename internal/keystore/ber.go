package keystore

import (
	"crypto/x509"
	"errors"
)

// maxDepth bounds the nesting of ASN.1 values. A PKCS#12 file needs about ten levels.
const maxDepth = 32

var errDamaged = errors.New("it is damaged")

// An element is one ASN.1 value. Package encoding/asn1 takes only DER, and some
// tools, such as Bouncy Castle, write key stores in BER, which OpenSSL opens.
//
// What is missing or of the wrong kind reads as empty, so that a caller checks only what it uses.
type element struct {
	tag byte
	// encoded is the whole value, with its tag and length.
	encoded []byte
	// content is set for a primitive value, and children for a constructed one.
	content  []byte
	children []element
}

const (
	tagInteger     = 0x02
	tagOID         = 0x06
	tagSequence    = 0x30
	bitConstructed = 0x20
	// indefiniteLength begins a value that runs until two zero bytes.
	indefiniteLength = 0x80
)

// parseBER reads the value at the start of data, and returns what follows it.
func parseBER(data []byte) (element, []byte, error) { return parseElement(data, maxDepth) }

func parseElement(data []byte, depth int) (e element, rest []byte, err error) {
	if len(data) < 2 || depth == 0 {
		return e, nil, errDamaged
	}
	e.tag = data[0]
	constructed := e.tag&bitConstructed != 0
	if constructed && data[1] == indefiniteLength {
		rest = data[2:]
		for len(rest) < 2 || rest[0] != 0 || rest[1] != 0 {
			rest, err = e.addChild(rest, depth)
			if err != nil {
				return e, nil, err
			}
		}
		e.encoded = data[:len(data)-len(rest)+2]
		return e, rest[2:], nil
	}
	body, rest, err := cutLength(data[1:])
	e.encoded = data[:len(data)-len(rest)]
	if !constructed {
		e.content = body
	}
	for constructed && err == nil && len(body) > 0 {
		body, err = e.addChild(body, depth)
	}
	return e, rest, err
}

func (e *element) addChild(data []byte, depth int) (rest []byte, err error) {
	child, rest, err := parseElement(data, depth-1)
	e.children = append(e.children, child)
	return rest, err
}

// cutLength reads a length, and returns that many bytes and the rest.
func cutLength(data []byte) (body, rest []byte, err error) {
	length, rest := uint64(data[0]), data[1:]
	if length >= indefiniteLength {
		size := int(length - indefiniteLength)
		if size == 0 || size > min(len(rest), 8) {
			return nil, nil, errDamaged
		}
		length, rest = bigEndian(rest[:size]), rest[size:]
	}
	if length > uint64(len(rest)) {
		return nil, nil, errDamaged
	}
	return rest[:length], rest[length:], nil
}

func bigEndian(digits []byte) (n uint64) {
	for _, digit := range digits {
		n = n<<8 | uint64(digit)
	}
	return n
}

// at follows a path of child numbers.
func (e element) at(path ...int) element {
	for _, i := range path {
		if i >= len(e.children) {
			return element{}
		}
		e = e.children[i]
	}
	return e
}

// octets returns the bytes of a string, which BER may split into pieces.
func (e element) octets() []byte {
	if len(e.children) == 0 {
		return e.content
	}
	var joined []byte
	for _, piece := range e.children {
		joined = append(joined, piece.octets()...)
	}
	return joined
}

// oid returns an object identifier in dotted form.
func (e element) oid() string {
	var oid x509.OID
	if e.tag != tagOID || oid.UnmarshalBinary(e.content) != nil {
		return ""
	}
	return oid.String()
}

// integer returns 0 for a number that does not fit in four bytes, or is negative.
func (e element) integer() int {
	if e.tag != tagInteger || len(e.content) == 0 || len(e.content) > 4 || e.content[0] >= 0x80 {
		return 0
	}
	return int(bigEndian(e.content))
}
