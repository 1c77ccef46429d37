package main

import (
	"io"
	"reflect"

	"github.com/spf13/cobra"

	"github.com/ottla/ottla/admin"
	"github.com/ottla/ottla/cmd/ottla/internal/output"
)

func tokensCommand() *cobra.Command {
	return parentCommand("tokens", "List, create, renew and expire delegation tokens", listTokensCommand, createTokenCommand, renewTokenCommand, expireTokenCommand)
}

func listTokensCommand() *cobra.Command {
	type row struct {
		ID        string   `json:"id"`
		Owner     string   `json:"owner"`
		Renewers  []string `json:"renewers"`
		Issued    string   `json:"issued"`
		Expires   string   `json:"expires"`
		MaxExpiry string   `json:"max_expiry"`
	}
	cmd := &cobra.Command{Use: "list", Short: "List tokens, without their passwords", Example: "  ottla tokens list", Args: argCount(0, 0)}
	return adminCommand(cmd, func(inv *invocation, _ []string) error {
		tokens, err := inv.admin.ListTokens(inv.ctx)
		var rows []row
		for _, t := range tokens {
			rows = append(rows, row{t.ID, t.Owner, output.List(t.Renewers), output.TimeText(t.Issued), output.TimeText(t.Expires), output.TimeText(t.MaxExpiry)})
		}
		return show(inv, rows, err)
	})
}

// showOne prints a single struct.
func showOne[T any](inv *invocation, item T) error {
	return inv.print(item, 1, nil, func(w io.Writer) error { return output.WriteDetails(w, reflect.ValueOf(item)) })
}

func createTokenCommand() *cobra.Command {
	type details struct {
		ID        string `json:"id"`
		Password  string `json:"password"`
		Owner     string `json:"owner"`
		Expires   string `json:"expires"`
		MaxExpiry string `json:"max_expiry"`
	}
	cmd := &cobra.Command{
		Use: "create", Short: "Create a token, and print its id and password", Args: argCount(0, 0),
		Example: "  ottla tokens create --renewer User:scheduler --max-lifetime 24h",
	}
	var wanted admin.NewToken
	cmd.Flags().StringVar(&wanted.Owner, "owner", "", "the `principal` that the token acts as, such as User:ann (default: you)")
	cmd.Flags().StringArrayVar(&wanted.Renewers, "renewer", nil, "another `principal` that may renew it; may be repeated")
	cmd.Flags().DurationVar(&wanted.MaxLifetime, "max-lifetime", 0, "how long renewals can keep it alive (default: the cluster's limit)")
	return adminCommand(cmd, func(inv *invocation, _ []string) error {
		t, err := inv.admin.CreateToken(inv.ctx, wanted)
		if err != nil {
			return err
		}
		return showOne(inv, details{t.ID, t.Password(), t.Owner, output.TimeText(t.Expires), output.TimeText(t.MaxExpiry)})
	})
}

func renewTokenCommand() *cobra.Command {
	type details struct {
		ID      string `json:"id"`
		Expires string `json:"expires"`
	}
	cmd := &cobra.Command{Use: "renew ID", Short: "Put a token's expiry off", Example: "  ottla tokens renew mJ4a0dXhQ3y7T1nKp9cW2g --for 12h", Args: argCount(1, 1)}
	period := cmd.Flags().Duration("for", 0, "how long from now it is to last (default: the cluster's period)")
	return adminCommand(cmd, func(inv *invocation, ids []string) error {
		expires, err := inv.admin.RenewToken(inv.ctx, ids[0], *period)
		if err != nil {
			return err
		}
		return showOne(inv, details{ids[0], output.TimeText(expires)})
	})
}

func expireTokenCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "expire ID", Short: "End a token now", Example: "  ottla tokens expire mJ4a0dXhQ3y7T1nKp9cW2g", Args: argCount(1, 1)}
	return destructiveCommand(cmd, func(inv *invocation, ids []string) error {
		if err := inv.confirm("stop all logins with the token %s", ids[0]); err != nil {
			return err
		}
		return reportChange(inv, "expired", ids, inv.admin.ExpireToken(inv.ctx, ids[0]))
	})
}
