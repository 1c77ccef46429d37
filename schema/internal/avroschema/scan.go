package avroschema

import (
	"cmp"
	"encoding/binary"
	"errors"
	"fmt"

	"github.com/ottla/ottla/schema/internal/source"
)

var errCutShort = errors.New("the record is cut short, or was not written in this schema")

// scanner steps over a record without building its values, and holds it to the limits.
// If rewrite is set it also copies the record, with its symbols and branches renumbered and its units converted.
type scanner struct {
	data    []byte
	at      int
	budget  source.Budget
	rewrite bool
	// out has the copy of data up to copied.
	out    []byte
	copied int
}

// scan returns the record, or its rewritten copy.
func scan(l *layout, data []byte, rewrite bool) ([]byte, error) {
	s := scanner{data: data, rewrite: rewrite}
	if err := s.value(l, 0, ""); err != nil || !rewrite {
		return data, err
	}
	return append(s.out, data[s.copied:]...), nil
}

func (s *scanner) value(l *layout, depth int, label string) error {
	if err := s.budget.Spend(depth, len(label)); err != nil {
		return err
	}
	if s.rewrite && l.convertTo != nil {
		return s.convert(l)
	}
	switch l.Type {
	case "null":
		return nil
	case "boolean":
		return s.skip(1)
	case "float":
		return s.skip(4)
	case "double":
		return s.skip(8)
	case "fixed":
		return s.skip(int64(l.Size))
	case "int", "long":
		_, err := s.long()
		return err
	case "bytes", "string":
		return s.text()
	case "enum":
		index, err := s.choice(l, len(l.Symbols))
		if err != nil {
			return err
		}
		return s.budget.Text(len(l.Symbols[index]))
	case "union":
		index, err := s.choice(l, len(l.parts))
		if err != nil {
			return err
		}
		return s.value(l.parts[index], depth, l.label(index))
	case "array", "map":
		return s.blocks(l, depth)
	case "record":
		for i, field := range l.parts {
			if err := s.value(field, depth+1, l.label(i)); err != nil {
				return source.InField(l.label(i), err)
			}
		}
		return nil
	}
	return fmt.Errorf("the type %.200s is not defined", l.Type)
}

func (s *scanner) long() (int64, error) {
	value, n := binary.Varint(s.data[s.at:])
	if n <= 0 {
		return 0, errCutShort
	}
	s.at += n
	return value, nil
}

func (s *scanner) skip(n int64) error {
	if n < 0 || n > int64(len(s.data)-s.at) {
		return errCutShort
	}
	s.at += int(n)
	return s.budget.Text(int(n))
}

func (s *scanner) text() error {
	length, err := s.long()
	return cmp.Or(err, s.skip(length))
}

// replace puts a number in the copy, in place of the bytes from start to here.
func (s *scanner) replace(start int, number int64) {
	if s.rewrite {
		s.out = binary.AppendVarint(append(s.out, s.data[s.copied:start]...), number)
		s.copied = s.at
	}
}

// choice reads the index of an enum's symbol or a union's branch.
func (s *scanner) choice(l *layout, count int) (int, error) {
	start := s.at
	index, err := s.long()
	switch {
	case err != nil:
		return 0, err
	case index < 0 || index >= int64(count):
		return 0, fmt.Errorf("the %s has no index %d", l.Type, index)
	case l.renumber == nil:
	case l.renumber[index] >= 0:
		s.replace(start, int64(l.renumber[index]))
	case l.Type == "enum":
		return 0, fmt.Errorf("the reader's schema has no symbol %.200s, and no default for its enum", l.Symbols[index])
	default:
		return 0, fmt.Errorf("it is a %.200s, which the reader's schema does not allow there", cmp.Or(l.parts[index].name, l.parts[index].Type))
	}
	return int(index), nil
}

func (s *scanner) blocks(l *layout, depth int) error {
	for {
		start := s.at
		count, err := s.long()
		if err != nil || count == 0 {
			return err
		}
		size := int64(-1)
		if count < 0 { // The block's size in bytes follows, which renumbering could change.
			count = -count
			size, err = s.long()
			if err != nil || count < 0 || size < 0 {
				return errCutShort
			}
			s.replace(start, count)
		}
		first := s.at
		for range count {
			if l.Type == "map" {
				err = s.text()
			}
			if err := cmp.Or(err, s.value(l.parts[0], depth+1, "")); err != nil {
				return err
			}
		}
		if size >= 0 && size != int64(s.at-first) {
			return errCutShort
		}
	}
}
