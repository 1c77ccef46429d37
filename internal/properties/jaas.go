package properties

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"unicode"
)

// Login is the value of sasl.jaas.config.
type Login struct {
	// Module is the Java class, such as org.apache.kafka.common.security.plain.PlainLoginModule.
	Module  string
	Options map[string]string
}

const jaasForm = `write it as: LoginModule required name="value" name="value";`

// JAAS parses the value of sasl.jaas.config. The closing semicolon may be missing.
func JAAS(value string) (Login, error) {
	tokens, err := scanJAAS(value)
	if err != nil {
		return Login{}, err
	}
	flags := []string{"required", "requisite", "sufficient", "optional"}
	if len(tokens) < 2 || tokens[0].kind != word || !slices.Contains(flags, strings.ToLower(tokens[1].text)) {
		return Login{}, fmt.Errorf(`it does not begin with a login module and "required" (if it spans lines, each but the last must end in a backslash); %s`, jaasForm)
	}
	login := Login{Module: tokens[0].text, Options: map[string]string{}}
	tokens = tokens[2:]
	for n := 1; len(tokens) > 0 && tokens[0].kind != ';'; n, tokens = n+1, tokens[3:] {
		if len(tokens) < 3 || tokens[0].kind != word || tokens[1].kind != '=' || tokens[2].kind != word {
			return Login{}, fmt.Errorf("its option number %d is not a name, an = and a quoted value; %s", n, jaasForm)
		}
		login.Options[tokens[0].text] = tokens[2].text
	}
	if len(tokens) > 1 {
		return Login{}, errors.New("it goes on after the semicolon: give one login module, and quote a value that has a semicolon in it")
	}
	return login, nil
}

// word is the kind of a token other than '=' and ';'.
const word = 'w'

type token struct {
	kind byte
	text string
}

func scanJAAS(rest string) (tokens []token, err error) {
	for rest = strings.TrimSpace(rest); rest != ""; rest = strings.TrimSpace(rest) {
		next := token{kind: word}
		switch {
		case strings.HasPrefix(rest, "//"):
			_, rest, _ = strings.Cut(rest, "\n")
			continue
		case strings.HasPrefix(rest, "/*"):
			_, rest, _ = strings.Cut(rest[2:], "*/")
			continue
		case rest[0] == '=' || rest[0] == ';':
			next.kind, rest = rest[0], rest[1:]
		case rest[0] == '"' || rest[0] == '\'':
			next.text, rest, err = unquote(rest)
			if err != nil {
				return nil, err
			}
		default:
			end := strings.IndexFunc(rest+" ", func(r rune) bool { return unicode.IsSpace(r) || r == '=' || r == ';' })
			next.text, rest = rest[:end], rest[end:]
			if strings.ContainsAny(next.text, "“”‘’\"'") {
				return nil, errors.New(`it has a curly or a stray quotation mark: put plain " around each value`)
			}
		}
		tokens = append(tokens, next)
	}
	return tokens, nil
}

// unquote takes a quoted string off the front of text, with the escapes of Java's StreamTokenizer.
func unquote(text string) (value, rest string, err error) {
	var out []byte
	for i := 1; i < len(text); i++ {
		c := text[i]
		if c == text[0] {
			return string(out), text[i+1:], nil
		}
		if c == '\\' && i+1 < len(text) {
			i++
			if n, code := octal(text[i:]); n > 0 {
				out, i = append(out, string(code)...), i+n-1
				continue
			}
			c = text[i]
			if strings.IndexByte("abfnrtv", c) >= 0 {
				c = "\a\b\f\n\r\t\v"[strings.IndexByte("abfnrtv", c)]
			}
		}
		out = append(out, c)
	}
	return "", "", errors.New(`a quotation is not closed; in a .properties file, a " inside a value is written \\"`)
}

func octal(text string) (digits int, code rune) {
	for digits < min(len(text), 3) && '0' <= text[digits] && text[digits] <= '7' && code < 0o40 {
		code = code*8 + rune(text[digits]-'0')
		digits++
	}
	return digits, code
}
