package main

import (
	"fmt"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
)

// mayBeEmpty is the annotation of a flag for which the empty text is a value like any other.
const mayBeEmpty = "may be empty"

func allowEmpty(cmd *cobra.Command, flag string) {
	cobra.CheckErr(cmd.Flags().SetAnnotation(flag, mayBeEmpty, []string{"yes"}))
}

// refuseEmptyFlags keeps an unset shell variable from passing for a flag left
// out, which may mean every topic, any host, no TLS or no data directory.
func refuseEmptyFlags(cmd *cobra.Command) (err error) {
	cmd.Flags().Visit(func(f *pflag.Flag) {
		value := f.Value.String()
		if values, ok := f.Value.(pflag.SliceValue); ok {
			value = strings.Join(values.GetSlice(), "")
		}
		if value == "" && f.Annotations[mayBeEmpty] == nil {
			err = fmt.Errorf("--%s is empty; give it a value, or leave it out", f.Name)
		}
	})
	return err
}

// forgetFalseFlags keeps --cancel=false or --cluster=false from counting as that choice among several.
func forgetFalseFlags(cmd *cobra.Command) {
	cmd.Flags().Visit(func(f *pflag.Flag) { f.Changed = f.Value.Type() != "bool" || f.Value.String() != "false" })
}

// argCount checks the number of arguments. A most below zero sets no limit.
func argCount(least, most int) cobra.PositionalArgs {
	return func(cmd *cobra.Command, args []string) error {
		if len(args) >= least && (most < 0 || len(args) <= most) {
			return nil
		}
		example, _, _ := strings.Cut(cmd.Example, "\n")
		return fmt.Errorf("the usage is '%s', as in '%s' (got %d arguments)", cmd.UseLine(), strings.TrimSpace(example), len(args))
	}
}

// parsePairs reads arguments of the form name=value.
func parsePairs(pairs []string) (map[string]string, error) {
	values := map[string]string{}
	for _, pair := range pairs {
		name, value, ok := strings.Cut(pair, "=")
		name = strings.TrimSpace(name)
		if !ok || name == "" {
			return nil, fmt.Errorf("%q is not name=value, such as retention.ms=86400000", pair)
		}
		values[name] = strings.TrimSpace(value)
	}
	return values, nil
}

func partitionsFlag(cmd *cobra.Command) *[]int32 {
	numbers := new([]int32)
	cmd.Flags().Int32SliceVar(numbers, "partition", nil, "only the partitions with these `numbers`")
	cmd.Flags().Lookup("partition").DefValue = ""
	return numbers
}

func dryRunFlag(cmd *cobra.Command) *bool {
	return cmd.Flags().Bool("dry-run", false, "show what would change, and change nothing")
}

func require(cmd *cobra.Command, flags ...string) {
	for _, flag := range flags {
		cobra.CheckErr(cmd.MarkFlagRequired(flag))
	}
}

// atLeastOne checks a flag whose zero stands for "not given".
func atLeastOne[T int | int64](cmd *cobra.Command, flag string, value T) error {
	if cmd.Flags().Changed(flag) && value < 1 {
		return fmt.Errorf("--%s is %d; give 1 or more", flag, value)
	}
	return nil
}
