package consumer

import (
	"errors"
	"fmt"
	"log/slog"
	"time"

	"github.com/ottla/ottla/consumer/internal/handlers"
	"github.com/ottla/ottla/internal/core"
	"github.com/ottla/ottla/internal/telemetry"
	"github.com/ottla/ottla/metadata"
)

// setup is what a consumer has whichever kind of group it is in: its client, its settings and their defaults.
type setup struct {
	client *core.Client
	cfg    Config
	report *telemetry.Reporter
}

func newSetup(client *core.Client, cfg Config) (setup, error) {
	if client == nil {
		return setup{}, errors.New("the client is nil: get one from ottla.Connect")
	}
	if err := cfg.check(); err != nil {
		return setup{}, err
	}
	cfg.applyDefaults()
	return setup{client, cfg, client.Reporter()}, nil
}

func (s *setup) subject(topic string) telemetry.Subject {
	return telemetry.Subject{Group: s.cfg.Group, Topic: topic}
}

// logger names the group, so that the lines of two consumers of one topic can be told apart.
func (s *setup) logger() *slog.Logger {
	if s.cfg.Group == "" {
		return s.client.Logger()
	}
	return s.client.Logger().With("group", s.cfg.Group)
}

// WorkProblem reports a handler that is stuck, or else the oldest record if that has failed.
func (s *setup) WorkProblem(tp metadata.TopicPartition, pending *handlers.Pending) error {
	if pending.Running != nil {
		if err := s.jobProblem(pending.Running); err != nil {
			return err
		}
	}
	failure := &pending.Failure
	if failure.Tries == 0 {
		return nil
	}
	err := failure.Err
	if age, stuck := s.overdue(failure.Since); stuck {
		err = fmt.Errorf("%w: failing for %v: %w", ErrStuck, age, err)
	}
	return &Error{tp, failure.Offset, err}
}

func (s *setup) jobProblem(job *handlers.Job) error {
	age, stuck := s.overdue(job.Started)
	if !stuck {
		return nil
	}
	return &Error{job.Partition.Source.Name(), job.Offset(), fmt.Errorf("%w: the handler has been running for %v", ErrStuck, age)}
}

// overdue returns the age of something, and whether that makes it stuck.
func (s *setup) overdue(since time.Time) (time.Duration, bool) {
	age := time.Since(since)
	return age.Round(time.Millisecond), age >= s.cfg.StuckAfter
}
