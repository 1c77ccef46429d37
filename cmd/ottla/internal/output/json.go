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
	_, err := w.Write(AppendJSON(nil, line.Bytes()))
	return err
}

// AppendJSON appends valid JSON, with the characters escaped that JSON allows and a terminal would obey.
func AppendJSON(dst, text []byte) []byte {
	from := 0
	for i := 0; i < len(text); i++ {
		if text[i] < 0x7f { // JSON has no raw controls below that.
			continue
		}
		if r, size := utf8.DecodeRune(text[i:]); steersTerminal(r) {
			dst, from = fmt.Appendf(append(dst, text[from:i]...), `\u%04x`, r), i+size
		}
	}
	return append(dst, text[from:]...)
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
