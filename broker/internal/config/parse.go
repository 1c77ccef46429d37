package config

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/ottla/ottla/broker/internal/config/setting"
	"github.com/ottla/ottla/broker/internal/controller"
	"github.com/ottla/ottla/internal/properties"
)

// Input is what a user gives for the nodes of one process.
type Input struct {
	// Listen, unless it is empty, replaces the address of the first listener.
	Listen string
	// Nodes is at least 1.
	Nodes    int
	Settings map[string]string
	// Properties are under Settings. They come from a file, in which a name that is not known may be a leftover.
	Properties map[string]string
}

// Parse returns the settings of a process's first node, and reports every bad one at once. It does no I/O.
func Parse(in Input) (*Settings, error) {
	given := map[string]string{}
	maps.Copy(given, in.Properties)
	maps.Copy(given, in.Settings)
	if in.Listen != "" {
		if err := moveFirstListener(given, in.Listen); err != nil {
			return nil, err
		}
	}
	s, err := parse(given, func(name string) bool {
		_, typed := in.Settings[name]
		return !typed
	})
	if err != nil {
		return nil, err
	}
	if nodeID, brokerID := given["node.id"], given["broker.id"]; nodeID != "" && brokerID != "" && nodeID != brokerID {
		return nil, fmt.Errorf("node.id is %q and broker.id is %q: set only one", nodeID, brokerID)
	}
	if in.Nodes > 1 && (s.LogDirs != nil || s.NodeID != controller.NoNode) {
		return nil, fmt.Errorf("%d nodes cannot share node.id, broker.id or log.dirs: remove the setting, and node N has the id N and the directory node-N", in.Nodes)
	}
	return s, checkPorts(s.Listeners, in.Nodes)
}

// parse takes the settings that it ignores out of given.
func parse(given map[string]string, mayBeLeftover func(name string) bool) (*Settings, error) {
	s := &Settings{Given: given, mayBeLeftover: mayBeLeftover}
	table := s.Table()
	badValues := table.Parse(given)
	problems := []error{badValues}
	for _, name := range slices.Sorted(maps.Keys(given)) {
		if listed, ok := table.Find(name); !ok {
			problems = append(problems, s.takeUnlisted(name, table))
		} else if listed.NoEffect {
			problems = append(problems, s.ignore("", name))
		}
	}
	if badValues == nil {
		problems = append(problems, s.buildListeners(), s.ZooKeeper.CheckLogin(), s.Log.Validate(), s.Groups.Validate())
	}
	for _, name := range s.ignored {
		delete(given, name)
	}
	return s, errors.Join(append(problems, s.Access.validate())...)
}

// takeUnlisted takes a setting whose name is not in the table.
func (s *Settings) takeUnlisted(name string, table setting.Table) error {
	if user, ok := strings.CutPrefix(name, initialUserPrefix); ok {
		return s.Access.addInitialUser(user, strings.TrimSpace(s.Given[name]))
	}
	if strings.HasPrefix(name, listenerPrefix) {
		return s.checkListenerSetting(name)
	}
	return s.unimplemented("", name, table.Names())
}

func (s *Settings) warn(format string, args ...any) {
	s.Warnings = append(s.Warnings, fmt.Sprintf(format, args...))
}

// ForSlot returns the settings of one node of the process, with overrides on top. Nodes take consecutive ports.
func (s *Settings) ForSlot(slot int, overrides map[string]string) (*Settings, error) {
	ports := map[string]string{}
	if slot > 0 {
		ports["listeners"] = s.network.listen.shifted(slot).String()
		if s.network.advertise != nil {
			ports["advertised.listeners"] = s.network.advertise.shifted(slot).String()
		}
	}
	return s.With(ports, overrides)
}

// With returns the settings under some layers of others, of which the last wins.
func (s *Settings) With(layers ...map[string]string) (*Settings, error) {
	given := maps.Clone(s.Given)
	for _, layer := range layers {
		maps.Copy(given, layer)
	}
	return parse(given, func(string) bool { return false })
}

// WithoutSecrets returns a copy of some settings that is safe to print.
func WithoutSecrets(given map[string]string) map[string]string {
	shown := maps.Clone(given)
	known := new(Settings).Table().Names()
	for name := range shown {
		// A name that the broker lacks may be a secret's, misspelt.
		isKnown := slices.ContainsFunc(known, func(own string) bool {
			return name == own || strings.HasPrefix(name, listenerPrefix) && strings.HasSuffix(name, "."+own)
		})
		switch {
		case !isKnown && !strings.HasPrefix(name, initialUserPrefix) && !properties.LooksLikeName(name):
			delete(shown, name) // It may be a line of a key or of a JAAS entry, from a file that lacks a backslash.
		case !isKnown || setting.MayHoldSecret(name):
			shown[name] = "[hidden]"
		}
	}
	return shown
}
