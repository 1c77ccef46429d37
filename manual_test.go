package ottla_test

import (
	"testing"

	"github.com/ottla/ottla"
	"github.com/ottla/ottla/internal/core"
	"github.com/ottla/ottla/internal/testkit/manual"
)

func TestTheManualHasEachSettingAndItsDefault(t *testing.T) {
	cfg := ottla.Config{Brokers: []string{"localhost:9092"}}
	client := must(ottla.New(cfg)) // it does no I/O
	defer client.Close()
	cfg.RequestTimeout = (*core.Client)(client).RequestTimeout()
	manual.CheckSettings(t, "docs/settings.md", cfg)
}
