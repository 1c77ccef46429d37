package share

// This reads and writes the settings that the brokers keep for a group.

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strconv"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ottla/ottla/internal/conn"
	"github.com/ottla/ottla/protocol"
)

const (
	offsetResetSetting   = "share.auto.offset.reset"
	deliveryLimitSetting = "share.delivery.count.limit"
	renewalSetting       = "share.renew.acknowledge.enable"

	// usualDeliveryLimit is the default of Kafka's brokers, and of ours.
	usualDeliveryLimit = 5
)

var errNoRenewal = fmt.Errorf("the group does not allow the renewal of locks, without which a long job would run twice: set its %s to true: %w",
	renewalSetting, protocol.ErrInvalidRequest)

// checkSupport returns why a broker cannot serve a share group as Run needs it.
func checkSupport(to *conn.Conn) error {
	if _, err := to.Version(kmsg.ShareGroupHeartbeat); err != nil {
		return fmt.Errorf("the broker lacks share groups, which need Kafka 4.2 or later: %w", err)
	}
	if _, err := to.Version(kmsg.ShareAcknowledge); err != nil {
		return fmt.Errorf("the broker lacks the renewal of locks in share groups, which needs Kafka 4.2 or later: %w", err)
	}
	return nil
}

// readSettings learns the delivery limit, and stores Config.Start if the member is about to join for the first time.
func (m *member) readSettings(ctx context.Context, first bool) error {
	to, err := m.coordinator.Conn(ctx, m.pool)
	if err != nil {
		return err
	}
	if err := checkSupport(to); err != nil {
		return err
	}
	settings, refusal, err := m.describe(ctx, to, kmsg.ConfigResourceTypeGroupConfig, m.cfg.Group, offsetResetSetting, deliveryLimitSetting, renewalSetting)
	if err != nil {
		return err
	}
	if settings[renewalSetting] == "false" {
		return errNoRenewal
	}
	if reset := m.cfg.offsetReset(); first && reset != "" && reset != settings[offsetResetSetting] {
		if err := m.storeOffsetReset(ctx, to, reset); err != nil {
			return err
		}
		settings[offsetResetSetting] = reset
	}
	m.startsAtEnd = cmp.Or(settings[offsetResetSetting], "latest") == "latest"
	text := settings[deliveryLimitSetting]
	if text == "" && m.cfg.DeliveryLimit == 0 && refusal == nil { // In Kafka 4.2 the limit is only a broker's setting.
		node, err := m.coordinator.Node(ctx)
		if err != nil {
			return err
		}
		settings, refusal, err = m.describe(ctx, to, kmsg.ConfigResourceTypeBroker, strconv.Itoa(int(node.ID)), "group."+deliveryLimitSetting)
		if err != nil {
			return err
		}
		text = settings["group."+deliveryLimitSetting]
	}
	read, _ := strconv.Atoi(text) // It is 0 if the limit is unknown.
	if first && read == 0 && m.cfg.DeliveryLimit == 0 {
		m.logger.Warn("share consumer cannot read its group's delivery limit: allow DescribeConfigs on the group, or set DeliveryLimit",
			"assumed", usualDeliveryLimit, "error", refusal)
	}
	m.update(func(s *memberState) {
		s.deliveryLimit = cmp.Or(m.cfg.DeliveryLimit, read, s.deliveryLimit, usualDeliveryLimit)
	})
	return nil
}

// describe returns a refusal, as by an ACL, apart from the errors that are worth another try.
func (m *member) describe(ctx context.Context, to *conn.Conn, kind kmsg.ConfigResourceType, name string, keys ...string) (settings map[string]string, refusal, err error) {
	request := &kmsg.DescribeConfigsRequest{Resources: []kmsg.DescribeConfigsRequestResource{{ResourceType: kind, ResourceName: name, ConfigNames: keys}}}
	response, err := m.client.Do(ctx, to, request, conn.Options{})
	if err != nil {
		return nil, nil, err
	}
	settings = map[string]string{}
	for _, resource := range response.(*kmsg.DescribeConfigsResponse).Resources {
		if code := protocol.Error(resource.ErrorCode); code.Retriable() {
			return nil, nil, fmt.Errorf("read the group's settings: %w", code)
		}
		refusal = brokerError(resource.ErrorCode, resource.ErrorMessage)
		for _, setting := range resource.Configs {
			if setting.Value != nil {
				settings[setting.Name] = *setting.Value
			}
		}
	}
	return settings, refusal, nil
}

// errNotApplied has the member ask again, as Kafka answers a change of settings before its brokers have all heard of it.
var errNotApplied = errors.New("the group's " + offsetResetSetting + " has been stored, and is not in force yet")

func (m *member) storeOffsetReset(ctx context.Context, to *conn.Conn, value string) error {
	request := &kmsg.IncrementalAlterConfigsRequest{Resources: []kmsg.IncrementalAlterConfigsRequestResource{{
		ResourceType: kmsg.ConfigResourceTypeGroupConfig, ResourceName: m.cfg.Group,
		Configs: []kmsg.IncrementalAlterConfigsRequestResourceConfig{{Name: offsetResetSetting, Op: kmsg.IncrementalAlterConfigOpSet, Value: &value}},
	}}}
	response, err := m.client.Do(ctx, to, request, conn.Options{})
	if err != nil {
		return err
	}
	for _, resource := range response.(*kmsg.IncrementalAlterConfigsResponse).Resources {
		if err := brokerError(resource.ErrorCode, resource.ErrorMessage); err != nil {
			return fmt.Errorf("store Start as the group's %s, which needs AlterConfigs on the group: %w", offsetResetSetting, err)
		}
	}
	settings, refusal, err := m.describe(ctx, to, kmsg.ConfigResourceTypeGroupConfig, m.cfg.Group, offsetResetSetting)
	if err == nil && refusal == nil && settings[offsetResetSetting] != value {
		return errNotApplied
	}
	return err
}

// brokerError returns nil for the code 0.
func brokerError(code int16, message *string) error {
	err := protocol.ErrorFor(code)
	if err != nil && message != nil && *message != "" {
		return fmt.Errorf("%w: %.300q", err, *message)
	}
	return err
}
