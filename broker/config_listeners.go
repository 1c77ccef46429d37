package broker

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
)

// Kafka's security protocols. Each is also the name of a listener that speaks it.
const (
	plaintext     = "PLAINTEXT"
	overTLS       = "SSL"
	saslPlaintext = "SASL_PLAINTEXT"
	saslOverTLS   = "SASL_SSL"
)

// endpoint is one entry of listeners or advertised.listeners.
type endpoint struct {
	name, host string
	port       int
}

func (e endpoint) address() string { return net.JoinHostPort(e.host, strconv.Itoa(e.port)) }

type endpoints []endpoint

func (list endpoints) String() string {
	texts := make([]string, len(list))
	for i, e := range list {
		texts[i] = e.name + "://" + e.address()
	}
	return strings.Join(texts, ",")
}

func (list endpoints) index(name string) int {
	return slices.IndexFunc(list, func(e endpoint) bool { return e.name == name })
}

// shifted is for the node in a slot: nodes take consecutive ports.
func (list endpoints) shifted(slot int) endpoints {
	list = slices.Clone(list)
	for i := range list {
		if list[i].port != 0 {
			list[i].port += slot
		}
	}
	return list
}

// networkSettings are the listeners as they are written.
type networkSettings struct {
	listen, advertise   endpoints
	protocols           map[string]string // by listener
	controllerListeners []string
	interNodeName       string
	interNodeProtocol   string
}

func (s *networkSettings) table() []setting {
	return []setting{
		{"listeners", "PLAINTEXT://127.0.0.1:9092", endpointList(&s.listen)},
		{"advertised.listeners", "", endpointList(&s.advertise)},
		{"listener.security.protocol.map", "", protocolMap(&s.protocols)},
		{"controller.listener.names", "", list(&s.controllerListeners)},
		{"inter.broker.listener.name", "", text(&s.interNodeName)},
		{"security.inter.broker.protocol", "", oneOf(&s.interNodeProtocol, plaintext, overTLS, saslPlaintext, saslOverTLS)},
	}
}

// listenerSettings are all that applies to one listener.
type listenerSettings struct {
	endpoint
	advertised endpoint
	protocol   string
	interNode  bool // nodes reach each other through it
	tls        tlsSettings
	sasl       saslSettings
}

func (l *listenerSettings) hasTLS() bool { return l.protocol == overTLS || l.protocol == saslOverTLS }

func (l *listenerSettings) hasSASL() bool {
	return l.protocol == saslPlaintext || l.protocol == saslOverTLS
}

func endpointList(field *endpoints) parser {
	return parser{kmsg.ConfigTypeString, func(value string) error {
		for _, item := range splitList(value) {
			name, address, _ := strings.Cut(item, "://")
			e, err := parseAddress(address)
			e.name = strings.ToUpper(name)
			if err != nil || name == "" || len(name) > maxHostName {
				return errors.New("it must be a list of NAME://HOST:PORT, such as PLAINTEXT://127.0.0.1:9092")
			}
			if field.index(e.name) >= 0 {
				return fmt.Errorf("it has two listeners called %s; name them apart, and give both a protocol in listener.security.protocol.map", e.name)
			}
			*field = append(*field, e)
		}
		return nil
	}}
}

const maxHostName = 255

func parseAddress(address string) (endpoint, error) {
	host, port, err := net.SplitHostPort(address)
	number, portErr := strconv.ParseUint(port, 10, 16)
	if err != nil || portErr != nil || len(host) > maxHostName || strings.Contains(host, ",") {
		return endpoint{}, errors.New("an address is HOST:PORT, with a port from 0 to 65535")
	}
	return endpoint{host: host, port: int(number)}, nil
}

func isProtocol(name string) bool {
	return name == plaintext || name == overTLS || name == saslPlaintext || name == saslOverTLS
}

func protocolMap(field *map[string]string) parser {
	return parser{kmsg.ConfigTypeString, func(value string) error {
		*field = map[string]string{}
		for _, item := range splitList(strings.ToUpper(value)) {
			name, protocol, _ := strings.Cut(item, ":")
			name, protocol = strings.TrimSpace(name), strings.TrimSpace(protocol)
			if _, again := (*field)[name]; again || !isProtocol(protocol) {
				return errors.New("it must list each listener once, as NAME:PLAINTEXT, NAME:SSL, NAME:SASL_PLAINTEXT or NAME:SASL_SSL")
			}
			(*field)[name] = protocol
		}
		return nil
	}}
}

func (s *networkSettings) isControllers(name string) bool {
	return slices.ContainsFunc(s.controllerListeners, func(other string) bool { return strings.EqualFold(name, other) })
}

// settleListeners joins the settings of each listener. It leaves out those of
// Kafka's controllers, whose part the store plays.
func (s *settings) settleListeners() error {
	network := &s.network
	var problems []error
	for _, e := range network.listen {
		if network.isControllers(e.name) {
			s.warn("the listener %s is for Kafka's controllers, and is not opened", e.name)
			continue
		}
		l := listenerSettings{endpoint: e, advertised: e, protocol: cmp.Or(network.protocols[e.name], e.name)}
		if !isProtocol(l.protocol) {
			return fmt.Errorf("the listener %s has no protocol: add one to listener.security.protocol.map, as in %[1]s:PLAINTEXT or %[1]s:SASL_SSL", e.name)
		}
		if at := network.advertise.index(e.name); at >= 0 {
			l.advertised = network.advertise[at]
		}
		problems = append(problems, s.secure(&l))
		s.listeners = append(s.listeners, l)
	}
	if len(s.listeners) == 0 {
		return errors.New("listeners has no listener for clients: add one, such as PLAINTEXT://127.0.0.1:9092")
	}
	for _, e := range network.advertise {
		if network.listen.index(e.name) < 0 && !network.isControllers(e.name) {
			problems = append(problems, fmt.Errorf("advertised.listeners has %s, which is not in listeners (%s)", e.name, network.listen))
		}
	}
	s.warnOfUnusedSecurity()
	return errors.Join(append(problems, s.chooseInterNode())...)
}

func (s *settings) chooseInterNode() error {
	name, protocol := strings.ToUpper(s.network.interNodeName), s.network.interNodeProtocol
	if name != "" && protocol != "" {
		return errors.New("set only one of inter.broker.listener.name and security.inter.broker.protocol")
	}
	at := slices.IndexFunc(s.listeners, func(l listenerSettings) bool { return l.name == cmp.Or(name, protocol, plaintext) })
	if at < 0 && name+protocol != "" {
		return fmt.Errorf("nodes are to reach each other on the listener %.255s, which is not in listeners (%s): correct inter.broker.listener.name or security.inter.broker.protocol",
			name+protocol, s.network.listen)
	}
	s.listeners[max(0, at)].interNode = true
	return nil
}

// moveFirstListener applies Config.Listen. The listener keeps its name, and so its security.
func moveFirstListener(given map[string]string, address string) error {
	to, err := parseAddress(address)
	if err != nil {
		return fmt.Errorf("cannot listen on %q: %w", address, err)
	}
	var network networkSettings
	if err := parseRows(network.table(), given); err != nil {
		return err
	}
	first := slices.IndexFunc(network.listen, func(e endpoint) bool { return !network.isControllers(e.name) })
	if first < 0 {
		to.name = plaintext
		given["listeners"] = append(network.listen, to).String()
		return nil
	}
	from := network.listen[first]
	to.name, network.listen[first].host, network.listen[first].port = from.name, to.host, to.port
	// A file that advertises the port that it listens on means "this one".
	if at := network.advertise.index(from.name); at >= 0 && given["listeners"] != "" && network.advertise[at].port == from.port {
		network.advertise[at].port = to.port
		given["advertised.listeners"] = network.advertise.String()
	}
	given["listeners"] = network.listen.String()
	return nil
}

// checkPorts refuses listeners whose runs of consecutive ports overlap, or go past the last port.
func (s *settings) checkPorts() error {
	for i, l := range s.listeners {
		if first := max(l.port, l.advertised.port); first+s.nodes-1 > math.MaxUint16 {
			return fmt.Errorf("%d nodes take consecutive ports, which cannot start at %d: choose a lower one", s.nodes, first)
		}
		for _, other := range s.listeners[:i] {
			if l.port != 0 && other.port != 0 && l.host == other.host && max(l.port-other.port, other.port-l.port) < s.nodes {
				return fmt.Errorf("the listeners %s and %s would share a port, since each takes one for each node: set their ports at least %d apart", other.name, l.name, s.nodes)
			}
		}
	}
	return nil
}
