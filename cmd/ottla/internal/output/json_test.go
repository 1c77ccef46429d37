package output

import (
	"bytes"
	"testing"
	"unicode"
)

func FuzzJSONStringsAreThoseOfTheEncoder(f *testing.F) {
	var every []rune
	for r := range rune(0x3000) {
		every = append(every, r)
	}
	f.Add(string(every))
	f.Add("")
	f.Add("\xff \ufffd \xe2\x80 \U0001f600")
	f.Fuzz(func(t *testing.T, text string) {
		var want bytes.Buffer
		if err := WriteJSON(&want, text); err != nil {
			t.Fatal(err)
		}
		if got := string(AppendJSONString(nil, []byte(text))) + "\n"; got != want.String() {
			t.Errorf("got %s, want %s", got, &want)
		}
	})
}

func TestEveryControlAndMarkOfDirectionSteersATerminal(t *testing.T) {
	for r := range rune(unicode.MaxRune + 1) {
		if want := unicode.In(r, unicode.Cc, unicode.Bidi_Control, unicode.Zl, unicode.Zp); steersTerminal(r) != want {
			t.Errorf("for %U the answer should be %v", r, want)
		}
	}
}
