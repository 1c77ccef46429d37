package output

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"unicode/utf8"
)

// WriteJSON writes one line. What a terminal would obey is escaped, which leaves its meaning as it is.
func WriteJSON(w io.Writer, value any) error {
	var line bytes.Buffer
	encoder := json.NewEncoder(&line)
	encoder.SetEscapeHTML(false)
	if err := encoder.Encode(value); err != nil {
		return err
	}
	text, from := line.Bytes(), 0
	var escaped []byte
	for i := 0; i < len(text); i++ {
		if text[i] < 0x7f { // The encoder has dealt with the other controls of ASCII.
			continue
		}
		if r, size := utf8.DecodeRune(text[i:]); steersTerminal(r) {
			escaped, from = fmt.Appendf(append(escaped, text[from:i]...), `\u%04x`, r), i+size
		}
	}
	if from > 0 {
		text = append(escaped, text[from:]...)
	}
	_, err := w.Write(text)
	return err
}

// List keeps an empty slice from becoming JSON's null.
func List[T any](items []T) []T { return append([]T{}, items...) }
