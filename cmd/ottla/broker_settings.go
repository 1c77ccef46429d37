package main

import (
	"fmt"
	"maps"
	"os"
	"strconv"
	"strings"

	"github.com/spf13/cobra"

	"github.com/ottla/ottla/broker"
	"github.com/ottla/ottla/cmd/ottla/internal/image"
	"github.com/ottla/ottla/internal/properties"
)

// settingsFlags are the flags that give a broker its settings and its first topics.
type settingsFlags struct {
	file, envPrefix   string
	overrides, topics []string
	inImage           bool
}

func (f *settingsFlags) register(cmd *cobra.Command) {
	flags := cmd.Flags()
	flags.StringVar(&f.file, "config", "", "a server.properties `file`")
	flags.StringVar(&f.envPrefix, "env", "", "read settings, over the file's, from the variables with this `prefix`, as Kafka's images do with KAFKA_")
	flags.StringArrayVar(&f.overrides, "set", nil, "one setting as `key=value`, over all others; may be repeated")
	flags.StringArrayVar(&f.topics, "topic", nil, "create `NAME:PARTITIONS[:SETTING=VALUE]...` unless it exists; may be repeated")
	flags.BoolVar(&f.inImage, "image", false, "take a container image's defaults: port 9092 on every address, and data in /var/lib/kafka/data")
}

func (f *settingsFlags) applyTo(cfg *broker.Config) (err error) {
	if f.inImage && f.file == "" {
		f.file = image.SettingsFile()
	}
	cfg.Properties, err = loadSettings(f.file, nil)
	if err != nil {
		return err
	}
	cfg.Settings, err = loadSettings("", f.overrides)
	if err != nil {
		return err
	}
	if f.envPrefix != "" {
		env, err := image.Read(os.Environ(), f.envPrefix, cfg.Properties, cfg.Settings)
		if err != nil {
			return err
		}
		// They count as a file's, since an environment has leftovers too.
		maps.Copy(cfg.Properties, env.Settings)
		if env.PassedOver != nil {
			cfg.Logger.Info("passing over variables that are for the JVM, logging or other programs", "names", strings.Join(env.PassedOver, ","))
		}
	}
	if f.inImage {
		if err := image.ApplyDefaults(cfg); err != nil {
			return err
		}
	}
	for _, text := range f.topics {
		topic, ok := parseTopic(text)
		if !ok {
			return fmt.Errorf("--topic %q: write it as NAME:PARTITIONS[:SETTING=VALUE]..., as in prices:3:cleanup.policy=compact, with a flag for each topic", text)
		}
		cfg.Topics = append(cfg.Topics, topic)
	}
	return nil
}

func parseTopic(text string) (topic broker.Topic, ok bool) {
	parts := strings.Split(text, ":")
	topic = broker.Topic{Name: strings.TrimSpace(parts[0]), Settings: map[string]string{}}
	if len(parts) == 1 {
		return topic, true
	}
	partitions, err := strconv.ParseInt(strings.TrimSpace(parts[1]), 10, 32)
	topic.Partitions = int32(partitions)
	last := ""
	for _, part := range parts[2:] {
		name, value, isPair := strings.Cut(part, "=")
		switch {
		case isPair:
			last = strings.TrimSpace(name)
			topic.Settings[last] = strings.TrimSpace(value)
		case last != "": // The value has a colon of its own.
			topic.Settings[last] += ":" + part
		default:
			return topic, false
		}
	}
	return topic, err == nil && partitions > 0
}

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
