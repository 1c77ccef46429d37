package broker

import (
	"context"

	"github.com/ottla/ottla/broker/internal/controller"
	"github.com/ottla/ottla/protocol"
)

type groups struct{}

type groupSettings struct{}

func defaultGroupSettings() groupSettings { return groupSettings{} }

func (*groupSettings) Set(_, _ string) (known bool, err error) { return false, nil }

func (*groupSettings) Validate() error { return nil }

func (n *node) groupAPIs() []api { return nil }

func (n *node) startGroups() error { return nil }

func (n *node) groupsChanged(controller.Delta) {}

func (n *node) stopGroups() {}

func (n *node) ensureOffsetsTopic(context.Context) error { return protocol.ErrUnknownTopicOrPartition }
