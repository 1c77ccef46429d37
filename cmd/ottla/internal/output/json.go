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

// jsonEscapes has the escape of each character of ASCII that needs one.
var jsonEscapes = func() (escapes [utf8.RuneSelf]string) {
	for c := range rune(utf8.RuneSelf) {
		if steersTerminal(c) {
			escapes[c] = fmt.Sprintf(`\u%04x`, c)
		}
	}
	for c, letter := range map[byte]string{'"': `"`, '\\': `\`, '\b': "b", '\f': "f", '\n': "n", '\r': "r", '\t': "t"} {
		escapes[c] = `\` + letter
	}
	return escapes
}()

// AppendJSONString appends text as WriteJSON would write it, without the cost of reflection.
func AppendJSONString(dst, text []byte) []byte {
	dst = append(dst, '"')
	for {
		plain := 0
		for plain < len(text) && text[plain] < utf8.RuneSelf && jsonEscapes[text[plain]] == "" {
			plain++
		}
		dst, text = append(dst, text[:plain]...), text[plain:]
		r, size := utf8.DecodeRune(text)
		switch {
		case size == 0:
			return append(dst, '"')
		case r < utf8.RuneSelf:
			dst = append(dst, jsonEscapes[r]...)
		case size == 1 || steersTerminal(r): // A lone byte is not UTF-8, and becomes the replacement character.
			dst = fmt.Appendf(dst, `\u%04x`, r)
		default:
			dst = append(dst, text[:size]...)
		}
		text = text[size:]
	}
}

// List keeps an empty slice from becoming JSON's null.
func List[T any](items []T) []T { return append([]T{}, items...) }
