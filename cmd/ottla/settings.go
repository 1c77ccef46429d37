package main

import (
	"bytes"
	"fmt"
	"io"
	"os"
	"strings"
	"unicode/utf8"

	"github.com/magiconair/properties"
)

const maxSettingsFileSize = 1 << 20

// loadSettings reads a .properties file, if one is named, and applies
// key=value overrides. The broker judges the names and values.
func loadSettings(file string, overrides []string) (map[string]string, error) {
	settings := map[string]string{}
	if file != "" {
		var err error
		if settings, err = readProperties(file); err != nil {
			return nil, fmt.Errorf("--config %s: %w", file, err)
		}
	}
	for _, override := range overrides {
		key, value, ok := strings.Cut(override, "=")
		if key = strings.TrimSpace(key); !ok || key == "" {
			return nil, fmt.Errorf("--set %q: write it as key=value, as in --set num.partitions=6", override)
		}
		settings[key] = strings.TrimSpace(value)
	}
	return settings, nil
}

func readProperties(file string) (map[string]string, error) {
	f, err := os.Open(file)
	if err != nil {
		return nil, err
	}
	defer f.Close()
	text, err := io.ReadAll(io.LimitReader(withoutBOM(f), maxSettingsFileSize+1))
	switch {
	case err != nil:
		return nil, err
	case len(text) > maxSettingsFileSize:
		return nil, fmt.Errorf("it is over %d bytes, too large for a .properties file", maxSettingsFileSize)
	case bytes.IndexByte(text, 0) >= 0:
		return nil, fmt.Errorf("it is not text; save it as UTF-8")
	}
	// Java expands no ${…}, and its own encoding for these files is Latin-1.
	loader := properties.Loader{Encoding: properties.UTF8, DisableExpansion: true}
	if !utf8.Valid(text) {
		loader.Encoding = properties.ISO_8859_1
	}
	// The library ends a continued line at the first half of a CRLF.
	parsed, err := loader.LoadBytes(bytes.ReplaceAll(text, []byte("\r\n"), []byte("\n")))
	if err != nil {
		return nil, err
	}
	settings := map[string]string{}
	for key, value := range parsed.Map() {
		settings[strings.TrimSpace(key)] = strings.TrimSpace(value) // as Kafka trims them
	}
	return settings, nil
}
