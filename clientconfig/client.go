package clientconfig

import (
	"cmp"
	"net"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/ottla/ottla"
	"github.com/ottla/ottla/internal/properties"
)

func loadClient(l *loader, c *ottla.Config) {
	const maxClientID = 1024
	c.Brokers = brokerAddresses(l.text("bootstrap.servers"))
	c.ClientID = l.shortText("client.id", maxClientID)
	c.RequestTimeout = l.millis("request.timeout.ms", time.Millisecond)
	// Java's time starts at the first and grows to the second.
	c.ConnectTimeout = max(l.millis("socket.connection.setup.timeout.ms", 0), l.millis("socket.connection.setup.timeout.max.ms", 0))
	c.Metadata.RefreshBackoff = l.millis("retry.backoff.ms", time.Millisecond)

	// librdkafka refreshes at this interval unless it is turned off, and metadata.max.age.ms only ends its cache.
	const intervalName = "topic.metadata.refresh.interval.ms"
	if l.settings[intervalName].value == "-1" {
		l.take(intervalName)
	}
	interval, age := l.millis(intervalName, 0), l.millis("metadata.max.age.ms", time.Millisecond)
	c.Metadata.Expiry = min(cmp.Or(interval, age), cmp.Or(age, interval))
}

// securingScheme matches a scheme that promises TLS or SASL.
var securingScheme = regexp.MustCompile(`(?i)ssl|tls|https|sasl|secure`)

// brokerAddresses reads bootstrap.servers as either client would. What is still
// no address afterwards is left for ottla.New to explain.
func brokerAddresses(value string) (addrs []string) {
	for _, item := range properties.List(value) {
		words := strings.Fields(item)
		if slices.ContainsFunc(words, func(word string) bool { return !hasPort(word) }) {
			words = []string{item} // Only whole addresses may be separated by spaces.
		}
		for _, addr := range words {
			addrs = append(addrs, brokerAddress(addr))
		}
	}
	return addrs
}

func brokerAddress(addr string) string {
	scheme, host, hasScheme := strings.Cut(addr, "://")
	switch {
	case !hasScheme:
		scheme, host = "", addr
	case securingScheme.MatchString(scheme):
		scheme += "://" // It stays, so that ottla.New can refuse to connect with less.
	default:
		scheme = "" // Java ignores it, so people copy a listener's name along with its address.
	}
	if !strings.ContainsAny(host, ": ") || strings.HasSuffix(host, "]") {
		host += ":9092" // That is librdkafka's default port.
	}
	return scheme + host
}

func hasPort(addr string) bool {
	if _, rest, hasScheme := strings.Cut(addr, "://"); hasScheme {
		addr = rest
	}
	host, port, err := net.SplitHostPort(addr)
	return err == nil && host != "" && port != ""
}
