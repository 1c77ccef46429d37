package consumer_test

import (
	"reflect"
	"testing"

	"github.com/ottla/ottla/consumer"
	"github.com/ottla/ottla/consumer/internal/handlers"
	"github.com/ottla/ottla/internal/testkit/manual"
)

// This peeks from outside, since any test inside the package makes Go compile
// the package again, and all that the other tests import on top of it.
func TestTheManualHasEachSettingAndItsDefault(t *testing.T) {
	simulate(t, 1, func(s sim) {
		field := reflect.ValueOf(s.reader(consumer.Config{})).Elem().FieldByName("cfg")
		cfg := *(*consumer.Config)(field.Addr().UnsafePointer())
		cfg.Window = handlers.DefaultWindow  // which Run applies
		cfg.Order, cfg.MaxPollRecords = 0, 0 // whose defaults are not amounts
		manual.CheckSettings(s.T, "../docs/settings.md", cfg)
	})
}
