package group

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"slices"
	"time"
)

// Protocol is a way for members and their coordinator to agree on who reads what.
type Protocol int

const (
	// Classic has one of the members, the leader, run an [Assignor]. Every
	// Kafka version and client speaks it.
	Classic Protocol = iota
	// Consumer is the protocol of KIP-848, in which the broker assigns and a
	// rebalance involves only the members that it affects. It needs Kafka 4.
	Consumer
)

// Config says how a process takes part in a group. The zero value is the
// classic protocol with the cooperative-sticky assignor.
type Config struct {
	// Protocol is Classic or Consumer.
	Protocol Protocol

	// Assignors are those this member can use under the Classic protocol, best
	// first; the group picks one that all its members list. If any of them is
	// not cooperative, the member gives up all its partitions at every
	// rebalance. The default is CooperativeSticky alone.
	Assignors []Assignor

	// ServerAssignor names the broker's assignor under the Consumer protocol:
	// "uniform" or "range". Empty leaves the choice to the broker.
	ServerAssignor string

	// InstanceID makes the member static: a process that restarts with the same
	// id within the session timeout gets its partitions back, and the other
	// members are not disturbed. No two running processes may share an id.
	InstanceID string

	// Rack is where the member runs, for assignors that take it into account.
	Rack string

	// SessionTimeout is how long member and coordinator may go without contact
	// before each considers the member's partitions lost. The default is 45
	// seconds. Under the Consumer protocol the coordinator goes by its own
	// group.consumer.session.timeout.ms, which this should equal.
	SessionTimeout time.Duration

	// HeartbeatInterval is the longest time between heartbeats, and so the time
	// a member may need to notice a rebalance. The default is the least of one
	// second, a third of SessionTimeout and a tenth of RebalanceTimeout. Under
	// the Consumer protocol it is the interval that the broker asks for.
	HeartbeatInterval time.Duration

	// RebalanceTimeout is how long the member may take to release revoked
	// partitions before it loses all that it has. Under the Classic protocol, a
	// rebalance that takes nine tenths of it revokes everything until it ends.
	// The default is five minutes; keep it above SessionTimeout.
	RebalanceTimeout time.Duration
}

const (
	defaultSessionTimeout    = 45 * time.Second
	defaultHeartbeatInterval = time.Second
	defaultRebalanceTimeout  = 5 * time.Minute

	maxTimeout     = math.MaxInt32 * time.Millisecond
	maxStringBytes = math.MaxInt16
)

// withDefaults checks c and fills in what it leaves open.
func (c Config) withDefaults() (Config, error) {
	c.SessionTimeout = cmp.Or(c.SessionTimeout, defaultSessionTimeout)
	c.RebalanceTimeout = cmp.Or(c.RebalanceTimeout, defaultRebalanceTimeout)
	c.Assignors = slices.Clone(c.Assignors)
	if c.Protocol == Classic && len(c.Assignors) == 0 {
		c.Assignors = []Assignor{CooperativeSticky()}
	}
	err := cmp.Or(
		c.checkProtocol(),
		c.checkAssignors(),
		checkTimeout("SessionTimeout", c.SessionTimeout),
		checkTimeout("RebalanceTimeout", c.RebalanceTimeout),
		checkTimeout("HeartbeatInterval", cmp.Or(c.HeartbeatInterval, defaultHeartbeatInterval)),
		checkLength("ServerAssignor", c.ServerAssignor),
		checkLength("InstanceID", c.InstanceID),
		checkLength("Rack", c.Rack),
	)
	if err == nil && c.HeartbeatInterval > c.SessionTimeout/2 {
		err = fmt.Errorf("a HeartbeatInterval of %v leaves no room for a second try within the SessionTimeout of %v: use a third of it or less",
			c.HeartbeatInterval, c.SessionTimeout)
	}
	if err == nil && c.Protocol == Classic && c.HeartbeatInterval > c.RebalanceTimeout/2 {
		err = fmt.Errorf("with a HeartbeatInterval of %v, the RebalanceTimeout of %v could pass before the member has joined a rebalance: use a tenth of it or less",
			c.HeartbeatInterval, c.RebalanceTimeout)
	}
	return c, err
}

func (c Config) checkProtocol() error {
	switch {
	case c.Protocol != Classic && c.Protocol != Consumer:
		return fmt.Errorf("there is no Protocol %d: use group.Classic or group.Consumer", c.Protocol)
	case c.Protocol == Classic && c.ServerAssignor != "":
		return errors.New("a ServerAssignor needs Protocol: group.Consumer; the classic protocol takes Assignors")
	case c.Protocol == Consumer && len(c.Assignors) > 0:
		return errors.New("under Protocol: group.Consumer the broker assigns: set ServerAssignor in place of Assignors")
	}
	return nil
}

func (c Config) checkAssignors() error {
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
