package format

import (
	"bytes"
	"encoding/base64"
	"encoding/json"
	"strconv"
	"unicode/utf16"
	"unicode/utf8"
)

// This file takes apart text that is known to be valid JSON. Doing so by
// reflection would cost ten times as much as sending the record.

// readUsualLine fills in from one valid object whose names are written exactly. For any other
// line it reports false, and leaves it to decodeStrictly to accept it or to say what is wrong.
func (in *inputRecord) readUsualLine(line []byte) bool {
	rest := bytes.TrimSpace(line)
	if !json.Valid(line) || rest[0] != '{' {
		return false
	}
	for rest[0] != '}' {
		var name, value []byte
		name, rest = cutValue(rest[1:])
		if len(name) == 0 { // The object is empty.
			return true
		}
		value, rest = cutValue(rest[1:])
		if known := in.set(name[1:len(name)-1], value); !known {
			return false
		}
	}
	return true
}

func (in *inputRecord) set(name, value []byte) bool {
	switch string(name) {
	case "key":
		in.Key = value
	case "value":
		in.Value = value
	case "key_base64":
		return decodeBase64(value, &in.KeyBase64)
	case "value_base64":
		return decodeBase64(value, &in.ValueBase64)
	case "key_schema":
		in.KeySchema = value
	case "value_schema":
		in.ValueSchema = value
	case "headers":
		in.Headers = value
	case "time":
		in.Time = value
	case "timestamp":
		in.Timestamp = value
	case "partition":
		in.Partition = value
	case "topic":
		in.Topic = value
	case "offset":
		in.Offset = value
	case "payload":
		in.Payload = value
	case "ts":
		in.TS = value
	case "tstype", "broker":
	default:
		return false
	}
	return true
}

// decodeBase64 reports false for anything but a string of base64 without escapes.
func decodeBase64(value []byte, into *[]byte) bool {
	if value[0] != '"' {
		return false
	}
	var err error
	*into, err = base64.StdEncoding.AppendDecode([]byte{}, value[1:len(value)-1])
	return err == nil
}

// cutValue returns the name or value that text begins with, and the rest from the colon, comma or brace after it.
func cutValue(text []byte) (value, rest []byte) {
	for i, depth := 0, 0; ; i++ {
		switch c := text[i]; {
		case c == '"':
			i++
			for ; text[i] != '"'; i++ {
				if text[i] == '\\' {
					i++
				}
			}
		case depth == 0 && (c == ':' || c == ',' || c == '}'):
			return bytes.TrimSpace(text[:i]), text[i:]
		case c == '{' || c == '[':
			depth++
		case c == '}' || c == ']':
			depth--
		}
	}
}

// unquote decodes a JSON string, and may return a part of it. It keeps bytes that are
// not UTF-8 as they are. It reports false for half of a surrogate pair.
func unquote(quoted []byte) (text []byte, ok bool) {
	rest := quoted[1 : len(quoted)-1]
	for {
		at := bytes.IndexByte(rest, '\\')
		switch {
		case at < 0 && text == nil:
			return rest, true
		case at < 0:
			return append(text, rest...), true
		case text == nil:
			text = make([]byte, 0, len(rest))
		}
		text = append(text, rest[:at]...)
		var r rune
		r, rest = cutEscape(rest[at:])
		if utf16.IsSurrogate(r) {
			var low rune
			if bytes.HasPrefix(rest, []byte(`\u`)) {
				low, rest = cutEscape(rest)
			}
			r = utf16.DecodeRune(r, low)
			if r == utf8.RuneError {
				return nil, false
			}
		}
		text = utf8.AppendRune(text, r)
	}
}

// cutEscape returns what the escape at the start of text stands for, and what follows it.
func cutEscape(text []byte) (r rune, rest []byte) {
	const letters, meanings = `"\/bfnrt`, "\"\\/\b\f\n\r\t"
	if at := bytes.IndexByte([]byte(letters), text[1]); at >= 0 {
		return rune(meanings[at]), text[2:]
	}
	code, _ := strconv.ParseUint(string(text[2:6]), 16, 16) // Valid JSON has four hex digits here.
	return rune(code), text[6:]
}
