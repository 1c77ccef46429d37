package main

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
	"golang.org/x/sync/errgroup"

	"github.com/ottla/ottla/cmd/ottla/internal/output"
	"github.com/ottla/ottla/schema"
)

func schemasCommand() *cobra.Command {
	return parentCommand("schemas", "List, show, register, check and delete the schemas of a registry",
		listSchemasCommand, showSchemaCommand, registerSchemaCommand, checkSchemaCommand, compatibilityCommand, deleteSchemaCommand)
}

// registryCommand is adminCommand for a command that talks to a schema registry, and to no broker.
func registryCommand(cmd *cobra.Command, run func(inv *invocation, registry *schema.Client, args []string) error) *cobra.Command {
	inv := newInvocation(cmd)
	cmd.Flags().VisitAll(func(f *pflag.Flag) {
		f.Hidden = f.Name == "brokers" || strings.HasPrefix(f.Name, "tls") || strings.HasPrefix(f.Name, "sasl")
	})
	cmd.Flags().Lookup("timeout").Usage = "how long the registry may take"
	var flags registryFlags
	flags.addTo(cmd, "the registry's `URL` (default: schema.registry.url, or "+defaultRegistry+")")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		if err := cmp.Or(inv.checkTimeout(), refuseBrokerFlags(cmd), inv.load(cmd)); err != nil {
			return err
		}
		cfg, err := flags.config(&inv.clientFlags)
		if err != nil {
			return err
		}
		registry, err := schema.NewClient(cfg)
		if err != nil {
			return err
		}
		defer registry.Close()
		inv.cluster, inv.cancel = "the registry at "+withoutLogins(cfg.URL), func() {}
		inv.resetTimeout()
		defer func() { inv.cancel() }()
		return run(inv, registry, args)
	}
	return cmd
}

// refuseBrokerFlags keeps --brokers from passing for a choice of registry.
func refuseBrokerFlags(cmd *cobra.Command) (err error) {
	cmd.Flags().Visit(func(f *pflag.Flag) {
		if f.Hidden {
			err = fmt.Errorf("--%s concerns brokers, and this command talks only to a registry; use the --registry flags", f.Name)
		}
	})
	return err
}

// versionRow names a version of a subject.
type versionRow struct {
	Subject string `json:"subject"`
	Version int    `json:"version"`
	ID      int    `json:"id"`
	Format  string `json:"format"`
}

func rowOf(r schema.Registered) versionRow {
	return versionRow{r.Subject, r.Version, r.ID, string(r.Format)}
}

func listSchemasCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use: "list [SUBJECT]", Short: "List each subject's newest version, or every version of one", Args: argCount(0, 1),
		Example: "  ottla schemas list\n  ottla schemas list orders-value --registry https://registry.example.com",
	}
	return registryCommand(cmd, func(inv *invocation, registry *schema.Client, args []string) error {
		rows, err := versionsToList(inv, registry, args)
		if err != nil {
			return err
		}
		const requestsAtOnce = 8
		group, ctx := errgroup.WithContext(inv.ctx)
		group.SetLimit(requestsAtOnce)
		for i, row := range rows {
			group.Go(func() error {
				found, err := registry.Version(ctx, row.Subject, row.Version)
				rows[i] = rowOf(found)
				if errors.Is(err, schema.ErrNotFound) { // It has been deleted since it was listed.
					return nil
				}
				return err
			})
		}
		err = group.Wait()
		return show(inv, slices.DeleteFunc(rows, func(row versionRow) bool { return row.ID == 0 }), err)
	})
}

func versionsToList(inv *invocation, registry *schema.Client, args []string) (rows []versionRow, err error) {
	if len(args) == 0 {
		subjects, err := registry.Subjects(inv.ctx)
		for _, subject := range subjects {
			rows = append(rows, versionRow{Subject: subject, Version: schema.Latest})
		}
		return rows, err
	}
	versions, err := registry.Versions(inv.ctx, args[0])
	for _, version := range versions {
		rows = append(rows, versionRow{Subject: args[0], Version: version})
	}
	return rows, err
}

func showSchemaCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use: "show [SUBJECT]", Short: "Print a subject's schema, or the one with an id", Args: argCount(0, 1),
		Example: "  ottla schemas show orders-value\n  ottla schemas show orders-value --version 2\n  ottla schemas show --id 7",
	}
	version := cmd.Flags().Int("version", 0, "the version's `number` (default: the newest)")
	id := cmd.Flags().Int("id", 0, "the schema's `id`, in place of a subject")
	cmd.MarkFlagsMutuallyExclusive("version", "id")
	return registryCommand(cmd, func(inv *invocation, registry *schema.Client, args []string) error {
		var found schema.Registered
		err := cmp.Or(atLeastOne(cmd, "version", *version), atLeastOne(cmd, "id", *id))
		switch {
		case err != nil:
		case (len(args) == 0) == (*id == 0):
			err = errors.New("give either a subject or --id, as in 'ottla schemas show orders-value'")
		case *id != 0:
			found, err = registry.ByID(inv.ctx, *id)
		default:
			found, err = registry.Version(inv.ctx, args[0], cmp.Or(*version, schema.Latest))
		}
		if err != nil {
			return err
		}
		return inv.print(found, 1, nil, func(w io.Writer) error {
			for _, r := range found.References {
				cmd.PrintErrln(output.Printable(fmt.Sprintf("it refers to %s=%s:%d", r.Name, r.Subject, r.Version)))
			}
			return writeSchema(w, found.Schema)
		})
	})
}

// writeSchema indents JSON, which a registry keeps on one line.
func writeSchema(w io.Writer, s schema.Schema) error {
	text := []byte(strings.TrimSpace(s.Text))
	var indented bytes.Buffer
	if s.Format != schema.Protobuf && json.Indent(&indented, text, "", "  ") == nil {
		text = indented.Bytes()
	}
	if output.IsTerminal(w) {
		text = output.AppendPrintableLines(nil, bytes.ReplaceAll(text, []byte("\r\n"), []byte("\n")))
	}
	_, err := w.Write(append(text, '\n'))
	return err
}

func registerSchemaCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use: "register SUBJECT FILE", Short: "Add a schema to a subject, unless it is there already", Args: argCount(2, 2),
		Long:    "Add a schema to a subject, unless it is there already. The subject of a topic's\nvalues is TOPIC-value, and that of its keys TOPIC-key. The file - is standard input.",
		Example: "  ottla schemas register orders-value order.avsc\n  ottla schemas register orders-value order.proto --reference money.proto=money:1",
	}
	file := schemaFileFlags(cmd)
	return registryCommand(cmd, func(inv *invocation, registry *schema.Client, args []string) error {
		s, err := file.read(inv, registry, args[0], args[1])
		if err != nil {
			return err
		}
		registered, err := registry.Register(inv.ctx, args[0], s)
		if err != nil {
			return err
		}
		return inv.print(rowOf(registered), 1, nil, func(w io.Writer) error {
			_, err := fmt.Fprintf(w, "version %d of %s has id %d\n", registered.Version, output.Printable(args[0]), registered.ID)
			return err
		})
	})
}

func checkSchemaCommand() *cobra.Command {
	type verdict struct {
		Compatible bool     `json:"compatible"`
		Reasons    []string `json:"reasons"`
	}
	cmd := &cobra.Command{
		Use: "check SUBJECT FILE", Short: "Say whether a schema could be registered, and fail if not", Args: argCount(2, 2),
		Example: "  ottla schemas check orders-value order.avsc",
	}
	file := schemaFileFlags(cmd)
	return registryCommand(cmd, func(inv *invocation, registry *schema.Client, args []string) error {
		s, err := file.read(inv, registry, args[0], args[1])
		if err != nil {
			return err
		}
		reasons, err := registry.Check(inv.ctx, args[0], s)
		if err != nil {
			return err
		}
		lines := reasons
		if len(reasons) > 0 {
			err = fmt.Errorf("%s is not compatible with %s", args[1], args[0])
		} else if _, missing := registry.Versions(inv.ctx, args[0]); errors.Is(missing, schema.ErrNotFound) {
			lines = []string{"compatible, since " + args[0] + " has no versions yet"} // The name may be mistyped.
		} else {
			lines = []string{"compatible"}
		}
		return inv.print(verdict{len(reasons) == 0, output.List(reasons)}, 1, err, func(w io.Writer) (err error) {
			for _, line := range lines {
				_, err = fmt.Fprintln(w, output.Printable(line))
			}
			return err
		})
	})
}

func compatibilityCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use: "compatibility [SUBJECT]", Short: "Show or set a subject's compatibility level, or the registry's", Args: argCount(0, 1),
		Example: "  ottla schemas compatibility orders-value --set FULL\n  ottla schemas compatibility",
	}
	set := cmd.Flags().String("set", "", "the new `level`: NONE, BACKWARD, FORWARD or FULL, or one of the last three with _TRANSITIVE")
	completeWith(cmd, "set", "NONE", "BACKWARD", "BACKWARD_TRANSITIVE", "FORWARD", "FORWARD_TRANSITIVE", "FULL", "FULL_TRANSITIVE")
	return registryCommand(cmd, func(inv *invocation, registry *schema.Client, args []string) (err error) {
		subject, level := cmp.Or(args...), strings.ToUpper(*set)
		switch {
		case len(args) > 0 && subject == "":
			return errors.New("the subject is empty; leave it out if the whole registry is meant")
		case level != "":
			err = registry.SetCompatibility(inv.ctx, subject, level)
		default:
			level, err = registry.Compatibility(inv.ctx, subject)
		}
		if err != nil {
			return err
		}
		return inv.print(map[string]string{"compatibility": level}, 1, nil, func(w io.Writer) error {
			_, err := fmt.Fprintln(w, output.Printable(level))
			return err
		})
	})
}

func deleteSchemaCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use: "delete SUBJECT", Short: "Delete a subject, or one of its versions", Args: argCount(1, 1),
		Long:        "Delete a subject, or one of its versions. Records that were written with it can\nstill be read, unless --permanent is given.",
		Example:     "  ottla schemas delete orders-value --version 3\n  ottla schemas delete orders-value --permanent",
		Annotations: map[string]string{needsConfirmation: "yes"},
	}
	version := cmd.Flags().Int("version", 0, "delete only the version with this `number`")
	permanent := cmd.Flags().Bool("permanent", false, "also forget the schemas, so that their records can no longer be read")
	return registryCommand(cmd, func(inv *invocation, registry *schema.Client, args []string) (err error) {
		if err := atLeastOne(cmd, "version", *version); err != nil {
			return err
		}
		what, how := "every version of "+args[0], schema.Soft
		if *version != 0 {
			what = fmt.Sprintf("version %d of %s", *version, args[0])
		}
		if *permanent {
			what, how = what+" for good, and leave its records unreadable", schema.Permanent
		}
		if err := inv.confirm("delete %s", what); err != nil {
			return err
		}
		deleted := []int{*version}
		if *version != 0 {
			_, err = registry.DeleteVersion(inv.ctx, args[0], *version, how)
		} else {
			deleted, err = registry.DeleteSubject(inv.ctx, args[0], how)
		}
		if err != nil {
			return err
		}
		return inv.print(map[string]any{"subject": args[0], "versions": output.List(deleted)}, 1, nil, func(w io.Writer) (err error) {
			for _, number := range deleted {
				_, err = fmt.Fprintf(w, "deleted version %d of %s\n", number, output.Printable(args[0]))
			}
			return err
		})
	})
}
