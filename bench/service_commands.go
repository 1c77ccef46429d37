package main

import (
	"bytes"
	"context"
	"fmt"
	"os/exec"
	"strings"
	"time"
)

// raceJSONLines prints a topic of small records with each command.
func raceJSONLines(ctx context.Context, e *env, h *heat) error {
	binary, err := e.ottlaBinary(ctx)
	if err != nil {
		return err
	}
	h.count = e.size(1_000_000, 1000)
	brokers := strings.Join(h.addrs, ",")
	return h.inNewTopic(ctx, &h.workload, func() error {
		if err := produceWithFranz(ctx, &h.workload); err != nil {
			return err
		}
		commands := map[string][]string{
			ottlaName: {binary, "consume", h.topic, "--brokers", brokers, "--to-end", "--json"},
			// With a count, kcat does not wait for a fetch to show it the end.
			"kcat": {"kcat", "-b", brokers, "-C", "-t", h.topic, "-q", "-J", "-c", fmt.Sprint(h.count)},
		}
		if _, err := exec.LookPath("kcat"); err != nil {
			if !e.quick {
				return err
			}
			e.printf("kcat is left out, as it is not installed\n")
			delete(commands, "kcat")
		}
		for range e.size(e.rounds, 1) {
			for name, command := range commands {
				if err := h.timeCommand(ctx, name, command); err != nil {
					return fmt.Errorf("%s: %w", name, err)
				}
			}
		}
		return nil
	})
}

// timeCommand runs a command that must print a line for each record.
func (h *heat) timeCommand(ctx context.Context, name string, command []string) error {
	ctx, cancel := context.WithTimeout(ctx, 3*time.Minute)
	defer cancel()
	var lines lineCounter
	var complaints bytes.Buffer
	cmd := exec.CommandContext(ctx, command[0], command[1:]...)
	cmd.Stdout, cmd.Stderr = &lines, &complaints
	began := time.Now()
	if err := cmd.Run(); err != nil {
		return fmt.Errorf("%w: %s", err, &complaints)
	}
	if int(lines) != h.count {
		return fmt.Errorf("printed %d lines for %d records", lines, h.count)
	}
	h.results.add("print", name, figures{
		{"ms", time.Since(began).Seconds() * 1e3},
		{"CPU ms", (cmd.ProcessState.UserTime() + cmd.ProcessState.SystemTime()).Seconds() * 1e3},
	})
	return nil
}

type lineCounter int

func (n *lineCounter) Write(text []byte) (int, error) {
	*n += lineCounter(bytes.Count(text, []byte{'\n'}))
	return len(text), nil
}
