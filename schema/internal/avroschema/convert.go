package avroschema

import (
	"encoding/binary"
	"fmt"
	"math/big"
	"slices"
	"strconv"

	"github.com/twmb/avro"
)

// A registry's check ignores logical types, so a subject can go from milliseconds to microseconds,
// or to a decimal of another scale. The library would read such a time in the reader's unit, and
// refuses every record with such a decimal. So the scanner rewrites these values for the reader.

// unit says what a number counts, and in how many decimal places.
type unit struct {
	quantity string
	places   int
}

// units has the logical types by the type that they annotate. On any other, Avro ignores them.
var units = map[[2]string]unit{
	{"int", "date"}:                    {"date", 0},
	{"int", "time-millis"}:             {"time", 3},
	{"long", "time-micros"}:            {"time", 6},
	{"long", "timestamp-millis"}:       {"timestamp", 3},
	{"long", "timestamp-micros"}:       {"timestamp", 6},
	{"long", "timestamp-nanos"}:        {"timestamp", 9},
	{"long", "local-timestamp-millis"}: {"timestamp", 3},
	{"long", "local-timestamp-micros"}: {"timestamp", 6},
	{"long", "local-timestamp-nanos"}:  {"timestamp", 9},
	{"bytes", "big-decimal"}:           {"big-decimal", 0},
}

func (l *layout) unit() unit {
	if l.isDecimal() {
		return unit{"decimal", l.Scale}
	}
	return units[[2]string{l.Type, l.LogicalType}]
}

// needsConversion is false if only one side has a logical type, which then says what the other always meant.
func needsConversion(writer, reader *layout) bool {
	from, to := writer.unit(), reader.unit()
	return from.quantity != "" && to.quantity != "" && (from != to || writer.Precision != reader.Precision)
}

// liftLogicalType moves a logical type that is written on a field, and not on its type, to where the library takes it to be.
func liftLogicalType(field avro.SchemaField, l *layout) {
	logicalType, ok := field.Props["logicalType"].(string)
	if i := slices.IndexFunc(l.parts, func(branch *layout) bool { return branch.Type != "null" }); l.Type == "union" && i >= 0 {
		l = l.parts[i]
	}
	if !ok || l.LogicalType != "" || !slices.Contains([]string{"int", "long", "bytes", "fixed"}, l.Type) {
		return
	}
	l.LogicalType = logicalType
	if logicalType == "decimal" { // A number that is left out gives zero.
		l.Precision, _ = strconv.Atoi(fmt.Sprint(field.Props["precision"]))
		l.Scale, _ = strconv.Atoi(fmt.Sprint(field.Props["scale"]))
	}
}

// convert steps over a value, and puts it in the copy in the reader's unit.
func (s *scanner) convert(l *layout) error {
	from, to := l.unit(), l.convertTo.unit()
	start := s.at
	switch {
	case from.quantity != to.quantity:
		return fmt.Errorf("it is written as a %s and read as a %s", l.LogicalType, l.convertTo.LogicalType)
	case l.isDecimal():
		return s.convertDecimal(l, to.places-from.places)
	}
	value, err := s.long()
	if err != nil {
		return err
	}
	factor := int64(1)
	for range max(from.places-to.places, to.places-from.places) {
		factor *= 10
	}
	converted := value * factor
	switch {
	case to.places < from.places && value%factor < 0: // A time before 1970 is rounded down too.
		converted = value/factor - 1
	case to.places < from.places:
		converted = value / factor
	case converted/factor != value:
		return fmt.Errorf("the %s %d is out of range for the reader's %s", l.LogicalType, value, l.convertTo.LogicalType)
	}
	s.replace(start, converted)
	return nil
}

// convertDecimal gives a decimal more places, or fewer. It never rounds one.
func (s *scanner) convertDecimal(l *layout, shift int) (err error) {
	start, length := s.at, int64(l.Size)
	if l.Type == "bytes" {
		length, err = s.long()
	}
	if err != nil {
		return err
	}
	if err := s.skip(length); err != nil || shift == 0 {
		return err
	}
	if length > maxDecimal {
		return fmt.Errorf("a decimal of more than %d bytes cannot be read with another scale", maxDecimal)
	}
	factor := new(big.Rat).SetInt(new(big.Int).Exp(big.NewInt(10), big.NewInt(int64(l.convertTo.Scale)), nil))
	value := avro.RatFromBytes(s.data[s.at-int(length):s.at], l.Scale)
	unscaled := new(big.Rat).Mul(value, factor)
	digits := twosComplement(unscaled.Num(), l.Size)
	if !unscaled.IsInt() || l.Type == "fixed" && len(digits) > l.Size {
		return fmt.Errorf("%s does not fit the reader's decimal(%d,%d)", value.FloatString(l.Scale), l.convertTo.Precision, l.convertTo.Scale)
	}
	if l.Type == "bytes" {
		digits = append(binary.AppendVarint(nil, int64(len(digits))), digits...)
	}
	s.out = append(append(s.out, s.data[s.copied:start]...), digits...)
	s.copied = s.at
	return nil
}

// twosComplement returns a number in as few bytes as it needs, or in atLeast.
func twosComplement(n *big.Int, atLeast int) []byte {
	negative := n.Sign() < 0
	if negative {
		n = new(big.Int).Not(n)
	}
	digits := n.FillBytes(make([]byte, max(n.BitLen()/8+1, atLeast)))
	for i := 0; negative && i < len(digits); i++ {
		digits[i] = ^digits[i]
	}
	return digits
}
