package avroschema

import (
	"cmp"
	"encoding/binary"
	"fmt"
	"math"
	"strconv"
	"unicode/utf8"

	"github.com/twmb/avro"
)

// ToJSON returns a record in Avro's JSON, with two changes for people, both of which AppendJSON
// takes back: a decimal is a number, and a union names its branch only if JSON could not tell.
func (s *Schema) ToJSON(data []byte) ([]byte, error) {
	p := printer{data: s.withLength(data)}
	if _, err := scan(s.layout, p.data, false); err != nil {
		return nil, err
	}
	p.value(s.layout)
	return p.out, checkEnd(p.data)
}

// printer prints a record that the scanner has passed, so it checks nothing.
type printer struct{ data, out []byte }

func (p *printer) long() int64 {
	value, n := binary.Varint(p.data)
	p.data = p.data[n:]
	return value
}

func (p *printer) take(n int64) []byte {
	taken := p.data[:n]
	p.data = p.data[n:]
	return taken
}

func (p *printer) value(l *layout) {
	switch l.Type {
	case "null":
		p.out = append(p.out, "null"...)
	case "boolean":
		p.out = strconv.AppendBool(p.out, p.take(1)[0] == 1)
	case "int", "long":
		p.out = strconv.AppendInt(p.out, p.long(), 10)
	case "float":
		p.float(float64(math.Float32frombits(binary.LittleEndian.Uint32(p.take(4)))), 32)
	case "double":
		p.float(math.Float64frombits(binary.LittleEndian.Uint64(p.take(8))), 64)
	case "string":
		p.text(string(p.take(p.long())))
	case "bytes":
		p.bytes(l, p.take(p.long()))
	case "fixed":
		p.bytes(l, p.take(int64(l.Size)))
	case "enum":
		p.text(l.Symbols[p.long()])
	case "union":
		p.union(l, l.parts[p.long()])
	case "array":
		p.blocks(l, '[', ']')
	case "map":
		p.blocks(l, '{', '}')
	case "record":
		p.out = append(p.out, '{')
		for i, field := range l.parts {
			if i > 0 {
				p.out = append(p.out, ',')
			}
			p.key(l.label(i))
			p.value(field)
		}
		p.out = append(p.out, '}')
	}
}

func (p *printer) blocks(l *layout, opening, closing byte) {
	p.out = append(p.out, opening)
	start := len(p.out)
	for count := p.long(); count != 0; count = p.long() {
		if count < 0 {
			p.long() // The block's size is of no use here.
		}
		for range max(count, -count) {
			if len(p.out) > start {
				p.out = append(p.out, ',')
			}
			if l.Type == "map" {
				p.key(string(p.take(p.long())))
			}
			p.value(l.parts[0])
		}
	}
	p.out = append(p.out, closing)
}

func (p *printer) union(union, branch *layout) {
	if union.sharedKinds&branch.jsonKinds() == 0 {
		p.value(branch)
		return
	}
	p.out = append(p.out, '{')
	p.key(cmp.Or(branch.name, branch.Type))
	p.value(branch)
	p.out = append(p.out, '}')
}

// jsonKinds is a set of the kinds of JSON value that more than one Avro type can be.
type jsonKinds uint8

const (
	jsonNumber jsonKinds = 1 << iota
	jsonString
	jsonObject
)

func (l *layout) jsonKinds() jsonKinds {
	switch {
	case l.isDecimal(), l.Type == "float", l.Type == "double": // NaN and the infinities are strings.
		return jsonNumber | jsonString
	case l.Type == "int", l.Type == "long":
		return jsonNumber
	case l.Type == "string", l.Type == "bytes", l.Type == "fixed", l.Type == "enum":
		return jsonString
	case l.Type == "record", l.Type == "map":
		return jsonObject
	}
	return 0
}

// findSharedKinds notes the kinds that several of a union's branches can be.
func (l *layout) findSharedKinds() {
	var seen jsonKinds
	for _, branch := range l.parts {
		l.sharedKinds |= seen & branch.jsonKinds()
		seen |= branch.jsonKinds()
	}
}

func (p *printer) float(value float64, bits int) {
	switch size := math.Abs(value); {
	case math.IsNaN(value):
		p.text("NaN")
	case math.IsInf(value, 1):
		p.text("Infinity")
	case math.IsInf(value, -1):
		p.text("-Infinity")
	case size == 0 || 1e-6 <= size && size < 1e21:
		p.out = strconv.AppendFloat(p.out, value, 'f', -1, bits)
	default:
		p.out = strconv.AppendFloat(p.out, value, 'e', -1, bits)
	}
}

// maxDecimal limits the scale and the bytes of a decimal that is printed as a number. Any other is printed as its bytes.
const maxDecimal = 64

func (l *layout) isDecimal() bool {
	return l.LogicalType == "decimal" && (l.Type == "bytes" || l.Type == "fixed") && l.Precision > 0 && l.Scale <= maxDecimal
}

func (p *printer) bytes(l *layout, data []byte) {
	if l.isDecimal() && len(data) <= maxDecimal {
		p.out = append(p.out, avro.RatFromBytes(data, l.Scale).FloatString(l.Scale)...)
		return
	}
	p.out = append(p.out, '"')
	for _, b := range data {
		p.character(rune(b), b >= utf8.RuneSelf)
	}
	p.out = append(p.out, '"')
}

func (p *printer) key(name string) {
	p.text(name)
	p.out = append(p.out, ':')
}

func (p *printer) text(text string) {
	p.out = append(p.out, '"')
	for _, r := range text {
		p.character(r, false)
	}
	p.out = append(p.out, '"')
}

func (p *printer) character(r rune, escape bool) {
	switch {
	case r == '"' || r == '\\':
		p.out = append(p.out, '\\', byte(r))
	case r == '\n':
		p.out = append(p.out, `\n`...)
	case escape || r < ' ' || 0x7f <= r && r <= 0x9f:
		p.out = fmt.Appendf(p.out, `\u%04x`, r)
	default:
		p.out = utf8.AppendRune(p.out, r)
	}
}
