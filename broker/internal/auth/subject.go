package auth

import (
	"encoding/asn1"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"
)

// NameRules turn a certificate's subject into a user name, as ssl.principal.mapping.rules says.
type NameRules []nameRule

// nameRule keeps the subject as it is if pattern is nil.
type nameRule struct {
	pattern     *regexp.Regexp
	replacement string
	letterCase  string
}

// ParseNameRules reads a list of DEFAULT and RULE:pattern/replacement/[LU].
func ParseNameRules(text string) (rules NameRules, _ error) {
	if text == "DEFAULT" { // Every start parses it several times, and a test cluster's start is short.
		return NameRules{{}}, nil
	}
	const part = `((?:\\.|[^\\/])*)`
	next := regexp.MustCompile(`^\s*(?:DEFAULT|(RULE):` + part + `/` + part + `/([LU]?))\s*(?:,|$)`)
	for text != "" {
		found := next.FindStringSubmatch(text)
		if found == nil {
			return nil, errors.New("each rule is DEFAULT or RULE:pattern/replacement/, which L or U may follow")
		}
		text = text[len(found[0]):]
		rule := nameRule{replacement: goReplacement(found[3]), letterCase: found[4]}
		if found[1] != "" {
			var err error
			rule.pattern, err = regexp.Compile("^(?:" + found[2] + ")$")
			if err != nil {
				return nil, err
			}
		}
		rules = append(rules, rule)
	}
	return rules, nil
}

// goReplacement translates Java's syntax, in which $1x is group 1 and a backslash quotes.
func goReplacement(java string) string {
	return regexp.MustCompile(`\\.|\$\d`).ReplaceAllStringFunc(java, func(found string) string {
		switch {
		case found[0] == '$':
			return "${" + found[1:] + "}"
		case found == `\$`:
			return "$$"
		}
		return found[1:]
	})
}

// User applies the first rule that matches a certificate's RawSubject.
func (rules NameRules) User(rawSubject []byte) (string, error) {
	subject, err := subjectText(rawSubject)
	if err != nil {
		return "", err
	}
	for _, rule := range rules {
		if rule.pattern == nil {
			return subject, nil
		}
		if !rule.pattern.MatchString(subject) {
			continue
		}
		user := rule.pattern.ReplaceAllString(subject, rule.replacement)
		switch rule.letterCase {
		case "L":
			user = strings.ToLower(user)
		case "U":
			user = strings.ToUpper(user)
		}
		return user, nil
	}
	return "", fmt.Errorf("no rule of ssl.principal.mapping.rules matches the certificate's subject %.300q", subject)
}

type attribute struct {
	Type  asn1.ObjectIdentifier
	Value asn1.RawValue
}

type attributeSET []attribute // Package asn1 reads the suffix of this name.

// subjectText writes a name as Java does (RFC 2253), so that ACLs carry over from
// Kafka. crypto/x509's own text reorders the parts and lacks DC and UID.
func subjectText(raw []byte) (string, error) {
	var name []attributeSET
	if _, err := asn1.Unmarshal(raw, &name); err != nil {
		return "", fmt.Errorf("the certificate's subject: %w", err)
	}
	var parts []string
	for _, set := range slices.Backward(name) {
		var values []string
		for _, a := range set {
			values = append(values, a.String())
		}
		parts = append(parts, strings.Join(values, "+"))
	}
	return strings.Join(parts, ","), nil
}

func (a attribute) String() string {
	keyword, known := map[string]string{
		"2.5.4.3": "CN", "2.5.4.6": "C", "2.5.4.7": "L", "2.5.4.8": "ST", "2.5.4.9": "STREET", "2.5.4.10": "O", "2.5.4.11": "OU",
		"0.9.2342.19200300.100.1.1": "UID", "0.9.2342.19200300.100.1.25": "DC",
	}[a.Type.String()]
	var value string
	if _, err := asn1.Unmarshal(a.Value.FullBytes, &value); err != nil || !known {
		if !known {
			keyword = a.Type.String()
		}
		return fmt.Sprintf("%s=#%x", keyword, a.Value.FullBytes)
	}
	first, end := len(value)-len(strings.TrimLeft(value, " ")), len(strings.TrimRight(value, " "))
	text := []byte(keyword + "=")
	for i, b := range []byte(value) {
		if i < first || i >= end || strings.IndexByte(`,=+<>#;"\`, b) >= 0 {
			text = append(text, '\\')
		}
		text = append(text, b)
	}
	return string(text)
}
