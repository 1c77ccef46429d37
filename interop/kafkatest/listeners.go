package kafkatest

import (
	"fmt"
	"strings"
)

// Listener is a further port of a one-node cluster.
type Listener struct {
	// Protocol is PLAINTEXT, SSL, SASL_PLAINTEXT or SASL_SSL.
	Protocol string
	// Astray has it advertise a port on which nothing listens.
	Astray bool
	// Addr and Advertised are filled in by Start.
	Addr, Advertised string
}

// addListeners takes two of the free addresses for each listener.
func (n *Node) addListeners(listeners map[string]*Listener, free []string) {
	if len(listeners) == 0 {
		return
	}
	advertised, protocols := "PLAINTEXT://"+n.addr, "PLAINTEXT:PLAINTEXT,CONTROLLER:PLAINTEXT"
	for name, l := range listeners {
		l.Addr, l.Advertised = free[0], free[0]
		if l.Astray {
			l.Advertised = free[1]
		}
		free = free[2:]
		n.settings["listeners"] += "," + name + "://" + l.Addr
		advertised += "," + name + "://" + l.Advertised
		protocols += "," + name + ":" + l.Protocol
	}
	n.settings["advertised.listeners"], n.settings["listener.security.protocol.map"] = advertised, protocols
}

// scramFlags has the storage tool create users, each for both mechanisms.
func scramFlags(passwords map[string]string) (flags []string) {
	for user, password := range passwords {
		for mechanism := range strings.FieldsSeq("SCRAM-SHA-256 SCRAM-SHA-512") {
			flags = append(flags, "--add-scram", fmt.Sprintf("%s=[name=%s,password=%s]", mechanism, user, password))
		}
	}
	return flags
}
