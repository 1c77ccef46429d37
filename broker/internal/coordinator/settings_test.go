package coordinator_test

import (
	"strings"
	"testing"

	"github.com/ottla/ottla/broker/internal/coordinator"
)

func TestSettingsNameTheirFault(t *testing.T) {
	for setting, want := range map[string]string{
		"offsets.retention.minutes=2147483647":          "",
		"group.consumer.heartbeat.interval.ms=50":       "",
		"group.consumer.assignors=range, uniform":       "",
		"group.max.size=0":                              `group.max.size is "0": it must be a whole number from 1 to`,
		"offsets.commit.timeout.ms=5s":                  "must be a whole number",
		"offset.metadata.max.bytes=40000":               "to 32767",
		"group.consumer.assignors=sticky":               "want uniform, range, or both",
		"group.max.session.timeout.ms=100":              "group.min.session.timeout.ms (6000) must not be above group.max.session.timeout.ms (100)",
		"group.consumer.session.timeout.ms=5000":        "group.consumer.heartbeat.interval.ms (5000) must be below",
		"group.consumer.min.heartbeat.interval.ms=6000": "must not be above group.consumer.heartbeat.interval.ms",
	} {
		settings := coordinator.DefaultSettings()
		name, value, _ := strings.Cut(setting, "=")
		known, err := settings.Table().Has(name), settings.Table().Apply(map[string]string{name: value})
		if err == nil {
			err = settings.Validate()
		}
		if !known || (err == nil) != (want == "") || (err != nil && !strings.Contains(err.Error(), want)) {
			t.Errorf("%s: known=%v, error %v; want %q", setting, known, err, want)
		}
	}
	settings := coordinator.DefaultSettings()
	if known, err := settings.Table().Has("log.dirs"), settings.Table().Apply(map[string]string{"log.dirs": "x"}); known || err != nil {
		t.Errorf("another component's setting: known=%v, error %v", known, err)
	}
}
