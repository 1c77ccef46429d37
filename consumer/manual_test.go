package consumer_test

import (
	"reflect"
	"testing"

	"github.com/ottla/ottla/consumer"
	"github.com/ottla/ottla/consumer/internal/schedule"
	"github.com/ottla/ottla/internal/testkit/manual"
)

// This peeks from outside, since any test inside the package makes Go compile
// the package again, and all that the other tests import on top of it.
func TestTheManualHasEachSettingAndItsDefault(t *testing.T) {
	simulate(t, 1, func(s sim) {
		field := reflect.ValueOf(s.reader(consumer.Config{})).Elem().FieldByName("cfg")
		cfg := *(*consumer.Config)(field.Addr().UnsafePointer())
		cfg.Window = schedule.DefaultWindow // which Run applies
		manual.CheckSettings(s.T, "../docs/settings.md", cfg)
	})
}
