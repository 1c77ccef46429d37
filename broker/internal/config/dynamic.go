package config

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync/atomic"

	"github.com/ottla/ottla/broker/internal/config/setting"
)

// Live is the settings of a running node. It is safe for concurrent use.
type Live struct {
	// Static are the settings that the node started with.
	Static  *Settings
	current atomic.Pointer[Settings]
}

// NewLive returns settings that have no dynamic ones yet.
func NewLive(static *Settings) *Live {
	l := &Live{Static: static}
	l.current.Store(static)
	return l
}

// Current returns the static settings under the dynamic ones.
func (l *Live) Current() *Settings { return l.current.Load() }

// Update replaces the dynamic settings with some layers, of which the last wins.
func (l *Live) Update(layers ...map[string]string) error {
	current, err := l.With(layers...)
	if err == nil {
		l.current.Store(current)
	}
	return err
}

// With returns the settings as Update would make them. It passes over the stores of a
// listener that the node no longer has, which must not keep it from starting.
func (l *Live) With(layers ...map[string]string) (*Settings, error) {
	dynamic := map[string]string{}
	for _, layer := range layers {
		maps.Copy(dynamic, layer)
	}
	maps.DeleteFunc(dynamic, func(name, _ string) bool {
		return strings.HasPrefix(name, listenerPrefix) && l.Static.listenerOfStore(name) == nil
	})
	return l.Static.With(dynamic)
}

// listenerOfStore returns the listener whose key store or trust store a prefixed setting is about, or nil.
func (s *Settings) listenerOfStore(name string) *Listener {
	for i, l := range s.Listeners {
		own, ok := strings.CutPrefix(name, prefixOf(l.Name))
		isStore := strings.HasPrefix(own, "ssl.keystore.") || strings.HasPrefix(own, "ssl.truststore.") || own == "ssl.key.password"
		if ok && isStore && l.HasTLS() {
			return &s.Listeners[i]
		}
	}
	return nil
}

// StoresIn returns the names of the listeners whose stores some dynamic settings are about.
func (s *Settings) StoresIn(dynamic map[string]string) (listeners []string) {
	for name := range dynamic {
		if l := s.listenerOfStore(name); l != nil && !slices.Contains(listeners, l.Name) {
			listeners = append(listeners, l.Name)
		}
	}
	return listeners
}

// ErrUnchanged says that a setting cannot change while the broker runs, but has the wanted value already.
var ErrUnchanged = errors.New("the setting has that value already")

// CheckChange refuses a setting that cannot be given a value while the broker runs, for one node or for all.
func (s *Settings) CheckChange(name, value string, forAll bool) error {
	listed, known := s.Table().Find(name)
	inForce, given := s.Given[name]
	if !given {
		inForce = listed.Default
	}
	switch {
	case s.listenerOfStore(name) != nil && forAll:
		return fmt.Errorf("%.200q can change only for one broker at a time", name)
	case s.listenerOfStore(name) != nil:
		return nil
	case name == "cordoned.log.dirs" && strings.TrimSpace(value) != "":
		return errors.New("this broker cannot cordon a log directory, and would go on creating partitions there")
	case listed.Dynamic:
		return nil
	case (known || given) && !setting.IsSecret(name) && strings.TrimSpace(value) == strings.TrimSpace(inForce):
		return ErrUnchanged
	case strings.HasPrefix(name, "ssl.key") || strings.HasPrefix(name, "ssl.truststore."):
		return fmt.Errorf("a store changes for one listener with TLS at a time, as in %sNAME.%.200s", listenerPrefix, name)
	}
	return fmt.Errorf("%.200q is not a setting that can change while the broker runs", name)
}
