package main

import (
	"errors"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/ottla/ottla/admin"
)

func aclsCommand() *cobra.Command {
	return parentCommand("acls", "List, add and delete access rules", listACLsCommand, addACLsCommand, deleteACLsCommand)
}

// aclFlags name some rules: one for each principal, resource and operation.
type aclFlags struct {
	principals, operations []string
	names                  map[string]*[]string // The keys are the kinds of resource.
	cluster, prefix, deny  bool
	host                   string
}

func namedResources() []string { return []string{"topic", "group", "transactional-id"} }

func (f *aclFlags) addResources(cmd *cobra.Command) {
	cmd.Flags().StringArrayVar(&f.principals, "principal", nil, "a `user`, as ann or User:ann; may be repeated")
	f.names = map[string]*[]string{}
	for _, kind := range namedResources() {
		f.names[kind] = cmd.Flags().StringArray(kind, nil, "a "+kind+"'s `name`, or * for all; may be repeated")
	}
	cmd.Flags().BoolVar(&f.cluster, "cluster", false, "the cluster itself")
}

func (f *aclFlags) addRules(cmd *cobra.Command) {
	f.addResources(cmd)
	operations := strings.Fields("all read write create delete alter describe describe-configs alter-configs idempotent-write cluster-action")
	cmd.Flags().StringSliceVar(&f.operations, "operation", nil, "`operations`: "+strings.Join(operations, ", "))
	cmd.Flags().BoolVar(&f.prefix, "prefix", false, "cover every name that starts with the one given")
	cmd.Flags().BoolVar(&f.deny, "deny", false, "deny, which outweighs any rule that allows")
	cmd.Flags().StringVar(&f.host, "host", "*", "the client's IP `address`")
	completeWith(cmd, "operation", operations...)
	require(cmd, "principal", "operation")
	cmd.MarkFlagsOneRequired(append(namedResources(), "cluster")...)
}

func asPrincipal(name string) string {
	if strings.Contains(name, ":") {
		return name
	}
	return "User:" + name
}

func (f *aclFlags) resources() (resources []admin.ACL) {
	for _, kind := range namedResources() {
		for _, name := range *f.names[kind] {
			resources = append(resources, admin.ACL{Resource: kind, Name: name, Prefix: f.prefix})
		}
	}
	if f.cluster {
		resources = append(resources, admin.ACL{Resource: "cluster"})
	}
	return resources
}

func (f *aclFlags) rules() (rules []admin.ACL, _ error) {
	if slices.Contains(f.principals, "") {
		return nil, errors.New("a --principal is empty")
	}
	for _, principal := range f.principals {
		for _, rule := range f.resources() {
			for _, operation := range f.operations {
				rule.Principal = asPrincipal(principal)
				rule.Host = f.host
				rule.Deny = f.deny
				rule.Operation = operation
				rules = append(rules, rule)
			}
		}
	}
	return rules, nil
}

// concerns reports whether a rule applies to one of the principals and one of the resources, where the flags name any.
func (f *aclFlags) concerns(rule admin.ACL) bool {
	isPrincipal := func(name string) bool { return rule.Principal == asPrincipal(name) || rule.Principal == "User:*" }
	isResource := func(r admin.ACL) bool {
		return r.Resource == rule.Resource &&
			(r.Resource == "cluster" || r.Name == "*" || rule.Name == r.Name || rule.Name == "*" && !rule.Prefix || rule.Prefix && strings.HasPrefix(r.Name, rule.Name))
	}
	resources := f.resources()
	return (len(f.principals) == 0 || slices.ContainsFunc(f.principals, isPrincipal)) && (len(resources) == 0 || slices.ContainsFunc(resources, isResource))
}

func listACLsCommand() *cobra.Command {
	type row struct {
		Principal  string `json:"principal"`
		Host       string `json:"host"`
		Permission string `json:"permission"`
		Operation  string `json:"operation"`
		Resource   string `json:"resource"`
		Name       string `json:"name"`
		Prefix     bool   `json:"prefix"`
	}
	cmd := &cobra.Command{Use: "list", Short: "List every rule, or those that apply to a user or a resource", Example: "  ottla acls list --topic orders", Args: argCount(0, 0)}
	var f aclFlags
	f.addResources(cmd)
	return adminCommand(cmd, func(inv *invocation, _ []string) error {
		rules, err := inv.admin.ListACLs(inv.ctx)
		var rows []row
		for _, r := range rules {
			if f.concerns(r) {
				rows = append(rows, row{r.Principal, r.Host, map[bool]string{false: "allow", true: "deny"}[r.Deny], r.Operation, r.Resource, r.Name, r.Prefix})
			}
		}
		return show(inv, rows, err)
	})
}

func addACLsCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use: "add", Short: "Add a rule for each user, resource and operation", Args: argCount(0, 0),
		Example: "  ottla acls add --principal ann --operation read --topic orders --group billing\n  ottla acls add --principal bob --operation write,create --topic shop. --prefix",
	}
	var f aclFlags
	f.addRules(cmd)
	return adminCommand(cmd, func(inv *invocation, _ []string) error {
		rules, err := f.rules()
		if err != nil {
			return err
		}
		return reportChange(inv, "added:", rules, inv.admin.CreateACLs(inv.ctx, rules...))
	})
}

func deleteACLsCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use: "delete", Short: "Delete exactly the rules that the same flags would add", Args: argCount(0, 0),
		Example: "  ottla acls delete --principal ann --operation read --topic orders",
	}
	var f aclFlags
	f.addRules(cmd)
	return destructiveCommand(cmd, func(inv *invocation, _ []string) error {
		rules, err := f.rules()
		var words []string
		for _, rule := range rules {
			words = append(words, `"`+rule.String()+`"`)
		}
		if err != nil {
			return err
		}
		if err := inv.confirm("delete %s", abbreviate(words)); err != nil {
			return err
		}
		return reportChange(inv, "deleted:", rules, inv.admin.DeleteACLs(inv.ctx, rules...))
	})
}
