// Package properties reads Kafka's settings as people write them: .properties
// files, the JAAS entries inside them, and misspelt names. A value may be a
// secret, so no error of this package quotes one.
package properties

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/magiconair/properties"
	"golang.org/x/text/encoding"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

const maxFileSize = 1 << 20

// Read returns the settings in a file. See Parse.
func Read(file string, verbatim ...string) (map[string]string, error) {
	f, err := os.Open(file)
	if err != nil {
		return nil, err
	}
	defer f.Close()
	text, err := io.ReadAll(io.LimitReader(f, maxFileSize+1))
	if err != nil {
		return nil, err
	}
	return Parse(text, verbatim...)
}

// Parse returns the settings in the text of a .properties file, trimmed as Kafka
// trims them. In the values of the verbatim names a backslash is no escape.
func Parse(text []byte, verbatim ...string) (map[string]string, error) {
	if len(text) > maxFileSize {
		return nil, fmt.Errorf("it is over %d bytes, too large for a .properties file", maxFileSize)
	}
	text, _, err := transform.Bytes(unicode.BOMOverride(encoding.Nop.NewDecoder()), text)
	if err != nil || bytes.IndexByte(text, 0) >= 0 {
		return nil, errors.New("it is not text; save it as UTF-8")
	}
	// Java expands no ${…}, and its own encoding for these files is Latin-1.
	loader := properties.Loader{Encoding: properties.UTF8, DisableExpansion: true}
	if !utf8.Valid(text) {
		loader.Encoding = properties.ISO_8859_1
	}
	parsed, err := loader.LoadBytes(tidyLines(string(text), verbatim))
	if err != nil {
		return nil, fmt.Errorf(`%w (a backslash begins an escape: write \\ or / in a path)`, err)
	}
	settings := map[string]string{}
	for _, key := range parsed.Keys() {
		value, _ := parsed.Get(key)
		settings[strings.TrimSpace(key)] = strings.TrimSpace(value)
	}
	return settings, nil
}

// tidyLines ends each line in a bare LF. A CR or a space that nobody can see
// would otherwise take the backslash that was meant to continue the line.
func tidyLines(text string, verbatim []string) []byte {
	var tidy []byte
	for line := range strings.Lines(strings.NewReplacer("\r\n", "\n", "\r", "\n").Replace(text)) {
		line = strings.TrimRight(line, " \t\n")
		if i := strings.IndexAny(line, "=:"); i >= 0 && slices.Contains(verbatim, strings.TrimSpace(line[:i])) {
			line = strings.ReplaceAll(line, `\`, `\\`)
		}
		tidy = append(append(tidy, line...), '\n')
	}
	return append(tidy, '\n') // The last line may end in a backslash.
}

// List splits a value at its commas.
func List(value string) (items []string) {
	for item := range strings.SplitSeq(value, ",") {
		item = strings.TrimSpace(item)
		if item != "" {
			items = append(items, item)
		}
	}
	return items
}
