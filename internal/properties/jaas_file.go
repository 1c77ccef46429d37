package properties

import (
	"errors"
	"fmt"
	"strings"
)

// JAASFile returns the entries of each section of a JAAS file, each written as a value of sasl.jaas.config.
func JAASFile(text string) (map[string][]string, error) {
	sections := map[string][]string{}
	section := "" // It is empty between sections.
	var pending strings.Builder
	take := func() string {
		defer pending.Reset()
		return strings.TrimSpace(pending.String())
	}
	for rest := strings.TrimPrefix(text, "\ufeff"); rest != ""; {
		c, after := rest[0], rest[1:]
		switch {
		case strings.HasPrefix(rest, "//"):
			_, after, _ = strings.Cut(rest, "\n")
			pending.WriteByte(' ')
		case strings.HasPrefix(rest, "/*"):
			_, after, _ = strings.Cut(rest[2:], "*/")
			pending.WriteByte(' ')
		case c == '"' || c == '\'':
			var err error
			_, after, err = unquote(rest)
			if err != nil {
				return nil, errors.New("a quotation is not closed")
			}
			pending.WriteString(rest[:len(rest)-len(after)])
		case c == '{':
			section = take()
		case section != "" && (c == ';' || c == '}'):
			if entry := take(); entry != "" {
				if _, err := JAAS(entry); err != nil {
					return nil, fmt.Errorf("entry number %d of a section: %w", len(sections[section])+1, err)
				}
				sections[section] = append(sections[section], entry+";")
			}
			if c == '}' {
				section = ""
			}
		case c != ';':
			pending.WriteByte(c)
		}
		rest = after
	}
	if section != "" || take() != "" {
		return nil, errors.New(`write each section as NAME { LoginModule required name="value"; };`)
	}
	return sections, nil
}
