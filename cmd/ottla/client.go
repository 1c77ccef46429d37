package main

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"time"

	"github.com/spf13/cobra"

	"github.com/ottla/ottla"
)

// connectTimeout is short because somebody is waiting at a prompt.
const connectTimeout = 10 * time.Second

// clientFlags are the flags of every command that talks to a cluster.
type clientFlags struct {
	brokers []string
}

func (f *clientFlags) addTo(cmd *cobra.Command) {
	cmd.Flags().StringSliceVar(&f.brokers, "brokers", []string{"127.0.0.1:9092"}, "`addresses` of one or more brokers, separated by commas")
}

func (f *clientFlags) connect(cmd *cobra.Command) (*ottla.Client, error) {
	if len(f.brokers) == 0 {
		return nil, errors.New("--brokers is empty; give at least one host:port")
	}
	ctx, cancel := context.WithTimeout(cmd.Context(), connectTimeout)
	defer cancel()
	return ottla.Connect(ctx, ottla.Config{Brokers: f.brokers, Logger: newLogger(cmd, slog.LevelWarn)})
}

func oneTopic(cmd *cobra.Command, args []string) error {
	if len(args) != 1 {
		return fmt.Errorf("name one topic, as in '%s orders' (got %d arguments)", cmd.CommandPath(), len(args))
	}
	return nil
}
