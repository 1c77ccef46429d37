package log_test

import (
	"os"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ottla/ottla/broker/internal/log"
	. "github.com/ottla/ottla/broker/internal/log/logtest"
	"github.com/ottla/ottla/protocol"
)

func withBrokerSettings(values map[string]string) (log.Config, error) {
	var config log.Config
	err := config.BrokerTable().Parse(values)
	return config, err
}

func TestSettingsReadBackAsTheyWereSet(t *testing.T) {
	special := map[string]string{
		"cleanup.policy": "compact,delete", "compression.type": "lz4", "message.timestamp.type": "LogAppendTime",
		"min.cleanable.dirty.ratio": "0.25", "unclean.leader.election.enable": "true",
		"compression.gzip.level": "4", "compression.lz4.level": "17", "compression.zstd.level": "-5", "remote.storage.enable": "false",
		"leader.replication.throttled.replicas": "*", "follower.replication.throttled.replicas": "0:1,2:3",
	}
	defaults := log.DefaultConfig()
	for _, setting := range defaults.Table() {
		value := special[setting.Name]
		if setting.Internal {
			continue
		} else if value == "" && setting.Type == kmsg.ConfigTypeBoolean {
			value = "true"
		} else if value == "" {
			value = "777"
		}
		config := Config(setting.Name + "=" + value)
		if names := setting.BrokerNames; names != nil {
			wantEqual(t, names[0], Must(withBrokerSettings(map[string]string{names[0]: value})) == config, true)
		}
		for _, other := range config.Table() {
			if other.Internal {
				continue
			}
			want := other.Default
			if other.Name == setting.Name {
				want = value
			}
			wantEqual(t, other.Name+" after setting "+setting.Name, other.Value(), want)
		}
	}
}

func TestFinestBrokerUnitWins(t *testing.T) {
	values := map[string]string{"num.partitions": "3"}
	for _, step := range []struct {
		name, value string
		want        int64
	}{{"log.retention.hours", "-1", -1}, {"log.retention.hours", "2", 7_200_000}, {"log.retention.minutes", "1", 60_000}, {"log.retention.ms", "5", 5}} {
		values[step.name] = step.value
		wantEqual(t, step.name, Must(withBrokerSettings(values)).RetentionMillis, step.want)
		wantEqual(t, "known", new(log.Config).BrokerTable().Has(step.name), true)
	}
	wantEqual(t, "known", new(log.Config).BrokerTable().Has("num.partitions"), false)
}

func TestBadSettingsNameTheCauseAndTheFix(t *testing.T) {
	for setting, text := range map[string]string{
		"retention.msec=1":                          "retention.ms",
		"remote.storage.enable=true":                "no tiered storage",
		"compression.gzip.level=0":                  "from 1 to 9",
		"leader.replication.throttled.replicas=all": "PARTITION:BROKER",
		"retention.ms=7d":                           "whole number from -1",
		"segment.bytes=3000000000":                  "to 2147483647",
		"flush.messages=0":                          "from 1",
		"cleanup.policy=shred":                      "use delete, compact",
		"compression.type=none":                     "uncompressed",
		"message.timestamp.type=Now":                "CreateTime or LogAppendTime",
		"min.cleanable.dirty.ratio=NaN":             "from 0 to 1",
		"max.compaction.lag.ms=5":                   "min.compaction.lag.ms (10)",
	} {
		name, value, _ := strings.Cut(setting, "=")
		_, err := Config("min.compaction.lag.ms=10").WithTopicSettings(map[string]string{name: value})
		WantText(t, wantCode(t, err, protocol.ErrInvalidConfig).Message, name, text)
	}
}

func TestTheManualListsEverySetting(t *testing.T) {
	manual := string(Must(os.ReadFile("../../../docs/storage.md")))
	for _, setting := range new(log.Config).Table() {
		row := "`" + setting.Name + "`"
		if setting.BrokerNames != nil {
			row = "| " + row + " | `" + setting.BrokerNames[0] + "`"
		}
		if !strings.Contains(manual, row) {
			t.Errorf("docs/storage.md has no row %s", row)
		}
	}
}
