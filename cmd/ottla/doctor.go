package main

import (
	"errors"
	"fmt"
	"io"
	"net"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/ottla/ottla/cmd/ottla/internal/doctor"
	"github.com/ottla/ottla/cmd/ottla/internal/output"
)

func doctorCommand() *cobra.Command {
	var f clientFlags
	var asJSON bool
	cfg := doctor.Config{LookupHost: net.DefaultResolver.LookupHost}
	cmd := &cobra.Command{
		Use:   "doctor",
		Short: "Find out why a cluster cannot be reached",
		Long: `Doctor takes the steps of connecting one at a time: DNS, TCP, TLS, SASL and
metadata, for each of --brokers and then for each address that the cluster
advertises. It says which step fails and how to mend it, and changes nothing.`,
		Example: `  ottla doctor --brokers kafka.example.com:9093 --tls
  ottla doctor --config client.properties`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			if cfg.Timeout <= 0 {
				return errors.New("--timeout must be above zero")
			}
			if err := f.load(cmd); err != nil {
				return err
			}
			cfg.Client = f.loaded.Client
			checks, err := doctor.Run(cmd.Context(), cfg)
			if err != nil {
				return err
			}
			if asJSON {
				err = output.WriteJSON(cmd.OutOrStdout(), checks)
			} else {
				err = printChecks(cmd.OutOrStdout(), checks)
			}
			return errors.Join(err, doctorError(checks))
		},
	}
	f.addTo(cmd)
	cmd.Flags().DurationVar(&cfg.Timeout, "timeout", 4*time.Second, "how long each step may take")
	cmd.Flags().BoolVar(&asJSON, "json", false, "print JSON, for programs")
	return cmd
}

func printChecks(out io.Writer, checks []*doctor.Check) error {
	var text []byte
	// Names, certificates and refusals are the broker's words.
	line := func(format string, args ...any) {
		text = append(output.AppendPrintable(text, fmt.Appendf(nil, format, args...)), '\n')
	}
	for i, v := range checks {
		if i > 0 {
			line("")
		}
		if v.Node == nil {
			line("Seed %s", v.Address)
		} else {
			line("Node %d, advertised at %s", *v.Node, v.Address)
		}
		for _, step := range v.Steps {
			status := string(step.Status)
			if step.Status == doctor.Failed {
				status = strings.ToUpper(status)
			}
			line("  %-9s %-8s %s", step.Name, status, step.Detail)
			if step.Fix != "" {
				line("  %-9s %-8s %s", "", "fix", step.Fix)
			}
		}
	}
	if doctorError(checks) == nil {
		line("")
		line("Every address works.")
	}
	_, err := out.Write(text)
	return err
}

func doctorError(checks []*doctor.Check) error {
	var failed []*doctor.Check
	for _, v := range checks {
		if v.Failure() != nil {
			failed = append(failed, v)
		}
	}
	if len(failed) == 0 {
		return nil
	}
	return fmt.Errorf("%d of %d checked addresses failed; the first is %s, at the %s step", len(failed), len(checks), failed[0].Address, failed[0].Failure().Name)
}
