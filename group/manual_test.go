package group

import (
	"testing"

	"github.com/ottla/ottla/internal/manual"
)

func TestTheManualHasEachSettingAndItsDefault(t *testing.T) {
	cfg, err := Config{}.withDefaults()
	if err != nil {
		t.Fatal(err)
	}
	cfg.HeartbeatInterval = defaultHeartbeatInterval
	manual.CheckSettings(t, "../docs/settings.md", cfg)
}
