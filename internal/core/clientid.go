package core

import (
	"cmp"
	"crypto/rand"
	"os"
	"strings"
	"time"
)

// NewClientID returns a client id such as
// "billing-web3-20260102T150405Z-k7q2m9xa": the group, the host, the present
// time and eight random characters. Brokers show it in their logs and in
// descriptions of the group, so that an operator can find the process.
func NewClientID(group string) string {
	host, err := os.Hostname()
	if err != nil {
		host = "unknown"
	}
	return strings.Join([]string{
		clientIDPart(cmp.Or(group, "ottla")),
		clientIDPart(host),
		time.Now().UTC().Format("20060102T150405Z"),
		strings.ToLower(rand.Text()[:8]),
	}, "-")
}

// clientIDPart shortens s and keeps it to the characters that are safe in the
// names of a broker's metrics and quotas.
func clientIDPart(s string) string {
	const maxBytes = 100
	safe := strings.Map(func(r rune) rune {
		if 'a' <= r && r <= 'z' || 'A' <= r && r <= 'Z' || '0' <= r && r <= '9' || r == '.' || r == '-' {
			return r
		}
		return '_'
	}, s)
	return safe[:min(len(safe), maxBytes)]
}
