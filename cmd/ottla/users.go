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
	return parentCommand("users", "List SCRAM users, set their passwords and delete them", listUsersCommand, setUserCommand, deleteUserCommand)
}

func listUsersCommand() *cobra.Command {
	type row struct {
		User       string `json:"user"`
		Mechanism  string `json:"mechanism"`
		Iterations int    `json:"iterations"`
	}
	cmd := &cobra.Command{Use: "list", Short: "List users and their mechanisms", Example: "  ottla users list", Args: argCount(0, 0)}
	return adminCommand(cmd, func(inv *invocation, _ []string) error {
		credentials, err := inv.admin.ListCredentials(inv.ctx)
		var rows []row
		for _, c := range credentials {
			rows = append(rows, row(c))
		}
		return show(inv, rows, err)
	})
}

func mechanismsFlag(cmd *cobra.Command) *[]string {
	scramMechanisms := []string{"SCRAM-SHA-256", "SCRAM-SHA-512"}
	defer completeWith(cmd, "mechanism", scramMechanisms...)
	return cmd.Flags().StringSlice("mechanism", scramMechanisms, "the `mechanisms` whose passwords are meant")
}

func setUserCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use: "set USER", Short: "Create a user, or change a password", Args: argCount(1, 1),
		Long:    "Create a user, or change a password. It asks for the password, or takes the\nfirst line of standard input: other users of a machine can see arguments.",
		Example: "  ottla users set ann\n  ottla users set ann --mechanism SCRAM-SHA-512 < password.txt",
	}
	mechanisms := mechanismsFlag(cmd)
	iterations := cmd.Flags().Int("iterations", 4096, "`number` of rounds of hashing, from 4096 to 16384")
	return adminCommand(cmd, func(inv *invocation, args []string) error {
		password, err := readNewPassword(cmd)
		if err != nil {
			return fmt.Errorf("reading the password: %w", err)
		}
		inv.resetTimeout()
		var credentials []admin.Credential
		for _, mechanism := range *mechanisms {
			credentials = append(credentials, admin.Credential{User: args[0], Mechanism: strings.ToUpper(mechanism), Iterations: *iterations})
		}
		return changeCredentials(inv, "set the password of", credentials, func(c admin.Credential) error { return inv.admin.SetPassword(inv.ctx, c, password) })
	})
}

// changeCredentials makes one call for each credential, as brokers take one change to a user at a time.
func changeCredentials(inv *invocation, verb string, credentials []admin.Credential, change func(admin.Credential) error) error {
	all := &admin.Error{Failed: map[string]error{}}
	for _, c := range credentials {
		if failure, ok := errors.AsType[*admin.Error](change(c)); ok {
			all.Op, all.Failed[c.String()] = failure.Op, failure.Failed[c.String()]
		}
	}
	if len(all.Failed) == 0 {
		return reportChange(inv, verb, credentials, nil)
	}
	return reportChange(inv, verb, credentials, all)
}

func readNewPassword(cmd *cobra.Command) (string, error) {
	if !output.IsTerminal(cmd.InOrStdin()) {
		return interruptibly(cmd.Context(), func() (string, error) {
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
	defer term.Restore(terminal, state) //nolint:errcheck // After an interrupt it turns echo back on, if it can.
	var typed []string
	for _, prompt := range []string{"New password: ", "Again: "} {
		cmd.PrintErr(prompt)
		text, err := interruptibly(cmd.Context(), func() (string, error) {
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
	cmd := &cobra.Command{Use: "delete USER", Short: "Delete a user's passwords", Example: "  ottla users delete ann", Args: argCount(1, 1)}
	mechanisms := mechanismsFlag(cmd)
	return destructiveCommand(cmd, func(inv *invocation, args []string) error {
		credentials, err := inv.admin.ListCredentials(inv.ctx)
		if err != nil {
			return err
		}
		credentials = slices.DeleteFunc(credentials, func(c admin.Credential) bool {
			return c.User != args[0] || !slices.ContainsFunc(*mechanisms, func(m string) bool { return strings.EqualFold(m, c.Mechanism) })
		})
		if len(credentials) == 0 {
			return fmt.Errorf("there is no user %q with a password for %s", args[0], strings.Join(*mechanisms, " or "))
		}
		if err := inv.confirm("stop %s from logging in", args[0]); err != nil {
			return err
		}
		return changeCredentials(inv, "deleted", credentials, func(c admin.Credential) error { return inv.admin.DeleteCredential(inv.ctx, c) })
	})
}
