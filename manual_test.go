package ottla

import (
	"testing"

	"github.com/ottla/ottla/internal/manual"
)

func TestTheManualHasEachSettingAndItsDefault(t *testing.T) {
	cfg := Config{Brokers: []string{"localhost:9092"}}
	checked, err := cfg.check()
	if err != nil {
		t.Fatal(err)
	}
	cfg.RequestTimeout = checked.RequestTimeout
	manual.CheckSettings(t, "docs/settings.md", cfg)
}
