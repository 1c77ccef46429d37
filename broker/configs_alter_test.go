package broker_test

import (
	"testing"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ottla/ottla/protocol"
)

func TestTheOlderAlterConfigsReplacesEverySetting(t *testing.T) {
	r, w := startRig(t)
	w.create("t", 1, "retention.ms=1234567")
	replace := func(kind kmsg.ConfigResourceType, name, setting, value string, dryRun bool) int16 {
		req := &kmsg.AlterConfigsRequest{Version: 2, ValidateOnly: dryRun, Resources: []kmsg.AlterConfigsRequestResource{
			{ResourceType: kind, ResourceName: name, Configs: []kmsg.AlterConfigsRequestResourceConfig{{Name: setting, Value: &value}}},
		}}
		return do[*kmsg.AlterConfigsResponse](w, req).Resources[0].ErrorCode
	}
	sources := func() []kmsg.ConfigSource {
		return []kmsg.ConfigSource{w.config(ofTopic, "t", "retention.ms").Source, w.config(ofTopic, "t", "retention.bytes").Source}
	}
	hasCode(t, "dry run", replace(ofTopic, "t", "retention.bytes", "5000", true), 0)
	hasCode(t, "bad value", replace(ofTopic, "t", "retention.bytes", "much", false), protocol.ErrInvalidConfig)
	equal(t, "untouched", sources(), []kmsg.ConfigSource{kmsg.ConfigSourceDynamicTopicConfig, kmsg.ConfigSourceDefaultConfig})

	hasCode(t, "topic", replace(ofTopic, "t", "retention.bytes", "5000", false), 0)
	hasCode(t, "every node", replace(ofBroker, "", "log.retention.ms", "7654321", false), 0)
	hasCode(t, "static setting", replace(ofBroker, "0", "log.dirs", "/elsewhere", false), protocol.ErrInvalidRequest)
	w = r.restart()
	equal(t, "replaced", sources(), []kmsg.ConfigSource{kmsg.ConfigSourceDynamicDefaultBrokerConfig, kmsg.ConfigSourceDynamicTopicConfig})
}
