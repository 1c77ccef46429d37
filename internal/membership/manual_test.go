package membership_test

import (
	"testing"

	"github.com/ottla/ottla/group"
	"github.com/ottla/ottla/internal/membership"
	"github.com/ottla/ottla/internal/testkit/manual"
)

func TestTheManualHasEachSettingAndItsDefault(t *testing.T) {
	cfg, err := membership.WithDefaults(group.Config{})
	if err != nil {
		t.Fatal(err)
	}
	cfg.HeartbeatInterval = membership.DefaultHeartbeatInterval
	manual.CheckSettings(t, "../../docs/settings.md", cfg)
}
