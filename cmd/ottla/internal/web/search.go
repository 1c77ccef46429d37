package web

import (
	"bytes"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"unicode/utf8"
)

const (
	jsonPunctuation = "{}[],:"
	jsonSpace       = " \t\r\n"
)

// spelledOut finds what the page shows in place of a character that would hide text.
var spelledOut = regexp.MustCompile(`\\r|\\u[0-9a-f]{4}`)

// matcher finds a text in either case, also as the page shows it: with JSON
// indented, and control characters spelled out. The zero value matches every record.
type matcher struct {
	// texts are the ways in which the search may be stored, in lower case.
	texts [][]byte
	// squeezed are the same without spaces around JSON's punctuation, if they have any of that.
	squeezed [][]byte
	ascii    bool
	scratch  []byte
}

func newMatcher(search string) matcher {
	search = strings.ToLower(strings.TrimSpace(search))
	if search == "" {
		return matcher{}
	}
	stored := spelledOut.ReplaceAllStringFunc(search, func(escape string) string {
		character, _ := strconv.Unquote(`"` + escape + `"`) // Half of a surrogate pair fails, and is left out.
		return character
	})
	s := matcher{ascii: utf8.RuneCountInString(search) == len(search)}
	for _, text := range slices.Compact([]string{search, stored}) {
		if text == "" {
			continue
		}
		s.texts = append(s.texts, []byte(text))
		if strings.ContainsAny(text, jsonPunctuation) {
			s.squeezed = append(s.squeezed, squeeze([]byte(text)))
		}
	}
	return s
}

func (s *matcher) matchesAll() bool { return len(s.texts) == 0 }

func (s *matcher) matches(m *decodedMessage) bool {
	if s.matchesAll() || s.in(m.Key) || s.in(m.Value) || s.in(m.key.json()) || s.in(m.value.json()) {
		return true
	}
	for _, h := range m.Headers {
		if s.in([]byte(h.Key)) || s.in(h.Value) {
			return true
		}
	}
	return false
}

func (s *matcher) in(data []byte) bool {
	if len(data) == 0 {
		return false
	}
	lower := s.lower(data)
	if containsAny(lower, s.texts) {
		return true
	}
	if len(s.squeezed) == 0 {
		return false
	}
	lower = bytes.TrimLeft(lower, jsonSpace)
	isJSON := len(lower) > 0 && (lower[0] == '{' || lower[0] == '[')
	return isJSON && containsAny(squeeze(lower), s.squeezed)
}

// lower returns a copy, which is good until the next call.
func (s *matcher) lower(data []byte) []byte {
	if !s.ascii {
		return bytes.ToLower(data)
	}
	s.scratch = append(s.scratch[:0], data...)
	for i, c := range s.scratch {
		if 'A' <= c && c <= 'Z' {
			s.scratch[i] += 'a' - 'A'
		}
	}
	return s.scratch
}

func containsAny(data []byte, texts [][]byte) bool {
	return slices.ContainsFunc(texts, func(text []byte) bool { return bytes.Contains(data, text) })
}

// squeeze removes, in place, the spaces that touch JSON's punctuation. It does so
// inside strings too, since a piece of JSON does not tell whether it begins in one.
func squeeze(text []byte) []byte {
	kept := text[:0]
	afterPunctuation := false
	for _, c := range text {
		switch c {
		case '{', '}', '[', ']', ',', ':':
			kept = append(bytes.TrimRight(kept, jsonSpace), c)
			afterPunctuation = true
		case ' ', '\t', '\r', '\n':
			if !afterPunctuation {
				kept = append(kept, c)
			}
		default:
			kept = append(kept, c)
			afterPunctuation = false
		}
	}
	return kept
}
