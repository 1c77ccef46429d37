package config

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"net"
	"slices"
	"strconv"
	"strings"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ottla/ottla/broker/internal/config/setting"
	"github.com/ottla/ottla/internal/properties"
)

// Kafka's security protocols. Each is also the name of a listener that speaks it.
const (
	plaintext     = "PLAINTEXT"
	overTLS       = "SSL"
	saslPlaintext = "SASL_PLAINTEXT"
	saslOverTLS   = "SASL_SSL"
)

// Endpoint is one entry of listeners or advertised.listeners.
type Endpoint struct {
	Name, Host string
	Port       int
}

// Address returns HOST:PORT.
func (e Endpoint) Address() string { return net.JoinHostPort(e.Host, strconv.Itoa(e.Port)) }

// String returns NAME://HOST:PORT.
func (e Endpoint) String() string { return e.Name + "://" + e.Address() }

type endpoints []Endpoint

func (list endpoints) String() string {
	texts := make([]string, len(list))
	for i, e := range list {
		texts[i] = e.String()
	}
	return strings.Join(texts, ",")
}

func (list endpoints) index(name string) int {
	return slices.IndexFunc(list, func(e Endpoint) bool { return e.Name == name })
}

// shifted returns the endpoints of the node in a slot, since nodes take consecutive ports.
func (list endpoints) shifted(slot int) endpoints {
	list = slices.Clone(list)
	for i := range list {
		if list[i].Port != 0 {
			list[i].Port += slot
		}
	}
	return list
}

// network is the listeners as they are written.
type network struct {
	listen, advertise   endpoints
	protocols           map[string]string // The key is a listener's name.
	controllerListeners []string
	interBrokerName     string
	interBrokerProtocol string
}

func (s *network) table() setting.Table {
	return setting.Table{
		setting.Func("listeners", "PLAINTEXT://127.0.0.1:9092", kmsg.ConfigTypeString, s.listen.parse, nil),
		setting.Func("advertised.listeners", "", kmsg.ConfigTypeString, s.advertise.parse, nil),
		setting.Func("listener.security.protocol.map", "", kmsg.ConfigTypeString, s.parseProtocols, nil),
		setting.List("controller.listener.names", "", &s.controllerListeners),
		setting.String("inter.broker.listener.name", "", &s.interBrokerName),
		setting.OneOf("security.inter.broker.protocol", "", &s.interBrokerProtocol, plaintext, overTLS, saslPlaintext, saslOverTLS),
	}
}

// Listener is all that applies to one listener.
type Listener struct {
	Endpoint
	Advertised Endpoint
	// InterBroker says that nodes reach each other through this listener.
	InterBroker bool
	TLS         TLS
	SASL        SASL

	protocol string
}

// HasTLS reports whether connections begin with TLS.
func (l *Listener) HasTLS() bool { return l.protocol == overTLS || l.protocol == saslOverTLS }

// HasSASL reports whether clients must log in.
func (l *Listener) HasSASL() bool {
	return l.protocol == saslPlaintext || l.protocol == saslOverTLS
}

func (list *endpoints) parse(text string) error {
	*list = nil
	for _, item := range properties.List(text) {
		name, address, _ := strings.Cut(item, "://")
		e, err := ParseAddress(address)
		if err != nil || name == "" || len(name) > maxHostName {
			return errors.New("it must be a list of NAME://HOST:PORT, such as PLAINTEXT://127.0.0.1:9092")
		}
		e.Name = strings.ToUpper(name)
		if list.index(e.Name) >= 0 {
			return fmt.Errorf("it has two listeners called %s; name them apart, and give both a protocol in listener.security.protocol.map", e.Name)
		}
		*list = append(*list, e)
	}
	return nil
}

const maxHostName = 255

// ParseAddress reads HOST:PORT.
func ParseAddress(address string) (Endpoint, error) {
	host, port, err := net.SplitHostPort(address)
	number, portErr := strconv.ParseUint(port, 10, 16)
	if err != nil || portErr != nil || len(host) > maxHostName || strings.Contains(host, ",") {
		return Endpoint{}, errors.New("an address is HOST:PORT, with a port from 0 to 65535")
	}
	return Endpoint{Host: host, Port: int(number)}, nil
}

func isProtocol(name string) bool {
	return name == plaintext || name == overTLS || name == saslPlaintext || name == saslOverTLS
}

func (s *network) parseProtocols(text string) error {
	s.protocols = map[string]string{}
	for _, item := range properties.List(strings.ToUpper(text)) {
		name, protocol, _ := strings.Cut(item, ":")
		name, protocol = strings.TrimSpace(name), strings.TrimSpace(protocol)
		if _, again := s.protocols[name]; again || !isProtocol(protocol) {
			return errors.New("it must list each listener once, as NAME:PLAINTEXT, NAME:SSL, NAME:SASL_PLAINTEXT or NAME:SASL_SSL")
		}
		s.protocols[name] = protocol
	}
	return nil
}

func (s *network) isControllers(name string) bool {
	return slices.ContainsFunc(s.controllerListeners, func(other string) bool { return strings.EqualFold(name, other) })
}

// buildListeners joins the settings of each listener. It leaves out those of
// Kafka's controllers, whose part the store plays.
func (s *Settings) buildListeners() error {
	network := &s.network
	var problems []error
	for _, e := range network.listen {
		if network.isControllers(e.Name) {
			s.warn("the listener %s is for Kafka's controllers, and is not opened", e.Name)
			continue
		}
		l := Listener{Endpoint: e, Advertised: e, protocol: cmp.Or(network.protocols[e.Name], e.Name)}
		if !isProtocol(l.protocol) {
			return fmt.Errorf("the listener %s has no protocol: add one to listener.security.protocol.map, as in %[1]s:PLAINTEXT or %[1]s:SASL_SSL", e.Name)
		}
		if at := network.advertise.index(e.Name); at >= 0 {
			l.Advertised = network.advertise[at]
		}
		problems = append(problems, s.secure(&l))
		s.Listeners = append(s.Listeners, l)
	}
	if len(s.Listeners) == 0 {
		return errors.New("listeners has no listener for clients: add one, such as PLAINTEXT://127.0.0.1:9092")
	}
	for _, e := range network.advertise {
		if network.listen.index(e.Name) < 0 && !network.isControllers(e.Name) {
			problems = append(problems, fmt.Errorf("advertised.listeners has %s, which is not in listeners (%s)", e.Name, network.listen))
		}
	}
	s.warnOfUnusedSecurity()
	s.warnOfOpenAccess()
	return errors.Join(append(problems, s.chooseInterBroker())...)
}

func (s *Settings) chooseInterBroker() error {
	name, protocol := strings.ToUpper(s.network.interBrokerName), s.network.interBrokerProtocol
	if name != "" && protocol != "" {
		return errors.New("set only one of inter.broker.listener.name and security.inter.broker.protocol")
	}
	at := slices.IndexFunc(s.Listeners, func(l Listener) bool { return l.Name == cmp.Or(name, protocol, plaintext) })
	if at < 0 && name+protocol != "" {
		return fmt.Errorf("nodes are to reach each other on the listener %.255s, which is not in listeners (%s): correct inter.broker.listener.name or security.inter.broker.protocol",
			name+protocol, s.network.listen)
	}
	s.Listeners[max(0, at)].InterBroker = true
	return nil
}

// moveFirstListener applies Config.Listen. The listener keeps its name, and so its security.
func moveFirstListener(given map[string]string, address string) error {
	to, err := ParseAddress(address)
	if err != nil {
		return fmt.Errorf("cannot listen on %q: %w", address, err)
	}
	var network network
	if err := network.table().Parse(given); err != nil {
		return err
	}
	first := slices.IndexFunc(network.listen, func(e Endpoint) bool { return !network.isControllers(e.Name) })
	if first < 0 {
		to.Name = plaintext
		given["listeners"] = append(network.listen, to).String()
		return nil
	}
	from := network.listen[first]
	to.Name = from.Name
	network.listen[first] = to
	// A file that advertises the port that it listens on means "this one".
	if at := network.advertise.index(from.Name); at >= 0 && given["listeners"] != "" && network.advertise[at].Port == from.Port {
		network.advertise[at].Port = to.Port
		given["advertised.listeners"] = network.advertise.String()
	}
	given["listeners"] = network.listen.String()
	return nil
}

// checkPorts refuses listeners whose runs of consecutive ports overlap, or go past the last port.
func checkPorts(listeners []Listener, nodes int) error {
	for i, l := range listeners {
		if first := max(l.Port, l.Advertised.Port); first+nodes-1 > math.MaxUint16 {
			return fmt.Errorf("%d nodes take consecutive ports, which cannot start at %d: choose a lower one", nodes, first)
		}
		for _, other := range listeners[:i] {
			if l.Port != 0 && other.Port != 0 && l.Host == other.Host && max(l.Port-other.Port, other.Port-l.Port) < nodes {
				return fmt.Errorf("the listeners %s and %s would share a port, since each takes one for each node: set their ports at least %d apart", other.Name, l.Name, nodes)
			}
		}
	}
	return nil
}
