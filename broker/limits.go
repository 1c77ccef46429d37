package broker

import (
	"errors"
	"fmt"
	"net/netip"
	"strconv"
	"strings"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ottla/ottla/protocol"
)

// enter counts a new connection, or names the limit that refuses it.
func (s *server) enter(l *listener, from netip.Addr) (setting string, limit int, ok bool) {
	settings := s.node.settings
	total := int64(settings.maxConnections)
	if l.interNode && len(settings.listeners) > 1 {
		total *= 2 // so that clients on the other listeners cannot shut the followers out
	}
	perAddress, special := settings.addressLimits[from]
	if !special {
		perAddress = settings.maxPerAddress
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	switch {
	case s.node.connections.Load() >= total:
		return "max.connections", settings.maxConnections, false
	case s.byAddress[from] >= perAddress:
		return "max.connections.per.ip", perAddress, false
	}
	s.node.connections.Add(1)
	s.byAddress[from]++
	return "", 0, true
}

func (s *server) leave(from netip.Addr) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.node.connections.Add(-1)
	if s.byAddress[from]--; s.byAddress[from] == 0 {
		delete(s.byAddress, from)
	}
}

func addressLimits(field *map[netip.Addr]int) parser {
	return parser{kmsg.ConfigTypeString, func(value string) error {
		*field = map[netip.Addr]int{}
		for _, item := range splitList(value) {
			colon := max(0, strings.LastIndex(item, ":"))
			address, err := netip.ParseAddr(strings.Trim(item[:colon], "[] "))
			limit, limitErr := strconv.ParseUint(strings.TrimSpace(item[colon+1:]), 10, 31)
			if err != nil || limitErr != nil {
				return errors.New("it must be a list of IP:COUNT, such as 127.0.0.1:200")
			}
			(*field)[address.Unmap()] = int(limit)
		}
		return nil
	}}
}

// checkRoom leaves a full cluster room for the topics that groups and transactions need.
func (n *node) checkRoom(topic string, total int) error {
	if limit := n.settings.maxPartitions; total > limit && !isInternal(topic) {
		return fmt.Errorf("the cluster would have %d partitions, and max.partitions is %d; delete topics or raise it: %w", total, limit, protocol.ErrPolicyViolation)
	}
	return nil
}
