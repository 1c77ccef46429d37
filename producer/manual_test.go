package producer

import (
	"testing"

	"github.com/ottla/ottla/internal/testkit/manual"
)

func TestTheManualHasEachSettingAndItsDefault(t *testing.T) {
	cfg, err := Config{}.withDefaults()
	if err != nil {
		t.Fatal(err)
	}
	cfg.DeliveryTimeout -= cfg.Linger
	cfg.TransactionTimeout = defaultTransactionTimeout
	manual.CheckSettings(t, "../docs/settings.md", cfg)
}
