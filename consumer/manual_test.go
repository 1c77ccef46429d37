package consumer

import (
	"testing"

	"github.com/ottla/ottla/internal/manual"
)

func TestTheManualHasEachSettingAndItsDefault(t *testing.T) {
	cfg := Config{Window: defaultWindow}
	cfg.applyDefaults()
	if err := cfg.fitDrainTimeout(nil); err != nil {
		t.Fatal(err)
	}
	manual.CheckSettings(t, "../docs/settings.md", cfg)
}
