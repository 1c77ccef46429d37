package broker

import "net/netip"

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
	s.byAddress[from]--
	if s.byAddress[from] == 0 {
		delete(s.byAddress, from)
	}
}
