package image

import (
	"cmp"
	"fmt"
	"os"
	"path/filepath"

	"github.com/ottla/ottla/broker"
	"github.com/ottla/ottla/internal/properties"
)

const (
	// dataDir is the volume of both images.
	dataDir = "/var/lib/kafka/data"
	// mountedFile is where Apache's image looks for a file of settings.
	mountedFile = "/mnt/shared/config/server.properties"
)

// SettingsFile returns the file that has been mounted for the image, or "" if there is none.
func SettingsFile() string {
	if _, err := os.Stat(mountedFile); os.IsNotExist(err) {
		return ""
	}
	return mountedFile
}

// ApplyDefaults fills in what a broker in a container needs and cfg leaves open:
// a port that can be mapped to the host's, and a place for data that outlasts the process.
func ApplyDefaults(cfg *broker.Config) error {
	given := func(name string) string { return cmp.Or(cfg.Settings[name], cfg.Properties[name]) }
	if given("listeners") == "" && cfg.Listen == "" {
		cfg.Properties["listeners"] = "PLAINTEXT://:9092"
		cfg.Properties["advertised.listeners"] = cmp.Or(given("advertised.listeners"), "PLAINTEXT://localhost:9092")
	}
	switch {
	case cmp.Or(cfg.DataDir, given("log.dirs"), given("log.dir")) != "":
	case cfg.Nodes > 1:
		cfg.DataDir = dataDir
	default:
		cfg.Properties["log.dirs"] = dataDir
	}
	return refuseKafkasData(properties.List(cmp.Or(given("log.dirs"), given("log.dir"), cfg.DataDir)))
}

// refuseKafkasData keeps a change of the image's name from converting the old volume, which could not be undone.
func refuseKafkasData(dirs []string) error {
	for _, dir := range dirs {
		// The broker reports a file that cannot be read.
		if meta, err := properties.Read(filepath.Join(dir, "meta.properties")); err == nil && len(meta) > 0 && meta["ottla.format.version"] == "" {
			return fmt.Errorf("%s holds Kafka's data, whose committed offsets and topic settings would be lost, and is left as it is; "+
				"give the container a new volume, and copy any topics that you need into it (docs/storage.md says how)", dir)
		}
	}
	return nil
}
