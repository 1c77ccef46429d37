package membership

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"slices"
	"time"

	"github.com/ottla/ottla/group"
)

// DefaultHeartbeatInterval holds unless a timeout is so short that it calls for less.
const DefaultHeartbeatInterval = time.Second

const (
	defaultSessionTimeout   = 45 * time.Second
	defaultRebalanceTimeout = 5 * time.Minute

	maxTimeout     = math.MaxInt32 * time.Millisecond
	maxStringBytes = math.MaxInt16
)

// WithDefaults checks c and fills in what it leaves open.
func WithDefaults(c group.Config) (group.Config, error) {
	c.SessionTimeout = cmp.Or(c.SessionTimeout, defaultSessionTimeout)
	c.RebalanceTimeout = cmp.Or(c.RebalanceTimeout, defaultRebalanceTimeout)
	c.Assignors = slices.Clone(c.Assignors)
	if c.Protocol == group.Classic && len(c.Assignors) == 0 {
		c.Assignors = []group.Assignor{group.CooperativeSticky()}
	}
	err := cmp.Or(
		checkProtocol(c),
		checkAssignors(c),
		checkTimeout("SessionTimeout", c.SessionTimeout),
		checkTimeout("RebalanceTimeout", c.RebalanceTimeout),
		checkTimeout("HeartbeatInterval", cmp.Or(c.HeartbeatInterval, DefaultHeartbeatInterval)),
		checkLength("ServerAssignor", c.ServerAssignor),
		checkLength("InstanceID", c.InstanceID),
		checkLength("Rack", c.Rack),
	)
	if err == nil && c.HeartbeatInterval > c.SessionTimeout/2 {
		err = fmt.Errorf("a HeartbeatInterval of %v leaves no room for a second try within the SessionTimeout of %v: use a third of it or less",
			c.HeartbeatInterval, c.SessionTimeout)
	}
	if err == nil && c.Protocol == group.Classic && c.HeartbeatInterval > c.RebalanceTimeout/2 {
		err = fmt.Errorf("with a HeartbeatInterval of %v, the RebalanceTimeout of %v could pass before the member has joined a rebalance: use a tenth of it or less",
			c.HeartbeatInterval, c.RebalanceTimeout)
	}
	return c, err
}

func checkProtocol(c group.Config) error {
	switch {
	case c.Protocol != group.Classic && c.Protocol != group.Consumer:
		return fmt.Errorf("there is no Protocol %d: use group.Classic or group.Consumer", c.Protocol)
	case c.RackMatch != group.MatchReplicas && c.RackMatch != group.MatchLeader:
		return fmt.Errorf("there is no RackMatch %d: use group.MatchReplicas or group.MatchLeader", c.RackMatch)
	case c.Protocol == group.Consumer && c.RackMatch != group.MatchReplicas:
		return errors.New("under Protocol: group.Consumer the broker assigns, so RackMatch would have no effect: leave it out, or use group.Classic")
	case c.Protocol == group.Classic && c.ServerAssignor != "":
		return errors.New("a ServerAssignor needs Protocol: group.Consumer; the classic protocol takes Assignors")
	case c.Protocol == group.Consumer && len(c.Assignors) > 0:
		return errors.New("under Protocol: group.Consumer the broker assigns: set ServerAssignor in place of Assignors")
	}
	return nil
}

func checkAssignors(c group.Config) error {
	var names []string
	for i, assignor := range c.Assignors {
		if assignor == nil || assignor.Name() == "" {
			return fmt.Errorf("the entry Assignors[%d] is nil or has no name", i)
		}
		if err := checkLength("an assignor's name", assignor.Name()); err != nil {
			return err
		}
		if slices.Contains(names, assignor.Name()) {
			return fmt.Errorf("the assignor %q is listed twice in Assignors", assignor.Name())
		}
		names = append(names, assignor.Name())
	}
	return nil
}

func checkTimeout(field string, d time.Duration) error {
	if d < time.Millisecond || d > maxTimeout {
		return fmt.Errorf("%s is %v: use a time.Duration between a millisecond and 24 days, or zero for the default", field, d)
	}
	return nil
}

func checkLength(what, s string) error {
	if len(s) > maxStringBytes {
		return fmt.Errorf("%s has %d bytes, and the protocol allows %d", what, len(s), maxStringBytes)
	}
	return nil
}
