package main

import (
	"context"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/ottla/ottla/admin"
)

// completionTimeout is how long a press of Tab may hold up the shell.
const completionTimeout = 2 * time.Second

// addCompletions offers the cluster's own names for the arguments that cmd's
// usage calls TOPIC or GROUP, and for its flags of those names.
func addCompletions(cmd *cobra.Command, f *clientFlags) {
	offer := map[string]cobra.CompletionFunc{"TOPIC": f.completing(topicNames), "GROUP": f.completing(groupNames)}
	words := strings.Fields(strings.NewReplacer("[", "", "]", "").Replace(cmd.Use))[1:]
	cmd.ValidArgsFunction = func(cmd *cobra.Command, args []string, typed string) ([]string, cobra.ShellCompDirective) {
		if len(words) > 0 {
			word, repeats := strings.CutSuffix(words[min(len(args), len(words)-1)], "...")
			switch {
			case len(args) >= len(words) && !repeats:
			case word == "FILE":
				return nil, cobra.ShellCompDirectiveDefault
			case offer[word] != nil:
				return offer[word](cmd, args, typed)
			}
		}
		return nil, cobra.ShellCompDirectiveNoFileComp
	}
	for word, complete := range offer {
		_ = cmd.RegisterFlagCompletionFunc(strings.ToLower(word), complete) // It fails if there is no such flag.
	}
}

// completeWith completes a flag from a fixed list.
func completeWith(cmd *cobra.Command, flag string, words ...string) {
	cobra.CheckErr(cmd.RegisterFlagCompletionFunc(flag, cobra.FixedCompletions(words, cobra.ShellCompDirectiveNoFileComp)))
}

func (f *clientFlags) completing(names func(context.Context, *admin.Admin) []string) cobra.CompletionFunc {
	return func(cmd *cobra.Command, _ []string, typed string) ([]string, cobra.ShellCompDirective) {
		ctx, cancel := context.WithTimeout(cmd.Root().Context(), completionTimeout)
		defer cancel()
		cmd.SetContext(ctx)
		client, err := f.connect(cmd)
		if err != nil {
			return nil, cobra.ShellCompDirectiveError
		}
		defer client.Close()
		// Shells expand what they are offered, and anybody may name a group.
		return slices.DeleteFunc(names(ctx, admin.New(client)), func(name string) bool {
			return !strings.HasPrefix(name, typed) || name == "" || strings.ContainsFunc(name, unsafeInShell)
		}), cobra.ShellCompDirectiveNoFileComp
	}
}

func unsafeInShell(r rune) bool {
	return !strings.ContainsRune("abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789._-/@+", r)
}

func topicNames(ctx context.Context, a *admin.Admin) (names []string) {
	topics, _ := a.ListTopics(ctx) // Some names are better than none.
	for _, topic := range topics {
		names = append(names, topic.Name)
	}
	return names
}

func groupNames(ctx context.Context, a *admin.Admin) (names []string) {
	groups, _ := a.ListGroups(ctx)
	for _, group := range groups {
		names = append(names, group.ID)
	}
	return names
}
