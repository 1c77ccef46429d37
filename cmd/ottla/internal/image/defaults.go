package image

import (
	"cmp"
	"os"

	"github.com/ottla/ottla/broker"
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
func ApplyDefaults(cfg *broker.Config) {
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
}
