package main

import (
	"fmt"
	"strings"

	"github.com/ottla/ottla/internal/properties"
)

// loadSettings reads a .properties file, if one is named, and applies
// key=value overrides. The broker judges the names and values.
func loadSettings(file string, overrides []string) (map[string]string, error) {
	settings := map[string]string{}
	if file != "" {
		var err error
		settings, err = properties.Read(file)
		if err != nil {
			return nil, fmt.Errorf("--config %s: %w", file, err)
		}
	}
	for _, override := range overrides {
		key, value, ok := strings.Cut(override, "=")
		key = strings.TrimSpace(key)
		if !ok || key == "" {
			return nil, fmt.Errorf("--set %q: write it as key=value, as in --set num.partitions=6", override)
		}
		settings[key] = strings.TrimSpace(value)
	}
	return settings, nil
}
