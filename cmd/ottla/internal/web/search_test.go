package web

import (
	"testing"

	"github.com/ottla/ottla"
	"github.com/ottla/ottla/consumer"
)

func TestASearchFindsWhatThePageShows(t *testing.T) {
	for _, c := range []struct {
		search, value string
		found         bool
	}{
		{"paid ", "PAID", true},
		{"  ", "anything", true},
		{`"id": 7,`, `{"id":7,"a":[]}`, true},
		{`"id": 7,   "a": [     1`, "\n{\"id\" :7 ,\r\n\t\"a\":[1]}", true},
		{`"id":7`, `{"id": 7}`, true},
		{`"ort": "KÖLN"`, `{"ort":"Köln"}`, true},
		{`a\u202eb\r`, "a\u202eb\r", true},
		{`\u00e9`, `"\u00e9"`, true},
		{`"id": 8`, `{"id":7}`, false},
		{`"name": "a b"`, `{"name":"ab"}`, false},
		{"one, two", "one,two", false},
		{`\ud800`, "anything", false},
	} {
		search := newMatcher(c.search)
		value := []byte(c.value)
		if found := search.matches(&decodedMessage{Message: consumer.Message{Record: ottla.Record{Value: value}}}); found != c.found || string(value) != c.value {
			t.Errorf("%q in %q: found is %v, and the value is left as %q", c.search, c.value, found, value)
		}
	}
}
