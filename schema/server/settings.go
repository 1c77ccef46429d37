package server

import (
	"cmp"
	"context"
	"encoding/json"
	"maps"
	"slices"
	"strings"

	"github.com/ottla/ottla/schema/server/internal/store"
)

// This file has the endpoints under /config and /mode. Without a subject, they concern the whole registry.

const (
	modeReadWrite        = "READWRITE"
	modeReadOnly         = "READONLY"
	modeReadOnlyOverride = "READONLY_OVERRIDE" // Set for the registry, it overrides the subjects' own modes.
	modeImport           = "IMPORT"
)

var modes = []string{modeReadWrite, modeReadOnly, modeReadOnlyOverride, modeImport}

// settingsInForce fills in what a subject has not set.
func settingsInForce(state *store.State, subject string) store.Settings {
	own, global := state.Settings(subject), state.Settings("")
	own.Compatibility = cmp.Or(own.Compatibility, global.Compatibility, defaultLevel)
	own.Normalize = cmp.Or(own.Normalize, global.Normalize)
	own.Mode = cmp.Or(own.Mode, global.Mode, modeReadWrite)
	if global.Mode == modeReadOnlyOverride {
		own.Mode = global.Mode
	}
	return own
}

func checkWritable(state *store.State, subject string) error {
	switch mode := settingsInForce(state, subject).Mode; {
	case mode != modeReadOnly && mode != modeReadOnlyOverride:
		return nil
	case subject == "":
		return errorf(codeNotPermitted, "The registry is in read-only mode.")
	}
	return errorf(codeNotPermitted, "Subject '%s' is in read-only mode.", subject)
}

// changeSettings stores what edit makes of the subject's own settings.
func changeSettings(ctx context.Context, c *call, edit func(*store.Settings) error) error {
	return c.update(ctx, func() (store.Change, error) {
		before := c.state.Settings(c.subject)
		after := before
		if err := edit(&after); err != nil || after == before {
			return store.Change{}, err
		}
		return store.Change{Settings: []store.Settings{after}}, nil
	})
}

func hasConfig(s store.Settings) bool { return s.Compatibility != "" || s.Normalize != nil }

// configReply names the level differently from a request, as Confluent's does.
type configReply struct {
	Level     string `json:"compatibilityLevel"`
	Normalize *bool  `json:"normalize,omitempty"`
}

func configInForce(c *call) configReply {
	settings := settingsInForce(c.state, c.subject)
	return configReply{settings.Compatibility, settings.Normalize}
}

func getConfig(_ context.Context, c *call) (any, error) {
	if c.subject != "" && !c.flag("defaultToGlobal") && !hasConfig(c.state.Settings(c.subject)) {
		return nil, errorf(codeNoSubjectConfig, "Subject '%s' has no compatibility level of its own.", c.subject)
	}
	return configInForce(c), nil
}

func setConfig(ctx context.Context, c *call) (any, error) {
	var fields map[string]json.RawMessage
	if err := c.decode(&fields); err != nil {
		return nil, err
	}
	var request struct {
		Level     string `json:"compatibility,omitempty"`
		Normalize *bool  `json:"normalize,omitempty"`
	}
	for _, name := range slices.Sorted(maps.Keys(fields)) {
		var err error
		switch value := fields[name]; {
		case name == "compatibility":
			err = json.Unmarshal(value, &request.Level)
		case name == "normalize":
			err = json.Unmarshal(value, &request.Normalize)
		case !slices.Contains([]string{"null", "false", `""`}, string(value)):
			// To take a setting and then ignore it would promise a rule that nothing enforces.
			return nil, errorf(codeNotPermitted, `This registry has no setting %.40q, only "compatibility" and "normalize".`, name)
		}
		if err != nil {
			return nil, errorf(codeInvalidLevel, "The value of %q has the wrong type.", name)
		}
	}
	request.Level = strings.ToUpper(request.Level)
	if _, known := levels[request.Level]; !known && (request.Level != "" || request.Normalize == nil) {
		return nil, errorf(codeInvalidLevel, "The compatibility level %.40q is not one of %s.", request.Level, strings.Join(slices.Sorted(maps.Keys(levels)), ", "))
	}
	return request, changeSettings(ctx, c, func(s *store.Settings) error {
		s.Compatibility = cmp.Or(request.Level, s.Compatibility)
		s.Normalize = cmp.Or(request.Normalize, s.Normalize)
		return checkWritable(c.state, c.subject)
	})
}

func deleteConfig(ctx context.Context, c *call) (any, error) {
	var before configReply
	err := changeSettings(ctx, c, func(s *store.Settings) error {
		if c.subject != "" && !hasConfig(*s) {
			return errNoSubject(c.subject)
		}
		before = configInForce(c)
		s.Compatibility, s.Normalize = "", nil
		return checkWritable(c.state, c.subject)
	})
	return before, err
}

type modeBody struct {
	Mode string `json:"mode"`
}

func getMode(_ context.Context, c *call) (any, error) {
	mode := settingsInForce(c.state, c.subject).Mode
	if c.subject != "" && !c.flag("defaultToGlobal") && c.state.Settings(c.subject).Mode == "" && mode != modeReadOnlyOverride {
		return nil, errorf(codeNoSubjectMode, "Subject '%s' has no mode of its own.", c.subject)
	}
	return modeBody{mode}, nil
}

func setMode(ctx context.Context, c *call) (any, error) {
	var request modeBody
	if err := c.decode(&request); err != nil {
		return nil, err
	}
	request.Mode = strings.ToUpper(request.Mode)
	if !slices.Contains(modes, request.Mode) {
		return nil, errorf(codeInvalidMode, "The mode %.40q is not one of %s.", request.Mode, strings.Join(modes, ", "))
	}
	return request, changeSettings(ctx, c, func(s *store.Settings) error {
		s.Mode = request.Mode
		if s.Mode != modeImport || c.flag("force") || settingsInForce(c.state, c.subject).Mode == modeImport {
			return nil
		}
		subjects := []string{c.subject}
		if c.subject == "" {
			subjects = c.state.Subjects()
		}
		for _, subject := range subjects {
			if slices.ContainsFunc(c.state.Versions(subject), isLive) {
				return errorf(codeNotPermitted, "Subject '%s' has versions already. Add force=true to import beside them.", subject)
			}
		}
		return nil
	})
}

func deleteMode(ctx context.Context, c *call) (any, error) {
	var before modeBody
	err := changeSettings(ctx, c, func(s *store.Settings) error {
		if c.subject != "" && s.Mode == "" {
			return errNoSubject(c.subject)
		}
		before.Mode = cmp.Or(s.Mode, modeReadWrite)
		s.Mode = ""
		return nil
	})
	return before, err
}
