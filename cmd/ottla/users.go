package main

import (
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"golang.org/x/term"

	"github.com/ottla/ottla/admin"
	"github.com/ottla/ottla/cmd/ottla/internal/format"
	"github.com/ottla/ottla/cmd/ottla/internal/output"
)

func usersCommand() *cobra.Command {
	return family("users", "List SCRAM users, set their passwords and delete them", listUsersCommand, setUserCommand, deleteUserCommand)
}

func listUsersCommand() *cobra.Command {
	type row struct {
		User       string `json:"user"`
		Mechanism  string `json:"mechanism"`
		Iterations int    `json:"iterations"`
	}
	cmd := &cobra.Command{Use: "list", Short: "List users and their mechanisms", Example: "  ottla users list", Args: takes(0, 0)}
	return managing(cmd, func(s *session, _ []string) error {
		credentials, err := s.admin.ListCredentials(s.ctx)
		var rows []row
		for _, c := range credentials {
			rows = append(rows, row(c))
		}
		return show(s, rows, err)
	})
}

func mechanismsFlag(cmd *cobra.Command) *[]string {
	scramMechanisms := []string{"SCRAM-SHA-256", "SCRAM-SHA-512"}
	defer offerWords(cmd, "mechanism", scramMechanisms...)
	return cmd.Flags().StringSlice("mechanism", scramMechanisms, "the `mechanisms` whose passwords are meant")
}

func setUserCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use: "set USER", Short: "Create a user, or change a password", Args: takes(1, 1),
		Long:    "Create a user, or change a password. It asks for the password, or takes the\nfirst line of standard input: other users of a machine can see arguments.",
		Example: "  ottla users set ann\n  ottla users set ann --mechanism SCRAM-SHA-512 < password.txt",
	}
	mechanisms := mechanismsFlag(cmd)
	iterations := cmd.Flags().Int("iterations", 4096, "`number` of rounds of hashing, from 4096 to 16384")
	return managing(cmd, func(s *session, args []string) error {
		password, err := readNewPassword(cmd)
		if err != nil {
			return fmt.Errorf("reading the password: %w", err)
		}
		s.restartClock()
		var credentials []admin.Credential
		for _, mechanism := range *mechanisms {
			credentials = append(credentials, admin.Credential{User: args[0], Mechanism: strings.ToUpper(mechanism), Iterations: *iterations})
		}
		return changeEach(s, "set the password of", credentials, func(c admin.Credential) error { return s.admin.SetPassword(s.ctx, c, password) })
	})
}

// changeEach makes one call for each credential, as brokers take one change to a user at a time.
func changeEach(s *session, verb string, credentials []admin.Credential, change func(admin.Credential) error) error {
	all := &admin.Error{Failed: map[string]error{}}
	for _, c := range credentials {
		if failure, ok := errors.AsType[*admin.Error](change(c)); ok {
			all.Op, all.Failed[c.String()] = failure.Op, failure.Failed[c.String()]
		}
	}
	if len(all.Failed) == 0 {
		return changed(s, verb, credentials, nil)
	}
	return changed(s, verb, credentials, all)
}

func readNewPassword(cmd *cobra.Command) (string, error) {
	if !output.IsTerminal(cmd.InOrStdin()) {
		return whileWaiting(cmd.Context(), func() (string, error) {
			line, err := format.NewLineReader(cmd.InOrStdin(), maxPasswordSize).Next()
			if err == io.EOF {
				err = errors.New("standard input is empty")
			}
			return string(line), err
		})
	}
	terminal := int(os.Stdin.Fd())
	state, err := term.GetState(terminal)
	if err != nil {
		return "", err
	}
	defer term.Restore(terminal, state) //nolint:errcheck // after an interrupt it turns echo back on, if it can
	var typed []string
	for _, prompt := range []string{"New password: ", "Again: "} {
		cmd.PrintErr(prompt)
		text, err := whileWaiting(cmd.Context(), func() (string, error) {
			password, err := term.ReadPassword(terminal)
			return string(password), err
		})
		cmd.PrintErrln()
		if err != nil {
			return "", err
		}
		typed = append(typed, text)
	}
	if typed[0] != typed[1] {
		return "", errors.New("the two differ")
	}
	return typed[0], nil
}

func deleteUserCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "delete USER", Short: "Delete a user's passwords", Example: "  ottla users delete ann", Args: takes(1, 1)}
	mechanisms := mechanismsFlag(cmd)
	return destroying(cmd, func(s *session, args []string) error {
		credentials, err := s.admin.ListCredentials(s.ctx)
		if err != nil {
			return err
		}
		credentials = slices.DeleteFunc(credentials, func(c admin.Credential) bool {
			return c.User != args[0] || !slices.ContainsFunc(*mechanisms, func(m string) bool { return strings.EqualFold(m, c.Mechanism) })
		})
		if len(credentials) == 0 {
			return fmt.Errorf("there is no user %q with a password for %s", args[0], strings.Join(*mechanisms, " or "))
		}
		if err := s.confirm("stop %s from logging in", args[0]); err != nil {
			return err
		}
		return changeEach(s, "deleted", credentials, func(c admin.Credential) error { return s.admin.DeleteCredential(s.ctx, c) })
	})
}
